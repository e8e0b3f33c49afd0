"""The code and the command that would make a fit again."""

import shlex
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from credibly.methods.registry import METHODS
from credibly.results.result import Result

_WITH_A_FLAG = ("chains", "draws", "seed")


def _options(result: Result) -> dict[str, Any]:
    """The seed, and the options that were not left at their defaults."""
    method = METHODS.get(result.method)
    defaults = {field.name: field.default for field in fields(method)} if method else {}
    given = {k: v for k, v in result.record.get("options", {}).items() if v != defaults.get(k)}
    return {"seed": result.record.get("seed", 0)} | given


def in_python(result: Result, formula: Mapping[str, Any] | None) -> str:
    options = "".join(f", {name}={value!r}" for name, value in _options(result).items())
    making = "...  # as you made it"
    if formula:
        data = repr(formula["file"]) if formula["file"] and not formula["reading"] else "data"
        arguments = [repr(formula["formula"]), data, repr(formula["family"])]
        arguments.append(f"link={formula['link']!r}")
        if priors := formula["priors"]:
            arguments.append(f"priors={priors if all(priors.values()) else 'priors'}")
        making = f"cb.from_formula({', '.join(arguments)})"
    return (
        f"import credibly as cb\nmodel = {making}\npost = cb.fit(model, {result.method!r}{options})"
    )


def in_a_shell(result: Result, formula: Mapping[str, Any] | None) -> str | None:
    """`None` unless the command can say all of it."""
    options = _options(result)
    if not (formula and formula["file"] and all(formula["priors"].values())):
        return None
    if options.keys() - set(_WITH_A_FLAG):
        return None
    flags = {"family": formula["family"], "link": formula["link"], "method": result.method}
    words = ["credibly", "fit", formula["file"], formula["formula"]]
    for flag, value in (flags | formula["reading"] | options).items():
        words += [f"--{flag.replace('_', '-')}", str(value)]
    for name, text in formula["priors"].items():
        words += ["--prior", f"{name}={text}"]
    return shlex.join(words)
