"""Find the group terms, such as `(x | g)`, in the text of a formula."""

import re
from typing import NamedTuple

from credibly.errors import InputError

QUOTED = r"""'[^']*'|"[^"]*\""""
MISPLACED = (
    "Put each group term in its own brackets and join it with +, as in y ~ x + (1 | g) + (x | h)."
)


class Bar(NamedTuple):
    effects: str
    groups: str
    correlated: bool


def take_bars(text: str) -> tuple[str, dict[str, Bar]]:
    """The text with a new name in place of each group term, and the term behind each name."""
    opened: list[int] = []
    calls, found, bar = 0, [], None
    for token in re.finditer(rf"{QUOTED}|\w\(|[(){{}}]|\|\|?", text):
        if token[0][0] in "'\"":
            continue
        if token[0][0] == "|":
            if calls:
                continue  # an `or`
            if bar or len(opened) != 1:
                raise InputError(MISPLACED)
            bar = token
        elif token[0] not in ")}":
            calls += bool(calls) or token[0] != "("
            opened.append(token.end())
        elif opened:
            start, calls = opened.pop(), max(calls - 1, 0)
            if bar and not opened:
                sides = text[start : bar.start()], text[bar.end() : token.start()]
                if not all(side.strip() for side in sides):
                    raise InputError("A group term needs both sides of its bar, as in (1 | g).")
                found.append((start - 1, token.end(), Bar(*sides, bar[0] == "|")))
                bar = None
    if bar:
        raise SyntaxError("a bracket is not closed")
    names = [f"_group_{n}_" for n in range(len(found))]
    for name, (start, end, _) in reversed(list(zip(names, found, strict=True))):
        text = f"{text[:start]} {name} {text[end:]}"
    return text, {name: term for name, (_, _, term) in zip(names, found, strict=True)}
