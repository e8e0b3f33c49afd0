"""How a formula names a column. It stands apart from the parser, which is slow to import."""

import re

NAME = r"[^\W\d][\w.]*"


def spell(column: str) -> str:
    """A column as a formula must write it."""
    return column if re.fullmatch(NAME, column) else f"`{column}`"
