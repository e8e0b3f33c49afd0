"""Find a robust fit, which sets the β-loss's rates and the coordinates of its posterior.

The loss has a minimum near every line that many rows follow. Outliers with leverage put the
ordinary fit beside the wrong one, so fits to a few random rows are tried too (Rousseeuw 1984).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.compiler.simplify import trace
from credibly.errors import InputError
from credibly.methods.evaluator import Evaluator
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.starts import find_starts
from credibly.methods.target import Target
from credibly.methods.variational.climb import Path, best_along, best_of, climb
from credibly.methods.variational.normal import Normal
from credibly.methods.variational.peak import polish
from credibly.modeling.protocols import total
from credibly.modeling.robust.model import BetaLoss, RobustModel, Tuning
from credibly.modeling.tracing import tracing

_MOST_SUBSETS, _ROWS_OF_ALL_SUBSETS, _SPARE_ROWS = 24, 2e6, 2
_MOST_SIZE_FOR_SUBSETS, _ROWS_PER_PARAMETER = 30, 3
_BRIEFLY: dict[str, Any] = {"steps": 80, "tolerance": 1e-2}
_ROUNDS, _SETTLED_SHARE = 6, 0.003
_SETTLED, _UNSETTLED, _RUNAWAY = 0.02, 0.3, 1.0  # changes of a log rate
_ROUNDING = 1e-13
_MOST_SIZE_TO_WHITEN, _JUDGING_DRAWS, _TIE = 200, 32, 0.5


class _Blend(Target):
    """The prior, some rows' log likelihoods, and the β-loss: all from one program."""

    def __init__(self, loss: BetaLoss) -> None:
        super().__init__(loss.model)
        size = self.size

        def density(given: jax.Array) -> Any:
            share, (chosen, log_rates) = given[size + 1], given[size + 2 :].reshape(2, -1)

            def at(position: jax.Array) -> Any:
                plain = jnp.sum(chosen * loss.log_likelihoods(position))
                robust = given[size] * jnp.sum(loss.gains(position, log_rates, share))
                return total(loss.prior(position).terms) + plain + robust

            return jax.value_and_grad(at)(given[:size])

        with tracing():
            rates = trace(lambda x: (loss.share(x), loss.log_rates(x)), (size,), final=True)
            (self.count,) = rates.outputs[1].shape
            self._tuning = Evaluator(rates)
            self._blend = Evaluator(trace(density, (size + 2 + 2 * self.count,), final=True))
        self.of_rows(slice(None))

    def of_rows(self, rows: Any) -> "_Blend":
        self._setting = np.zeros(2 + 2 * self.count)
        self._setting[2 : 2 + self.count][rows] = 1
        return self

    def of_loss(self, tuning: Tuning) -> "_Blend":
        self._setting = np.concatenate([[1, tuning.share], np.zeros(self.count), tuning.log_rates])
        return self

    def tuning(self, position: Floats) -> Tuning:
        (share,), (log_rates,) = self._tuning(position[None])
        return Tuning(log_rates, float(share))

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        found = [self._blend(np.append(position, self._setting)[None]) for position in positions]
        levels, gradients = map(np.concatenate, zip(*found, strict=True))
        return levels, gradients

    def log_densities(self, positions: Floats) -> Floats:
        return self.evaluate(positions)[0]


def _best_path(
    blend: _Blend, plain: Normal, tuning: Tuning, run: Run, rng: np.random.Generator
) -> Path:
    size, starts = blend.size, [plain.mean]
    if size <= min(_MOST_SIZE_FOR_SUBSETS, blend.count / _ROWS_PER_PARAMETER):
        for _ in range(min(_MOST_SUBSETS, int(_ROWS_OF_ALL_SUBSETS / blend.count))):
            run.progress("Finding a robust start")
            rows = rng.choice(blend.count, size + _SPARE_ROWS, replace=False)
            starts.append(
                climb(blend.of_rows(rows), plain.mean, plain.metric, **_BRIEFLY).positions[-1]
            )
    paths = [climb(blend.of_loss(tuning), x, plain.metric, **_BRIEFLY) for x in starts]
    # Without the prior, whose density may have no limit.
    priors = blend.of_rows([]).log_densities(np.array([path.positions[-1] for path in paths]))
    gains = np.array([path.log_densities[-1] for path in paths]) - priors
    return paths[int(np.argmax(np.nan_to_num(gains, nan=-np.inf)))]


def _scale(blend: _Blend, fit: Normal, rng: np.random.Generator) -> Floats:
    """A formula's coordinates are free of correlations only at the ordinary fit, so they turn."""
    if hasattr(blend.model, "specification") and blend.size <= _MOST_SIZE_TO_WHITEN:
        peak, seed = polish(blend, fit.mean, fit.metric, None, rng, rounds=2), rng.integers(2**63)
        if not peak.failure:
            new, old = (best_of(blend, [q], seed, _JUDGING_DRAWS)[1] for q in (peak.normal, fit))
            if new > old - _TIE:
                return peak.normal.metric.colour(np.eye(blend.size))
    return fit.metric.spread


def _has_width(fit: Normal) -> bool:
    return bool((fit.metric.spread > _ROUNDING * np.abs(fit.mean)).all())


def _is_stuck(blend: _Blend, path: Path, fit: Normal) -> bool:
    """On a ridge too narrow for a line search, where a step along one coordinate still gains."""
    if len(path.positions) > 2:
        return False
    spread, gradient, moved = fit.metric.spread, path.gradients[-1], path.positions[-1].copy()
    steepest = np.argmax(np.abs(gradient) * spread)
    moved[steepest] += np.sign(gradient[steepest]) * spread[steepest]
    return bool(blend.log_densities(moved[None])[0] > path.log_densities[-1] + _TIE)


def robust_target(target: Target, beta: float, run: Run) -> Target:
    """With the β-loss in place of the log likelihood. The seed alone decides it."""
    loss, rng = BetaLoss(target.model, beta), stream(run.seed, Stage.START, 1, 1)
    run.progress("Finding a robust start")
    blend, seed = _Blend(loss), rng.integers(2**63)
    start = find_starts(loss.model, blend.evaluate, 1, rng)[0][0]
    plain = best_along(blend, climb(blend, start), seed)
    tuning = Tuning(blend.tuning(plain.mean).log_rates)
    path = _best_path(blend, plain, tuning, run, rng)
    fit = best_along(blend.of_loss(tuning), path, seed)
    tuning, change, has_width = blend.tuning(fit.mean), np.inf, _has_width(fit)
    for _ in range(_ROUNDS):
        if not np.isfinite(tuning.log_rates).all():
            break
        path = climb(blend.of_loss(tuning), fit.mean, fit.metric, steps=200)
        fit = best_along(blend, path, seed)
        # In every round, as one that cannot move gives a plain normal.
        has_width &= _has_width(fit) and not _is_stuck(blend, path, fit)
        before, tuning = tuning, blend.tuning(fit.mean)
        change = np.abs(tuning.log_rates - before.log_rates).mean()
        if change < _SETTLED and abs(tuning.share - before.share) < _SETTLED_SHARE:
            break
    drift = np.abs(blend.tuning(path.positions[-1]).log_rates - tuning.log_rates).mean()
    if not (has_width and change < _UNSETTLED and drift < _RUNAWAY):
        raise InputError(
            f"The β-loss has no minimum here: with beta={beta:g}, it pays to fit a few rows "
            "exactly and let the noise vanish. That happens with many tied responses, or few rows "
            "for each parameter. Raise beta, fix the noise's scale, or use Student's t."
        )
    return Target(RobustModel(loss, tuning, fit.mean, _scale(blend, fit, rng)))
