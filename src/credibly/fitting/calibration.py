"""`from_loss`, which takes a few short fits if it is to choose the learning rate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from credibly.common.options import check_choice, check_positive
from credibly.errors import InputError
from credibly.fitting.solver import solver_for
from credibly.methods.losses import check_rows_stand_alone, losses_at
from credibly.methods.numerics import Floats
from credibly.methods.registry import configured, usual_method
from credibly.methods.target import Target
from credibly.modeling.loss import FromLoss, Loss, loss_model

_FIRST_RATE = 0.9  # 1 would be compiled into a program of its own
_ROUGH_DRAWS, _DRAWS, _ROUNDS = 100, 500, 16
_NEAR, _SETTLED, _MOST_CHANGE = np.log(3), 0.2, np.log(100)
_ROWS_PER_COORDINATE = 2
_WIDEST_COMPROMISE = 1.5  # so that the worst 90% interval still covers 86%
_NUDGE = 1e-7
_STEEPNESS, _MOST_RISE = 1.5, np.log(2)  # under jumps, the ratio grows as this power of the rate
_MOST_PER_JUMP, _MOST_SHORTFALL = 1.5, np.log(3)


def narrowness(ratios: Floats) -> float:
    """What to divide the rate by, given each coordinate's sampling variance over its posterior's.

    One rate cannot suit them all. This lies midway, unless that would leave any far too narrow.
    """
    most = ratios.max()
    return float(np.sqrt(most * max(ratios.min(), most / _WIDEST_COMPROMISE)))


def _variance_ratios(target: Target, positions: Floats) -> Floats:
    """Of each posterior mean over new samples of rows, to the posterior's own variance.

    A row moves the mean by minus the rate times its loss's covariance with the coordinate: the
    infinitesimal jackknife (Giordano and Broderick 2023). It needs no Hessian, nor even a gradient.
    """
    model: Any = target.model
    standard = np.nan_to_num((positions - positions.mean(axis=0)) / positions.std(axis=0))
    pulls, done = np.zeros((target.size, model.row_count)), 0
    first = None
    for losses in losses_at(target, positions):
        first = losses[0] if first is None else first  # or a high rate would magnify rounding
        pulls += standard[done : done + len(losses)].T @ (losses - first)
        done += len(losses)
    variances = (model.power * pulls / len(positions)).var(axis=1) * model.row_count
    # Fitted rows have smaller gradients than new ones, as residuals are smaller than errors.
    return variances * model.row_count / (model.row_count - target.size)


def _jump(target: Target, positions: Floats) -> float:
    """The range of a loss that moves only by jumps, and else 0."""
    nudged = positions + _NUDGE * (1 + np.abs(positions))
    here, there = np.split(np.vstack([*losses_at(target, np.vstack([positions, nudged]))]), 2)
    is_stepped = getattr(target.model, "is_stepped", False) or (here == there).all(axis=1).any()
    return float(np.ptp(here)) * is_stepped


def _wanted(model: FromLoss, turn: int, draws: int) -> tuple[float, float]:
    """The log of the factor that the rate falls short by; and on the first turn, `_jump`."""
    with solver_for(model, turn, False, False, None) as solver:
        target, jump = solver.target, 0.0
        origin = solver.solve(configured(usual_method(target), {"draws": draws})).origin
        assert origin
        positions = np.concatenate(origin.positions)
        if not turn:
            check_rows_stand_alone(target, positions[::100], "Calibration")
            jump = _jump(target, positions[::100])
        return -np.log(narrowness(_variance_ratios(target, positions))), jump


def _from_below(model: FromLoss, jump: float) -> tuple[FromLoss, bool]:
    """Once the posterior lies between two jumps, no row seems to move it, and the ratio falls.

    So this takes the first rate that matches, or else the one that came nearest.
    """
    model = model.tempered(1 / (model.power * jump * np.sqrt(model.row_count)))
    nearest, least = model, np.inf
    for turn in range(1, _ROUNDS):
        wanted = float(np.nan_to_num(_wanted(model, turn, _DRAWS)[0]))
        if abs(wanted) < least:
            nearest, least = model, abs(wanted)
        model = model.tempered(np.exp(np.clip(wanted / _STEEPNESS, -_MOST_CHANGE, _MOST_RISE)))
        if least < _SETTLED or model.power * jump > _MOST_PER_JUMP:
            break
    return (nearest, True) if least < _MOST_SHORTFALL else (model, False)


def _search(model: FromLoss) -> tuple[FromLoss, bool]:
    """Also whether it found a rate."""
    model, draws, most, change = model.tempered(_FIRST_RATE), _ROUGH_DRAWS, _MOST_CHANGE, 0.0
    for turn in range(_ROUNDS):
        wanted, jump = _wanted(model, turn, draws)
        if jump > 0:
            return _from_below(model, jump)
        if wanted * change < 0:  # it overshot, as where the prior still has a say
            most = max(abs(change) / 2, _SETTLED / 2)
        change = float(np.nan_to_num(wanted).clip(-most, most))
        model = model.tempered(np.exp(change))
        if draws == _DRAWS and abs(wanted) < _SETTLED:
            return model, True
        draws = _DRAWS if abs(wanted) < _NEAR else draws
    return model, False


def _calibrated(model: FromLoss) -> FromLoss:
    if model.row_count < _ROWS_PER_COORDINATE * model.layout.size + 1:
        raise InputError(
            f"{model.row_count:,} rows are too few to calibrate {model.layout.size:,} parameters "
            "by. Give learning_rate a number."
        )
    model, is_found = _search(model)
    if not is_found:
        raise InputError(
            "No learning rate makes the posterior as wide as its sampling error; the search ended "
            f"at {model.power:.3g}. That happens if the loss can be 0 in every row, leaves "
            "parameters free, or has few jumps near its least value. Give learning_rate a number."
        )
    model.is_calibrated = True
    return model


def from_loss(
    loss: Loss, prior: Mapping[str, Any], data: Mapping[str, Any], learning_rate: float | str = 1.0
) -> FromLoss:
    """A Gibbs posterior: the prior times `exp(-learning_rate * total loss)`.

    Args:
        loss: Takes `(params, data)` and returns one value per row. With `jax.numpy` it has a
            gradient, unless it only jumps. Any other code gets NumPy arrays, and has none.
        prior: A NumPyro distribution for each parameter. It gives the shape and the support.
        data: Arrays whose first axis is the row, or a DataFrame. They are read again at each fit.
        learning_rate: A positive number, or `"calibrate"` to choose it now, so that intervals cover
            the minimiser of the expected loss as often as they claim. The model's `learning_rate`
            then holds the number.
    """
    if isinstance(learning_rate, str):
        check_choice("learning_rate", learning_rate, ["calibrate"])
        return _calibrated(loss_model(loss, prior, data))
    check_positive("learning_rate", learning_rate)
    return loss_model(loss, prior, data).tempered(learning_rate)
