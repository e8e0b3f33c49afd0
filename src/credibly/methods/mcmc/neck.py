"""Weigh the neck of a funnel that the chains stop short of.

Chains can agree and hardly diverge while none enters the neck. In non-centred coordinates it is as
wide as the rest, so the draws can be slid into it and weighted by the change in their density.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from credibly.methods.forms import Form
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.methods.weights import resampled
from credibly.results.result import Mode

_SLID, _SLIDE = 512, 2.5  # draws, and how far in sds
_MOST_SCALES, _DRAWS = 8, 400


class Necks:
    def __init__(self, target: Target, visited: Floats) -> None:
        self._target = target
        if target.has_gradient:
            some = _some(visited)
            self._form = Form.as_written(target, some, target.evaluate(some)[1])
        else:
            self._form = Form.declared(target)

    def missed(self, visited: Floats, rng: np.random.Generator) -> tuple[Mode, ...]:
        """The mass just past the narrowest draw, for each of the scales that vary the most."""
        if not self._form:
            return ()
        target, written, modes = self._target, _some(visited), []
        form, scales = self._form.non_centred(written)
        positions = form.inward(written)
        levels = target.log_densities(written) + form.log_jacobians(positions)
        for column, sign in scales[:_MOST_SCALES]:
            slid, edge = positions.copy(), np.min(sign * visited[:, column])
            slid[:, column] -= sign * _SLIDE * visited[:, column].std()
            if not (is_past := sign * slid[:, column] < edge).any():
                continue
            past = form.outward(slid[is_past])
            ratios = target.log_densities(past) + form.log_jacobians(slid[is_past])
            ratios -= levels[is_past]
            if np.isfinite(log_odds := logsumexp(ratios) - np.log(len(positions))):
                draws = target.constrain(past[resampled(softmax(ratios), _DRAWS, rng)][None])
                modes.append(Mode(float(log_odds), draws, is_neck=True))
        return tuple(modes)


def _some(visited: Floats) -> Floats:
    return visited[:: -(-len(visited) // _SLID)]
