"""`factorize`: from a table of ratings to checked predictions."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from credibly.common.options import check_choice, check_flag, check_integer
from credibly.common.progress import progress_bar
from credibly.errors import CrediblyWarning, InputError
from credibly.factorization.fitted import Factorization
from credibly.factorization.model import Model
from credibly.factorization.moments import packed_size
from credibly.factorization.ratings import Catalogue, read_ratings
from credibly.factorization.runs import by_cavi, by_gibbs
from credibly.factorization.storage import Contents
from credibly.methods.numerics import cores, numerics
from credibly.trust.diagnostics import FEWEST_DRAWS

_MOST_RANK = 100
_MOST_MOMENTS = 500_000_000  # 4 GB, of which a fit holds several copies


def factorize(
    ratings: Any,
    rank: int,
    method: str = "cavi",
    *,
    seed: int = 0,
    check: bool = True,
    progress: bool | None = None,
    draws: int | None = None,
) -> Factorization:
    """Fit a Bayesian matrix factorisation, and judge it. Warns if the verdict is doubtful or bad.

    A rating is the user's bias, plus the item's, plus the dot product of their factors, plus
    normal noise. The priors are learned, so there is nothing to tune.

    Args:
        ratings: A DataFrame, a dict or the path of a file, with columns `user`, `item` and
            `rating`.
        rank: The number of factors, up to 100. Those that the data do not need shrink. With 0
            there are only biases.
        method: `"cavi"` for mean-field variational Bayes, or `"gibbs"`, which is slower and
            exact in the long run.
        seed: The same seed gives the same result on one machine, however many threads run.
        check: Whether to judge the result. Without it the verdict is `"unchecked"`.
        progress: Whether to show a bar. By default it is shown on a terminal.
        draws: For `"gibbs"`, the draws in each of 4 chains, after as many to warm up. By default
            100, doubled while the verdict asks for more.
    """
    check_integer("rank", rank, 0, _MOST_RANK)
    check_choice("method", method, ("cavi", "gibbs"))
    check_integer("seed", seed, 0)
    check_flag("check", check)
    if draws is not None:
        if method != "gibbs":
            raise InputError("draws applies to method='gibbs'. Name that method, or leave it out.")
        check_integer("draws", draws, FEWEST_DRAWS)
    with progress_bar(progress, "Reading") as show, ThreadPoolExecutor(cores()) as pool:
        catalogue, cells, cautions = read_ratings(ratings)
        _check_size(catalogue, int(rank))
        for caution in cautions:
            warnings.warn(caution, CrediblyWarning, stacklevel=2)
        with numerics():
            run = Model(cells, int(rank), pool.map), int(seed), check, show
            del cells  # the model has its own copy, in blocks
            components, verdict = by_cavi(*run) if method == "cavi" else by_gibbs(*run, draws)
    if verdict.level in ("doubtful", "bad"):
        warnings.warn(f"The verdict is {verdict}", CrediblyWarning, stacklevel=2)
    return Factorization(Contents(method, catalogue, components, verdict))


def _check_size(catalogue: Catalogue, rank: int) -> None:
    rows, each = len(catalogue.users) + len(catalogue.items), packed_size(rank + 1)
    if rows * each > _MOST_MOMENTS:
        raise InputError(
            f"Rank {rank} allows {_MOST_MOMENTS // each:,} users and items together, and there "
            f"are {rows:,}. Lower the rank, or leave out those with the fewest ratings."
        )
