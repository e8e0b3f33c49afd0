"""What credibly raises and warns with, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED, _MOST_CHOICES = 12, 30


class InputError(ValueError):
    """A model, data set, option or file that cannot be used. The message names the fix."""


class CrediblyWarning(UserWarning):
    """A result that needs a second look."""


def listed(names: Iterable[object], most: int = _MOST_LISTED) -> str:
    """`a, b and 7 more`."""
    words = [str(name) for name in names]
    if len(words) > most + 1:  # "1 more" would be no shorter than that one
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one."""
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    shown = listed(map(repr, choices), _MOST_CHOICES)
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from {shown}.")
