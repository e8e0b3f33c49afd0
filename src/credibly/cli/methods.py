"""`credibly methods`."""

import json
from string import ascii_uppercase
from typing import Annotated

import typer

from credibly.cli import output
from credibly.methods.catalogue import FAMILIES, KINDS, Kind

_NOTE = """\
x fits   * fits, and is the usual choice   . refuses, and names those that fit

A method that fits may still be far off: read the verdict. Size, a link or a
prior can also rule out inla, ep and cavi, and a discrete parameter vi."""


def methods(
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Show which method fits which kind of model."""
    output.show(_as_json() if as_json else _as_text())


def _mark(method: str, kind: Kind) -> str:
    return "*" if method == kind.usual else "x" if method in kind.methods else "."


def _as_text() -> str:
    kinds = dict(zip(ascii_uppercase, KINDS.values(), strict=False))
    width = max(map(len, FAMILIES)) + 2
    lines = [f"{letter}  {kind.description}" for letter, kind in kinds.items()]
    for family, names in FAMILIES.items():
        lines += ["", family.ljust(width) + "  ".join(kinds)]
        for name in names:
            marks = (_mark(name, kind) for kind in kinds.values())
            lines.append(f"  {name}".ljust(width) + "  ".join(marks))
    return "\n".join([*lines, "", _NOTE])


def _as_json() -> str:
    families = {name: family for family, names in FAMILIES.items() for name in names}
    kinds = {
        key: kind._asdict() | {"methods": [name for name in families if name in kind.methods]}
        for key, kind in KINDS.items()
    }
    document = {"methods": {name: {"family": f} for name, f in families.items()}, "kinds": kinds}
    return json.dumps(document, indent=2)
