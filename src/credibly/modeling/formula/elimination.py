"""Sparse algebra on group effects. Those of one grouping lie in the order `(effect, level)`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.encoding import Grouping


class Eliminated(NamedTuple):
    """What the data say of one grouping's effects, with all finer groupings integrated out.

    Attributes:
        information: As `(level, effect, effect)`.
        couplings: The information shared with each coarser grouping, as sparse matrices.
    """

    information: Array
    couplings: list[Any]


def shape_of(grouping: Grouping) -> tuple[int, int]:
    return len(grouping.names), len(grouping.levels)


def indicators(grouping: Grouping) -> Any:
    """The sparse matrix from the effects to each row's share of the linear predictor."""
    (effects, levels), rows = shape_of(grouping), len(grouping.index)
    columns = grouping.index[:, None] + levels * np.arange(effects)
    entries = grouping.design.matrix.ravel(), columns.ravel(), effects * np.arange(rows + 1)
    return sparse.csr_array(entries, shape=(rows, effects * levels))


def block_diagonal(blocks: Any) -> Any:
    """The sparse matrix of `(level, effect, effect)`."""
    levels, effects = len(blocks), range(blocks.shape[1])
    return sparse.block_array(
        [
            [sparse.diags_array(blocks[:, a, b], shape=(levels,) * 2) for b in effects]
            for a in effects
        ]
    ).tocsr()


def level_blocks(left: Any, right: Any, levels: int) -> Array:
    """The blocks of `left.T @ right` within each level, without forming the rest."""
    edges = list(pairwise(range(0, left.shape[1] + 1, levels)))
    lefts, rights = ([m[:, a:b] for a, b in edges] for m in (left, right))
    return np.array([[(a * b).sum(axis=0) for b in rights] for a in lefts]).transpose(2, 0, 1)


def _is_nested(inner: Grouping, outer: Grouping) -> bool:
    parents = np.empty(len(inner.levels), np.intp)
    parents[inner.index] = outer.index
    return bool((parents[inner.index] == outer.index).all())


def eliminate(
    groupings: Sequence[Grouping], shared: list[list[Any]], own: list[Array], priors: list[Array]
) -> list[Eliminated]:
    """An incomplete Cholesky factorisation, from the last and finest grouping to the first.

    It is exact for nested groups. For crossed ones it drops what would not be sparse.

    Args:
        shared: For each grouping, its information with each earlier one.
        own: Its information within each level.
        priors: The precision of one level's effects.
    """
    shared, own = [list(row) for row in shared], list(own)
    for fine in reversed(range(len(groupings))):
        values, vectors = np.linalg.eigh(own[fine])
        own[fine] = (vectors * np.maximum(values, 0)[:, None]) @ vectors.mT
        if not fine:
            break
        covariance = block_diagonal(np.linalg.inv(own[fine] + priors[fine]))
        holders = [k for k in range(fine) if _is_nested(groupings[fine], groupings[k])]
        for k, coupling in enumerate(shared[fine]):
            response = covariance @ coupling
            own[k] = own[k] - level_blocks(coupling, response, len(own[k]))
            for coarser in (h for h in holders if h < k and k in holders):
                shared[k][coarser] = shared[k][coarser] - response.T @ shared[fine][coarser]
    return [Eliminated(*both) for both in zip(own, shared, strict=True)]
