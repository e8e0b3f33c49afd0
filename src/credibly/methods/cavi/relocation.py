"""The move that frees a mixture from its usual trap: two components on one cluster, and one on two.

After the split and merge of Ueda, Nakano, Ghahramani and Hinton (2000).
"""

import numpy as np

from credibly.methods.numerics import Floats

_SPARES, _SPLITS = 2, 3
# A component may be spare if others explain its rows nearly as well, or if it has few.
_LOSS_PER_ROW, _FEW_ROWS = 4.0, 0.2
_LEAST_MISFIT = 6.0  # on the scale of a chi-square with 2 degrees
_TINY = 1e-12


def abnormality(scores: Floats, shares: Floats) -> Floats:
    """Of each standardised column: Jarque and Bera's statistic, for one row."""
    squares = scores * scores
    return (shares @ (squares * scores)) ** 2 / 6 + (shares @ (squares * squares) - 3) ** 2 / 24


def _worst_axis(features: Floats, weights: Floats) -> tuple[float, Floats]:
    """Of a component's principal axes, the least normal: its misfit, and each row on it."""
    shares = weights / weights.sum()
    offsets = features - shares @ features
    variances, axes = np.linalg.eigh((offsets.T * shares) @ offsets)
    scores = offsets @ (axes / np.sqrt(np.maximum(variances, _TINY)))
    misfits = weights.sum() * abnormality(scores, shares) * (variances > _TINY)
    return misfits.max(), scores[:, misfits.argmax()]


def relocations(features: Floats, shares: Floats) -> list[Floats]:
    """New `(component, row)` shares, in which a spare component has taken half of a misfit one."""
    counts = shares.sum(axis=1)
    losses = -np.log1p(-shares.clip(0, 1 - _TINY)).sum(axis=1)  # were it removed
    is_spare = (losses < _LOSS_PER_ROW * counts) | (counts < _FEW_ROWS * counts.mean())
    if not is_spare.any():
        return []
    axes = [_worst_axis(features, weights) for weights in shares]
    misfits, found = np.array([misfit for misfit, _ in axes]), []
    for spare in [n for n in np.argsort(losses) if is_spare[n]][:_SPARES]:
        rest = shares.copy()
        rest[spare] = 0
        rest /= rest.sum(axis=0)
        ranked = [n for n in np.argsort(-misfits) if n != spare and misfits[n] > _LEAST_MISFIT]
        for split in ranked[:_SPLITS]:
            found.append(moved := rest.copy())
            moved[spare] = rest[split] * (axes[split][1] > 0)
            moved[split] -= moved[spare]
    return found
