"""What the command prints, and how it ends. Results go to stdout, and all else to stderr."""

import json
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from credibly.errors import CrediblyWarning, InputError

if TYPE_CHECKING:
    from credibly import Posterior

BAD_INPUT = 2
NOT_GOOD = 3
INTERRUPTED = 130


def show(text: str) -> None:
    # A level's name may hold letters that the terminal's encoding lacks.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def plain_failures() -> Iterator[None]:
    """Turn bad input and Ctrl-C into one line and an exit code."""
    try:
        yield
    except InputError as error:
        tell(f"Error: {error}")
        raise typer.Exit(BAD_INPUT) from None
    except MemoryError:
        tell("Error: The machine ran out of memory. Use fewer rows, terms or draws.")
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        tell("Interrupted before there was a result.")
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def plain_warnings() -> Iterator[list[str]]:
    """Print warnings as lines, except those that repeat a sentence put in the yielded list."""
    shown_anyway: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CrediblyWarning)
        try:
            yield shown_anyway
        finally:
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                if not any(sentence in message for sentence in shown_anyway):
                    tell(f"Warning: {message}")


def as_text(model: object, posterior: "Posterior") -> str:
    from credibly.common.text import bullets

    lines = ["Critique: too few draws to make one."]
    if findings := posterior._critique:
        lines = ["Critique: the model may mislead", *bullets(findings)]
    elif findings is not None:
        lines = ["Critique: nothing found in the fit to the data or in the priors."]
    if any("refine()" in reason for reason in posterior.verdict.reasons):
        lines += ["", "refine() is for Python. Here, fit again without --method, or with nuts."]
    return "\n".join([f"{model}\n\n{posterior}\n", *lines])


def as_json(posterior: "Posterior") -> str:
    verdict = posterior.verdict
    parameters = {
        name: {column: _finite(value) for column, value in row.items()}
        for name, row in posterior.summary().iterrows()
    }
    document = {
        "method": posterior.method,
        "verdict": {
            "level": verdict.level,
            "reasons": list(verdict.reasons),
            "error": _finite(verdict.error),
        },
        "critique": posterior._critique,
        "parameters": parameters,
    }
    return json.dumps(document, indent=2, allow_nan=False)


def _finite(number: float | None) -> float | None:
    """JSON has no NaN or infinity."""
    return float(number) if number is not None and math.isfinite(number) else None
