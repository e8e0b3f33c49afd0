"""Checks of the arguments and options that users give."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from math import inf
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from credibly.errors import InputError, unknown

Options = TypeVar("Options", bound=Any)


def check_integer(name: str, value: Any, least: int, most: float = inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")


def check_fraction(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < inf or (or_zero and value == 0))):
        wanted = "a number of at least 0" if or_zero else "a positive number"
        raise InputError(f"{name} must be {wanted}, not {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)


def with_options(method: Options, options: Mapping[str, Any], general: Iterable[str]) -> Options:
    """A dataclass with `options` set. `general` are the names that `fit` itself takes."""
    names = [field.name for field in fields(method)]
    for option in options:
        if option not in names:
            raise unknown(f"{method.name} option", option, [*names, *general])
    return replace(method, **options)


def as_path(path: Any, example: str) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(
            f"Give the path of a file, such as {example!r}, not {type(path).__name__}."
        )
    return Path(path).expanduser()
