"""Hand out the free coordinates of a position to the parts of a regression."""

from collections.abc import Mapping
from typing import Any

from credibly.modeling.protocols import Layout

Parts = Mapping[str, Any]
"""A position, split."""


class Coordinates:
    def __init__(self) -> None:
        self._shapes: dict[str, tuple[int, ...]] = {}

    def take(self, name: str, *shape: int) -> str:
        """The key of these coordinates among the parts."""
        while name in self._shapes:
            name += "'"
        self._shapes[name] = shape
        return name

    @property
    def layout(self) -> Layout:
        return Layout(dict(self._shapes))
