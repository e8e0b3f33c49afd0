"""What `factorize` returns."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd

from credibly.common.options import as_path, check_flag, check_integer
from credibly.common.text import Table, judged
from credibly.errors import InputError
from credibly.factorization import storage
from credibly.factorization.moments import Codes
from credibly.factorization.predictive import predict
from credibly.factorization.ratings import read_pairs
from credibly.verdict import Verdict

_EXAMPLE = "ratings.npz"


class Factorization:
    """A fitted matrix factorisation. Make one with `credibly.factorize`, or `load` one."""

    def __init__(self, contents: storage.Contents) -> None:
        self._contents = contents
        self._catalogue, self._components = contents.catalogue, contents.components

    @property
    def method(self) -> str:
        """The method that ran: `"cavi"` or `"gibbs"`."""
        return self._contents.method

    @property
    def verdict(self) -> Verdict:
        """How far to trust the predictions. Nine in ten of them have an error under `.error`."""
        return self._contents.verdict

    def predict(self, table: Any) -> pd.DataFrame:
        """The `mean` and `sd` of a new rating, noise included, for each row of `table`.

        Args:
            table: A DataFrame, whose index the answer keeps, a dict or the path of a file, with
                columns `user` and `item`. An id that the fit never saw is a new user or item.
        """
        users, items, index = read_pairs(table, self._catalogue)
        return self._predictions(users, items).set_axis(index)

    def recommend(self, user: Any, n: int = 10, *, include_rated: bool = False) -> pd.DataFrame:
        """Up to `n` items with the highest expected rating: `item`, `mean` and `sd`, best first.

        Args:
            user: One id. A user that the fit never saw gets what suits a newcomer.
            n: The number of items.
            include_rated: Whether to rank the items that the user has rated, too.
        """
        if not pd.api.types.is_scalar(user) or pd.isna(user):
            raise InputError(f"user must be one id, such as 7 or 'ann', not {user!r:.60}.")
        check_integer("n", n, 1)
        check_flag("include_rated", include_rated)
        catalogue = self._catalogue
        code, items = catalogue.users.find(pd.Series([user])), np.arange(len(catalogue.items))
        if not include_rated and code[0] < len(catalogue.users):
            items = np.delete(items, catalogue.rated[slice(*catalogue.starts[code[0] :][:2])])
        totals = np.zeros(len(items))
        for component in self._components:
            totals += component.means(code, items)
        best = items[np.argsort(-totals, kind="stable")[:n]]
        ranked = self._predictions(code.repeat(len(best)), best)
        ranked.insert(0, "item", catalogue.items.labels[best])
        return ranked

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. It lists who rated what, but holds no rating."""
        storage.write(as_path(path, _EXAMPLE), self._contents)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. No code in the file is run.

        Raises:
            InputError: If the file is missing, damaged, of another kind or of a newer format.
        """
        return cls(storage.read(as_path(path, _EXAMPLE)))

    def _predictions(self, users: Codes, items: Codes) -> pd.DataFrame:
        mean, sd = predict(self._components, users, items)
        centre, scale = self._catalogue.centre, self._catalogue.scale
        return pd.DataFrame({"mean": centre + scale * mean, "sd": scale * sd})

    def __repr__(self) -> str:
        catalogue, rank = self._catalogue, self._components[0].users.points.shape[1] - 1
        heading = (
            f"Factorization of rank {rank} by {self.method}: {catalogue.ratings:,} ratings, "
            f"{len(catalogue.users):,} users, {len(catalogue.items):,} items"
        )
        noise = catalogue.scale * np.mean([c.noise_variance for c in self._components]) ** 0.5
        rows = [
            ["ratings", f"{catalogue.centre:.4g}", f"{catalogue.scale:.3g}"],
            ["noise", "0", f"{noise:.3g}"],
        ]
        return judged(Table(heading, ["", "mean", "sd"], rows, ""), self.verdict)
