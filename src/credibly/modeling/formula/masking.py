"""Placeholders for the columns in a formula, so that any name works anywhere."""

import re
from collections.abc import Mapping

from credibly.modeling.formula.bars import QUOTED
from credibly.modeling.formula.habits import check_function
from credibly.modeling.spelling import NAME, spell

_PIECE = re.compile(
    rf"""(?P<kept>{QUOTED}|%in%|\d[\w.]*|(?:True|False)(?![\w.])|(?>{NAME})(?=\s*=(?!=)))
    |(?P<function>{NAME})\s*(?=\()|`(?P<quoted>[^`]+)`|(?P<name>{NAME})|(?P<power>\^)""",
    re.VERBOSE,
)


def mask(text: str) -> tuple[str, dict[str, str]]:
    """The text with placeholders, as in `log( _0_ )`, and the column behind each."""
    placeholders: dict[str, str] = {}

    def replace(piece: re.Match[str]) -> str:
        if name := piece["quoted"] or piece["name"]:
            return f" {placeholders.setdefault(name.strip(), f'_{len(placeholders)}_')} "
        if piece["function"]:
            check_function(piece[0])  # with any spaces: `weights (kg)` is rather a column
        return "**" if piece["power"] else piece["kept"] or piece["function"]

    masked = _PIECE.sub(replace, text)
    return masked, {placeholder: name for name, placeholder in placeholders.items()}


def unmask(code: str, columns: Mapping[str, str]) -> str:
    def restore(piece: re.Match[str]) -> str:
        return spell(columns[piece[0]]) if piece[0] in columns else piece[0]

    return re.sub(rf"{QUOTED}|\b_\d+_\b", restore, code)
