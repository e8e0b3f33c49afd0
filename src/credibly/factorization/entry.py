"""`factorize`: from a table of ratings to checked predictions."""

from typing import Any


def factorize(ratings: Any, rank: int, method: str = "cavi") -> Any:
    """Fit a Bayesian matrix factorisation to a table with columns `user`, `item` and `rating`."""
    raise NotImplementedError
