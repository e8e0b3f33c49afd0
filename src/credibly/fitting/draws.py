"""`Posterior.draws`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.errors import listed, unknown


class ReadOnlyDraws(Mapping[str, NDArray[Any]]):
    """Read-only views, so that the draws stay the ones that the verdict judged."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._arrays:
            raise KeyError(str(unknown("variable", name, self._arrays)))
        view = np.asarray(self._arrays[name]).view()
        view.flags.writeable = False
        return view

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"<draws of {listed(f'{name} {a.shape}' for name, a in self._arrays.items())}>"
