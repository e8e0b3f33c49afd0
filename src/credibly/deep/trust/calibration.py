"""The verdict on a network: whether its stated probabilities come true on held-out rows.

The error is the largest gap between what was forecast and what happened, summed over any range of
forecasts: Kuiper's statistic. It needs no bins, and its sampling error is known.
"""

from math import log, sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from credibly.deep.trust.scores import Scores
from credibly.verdict import Level, Verdict

_CLASS_TOLERANCE = 0.05
# What a mean off by 0.25 sd gives, and so the tolerance of every other verdict.
_REGRESSION_TOLERANCE = 0.10
# 95% points: of a normal, and of the range of a Brownian motion and of a Brownian bridge.
_NORMAL, _MOTION_RANGE, _BRIDGE_RANGE = 1.645, 2.50, 1.75
_RARE_RATIO = 1.5
_UNSEEN = 3  # failures that may go unseen, 95 times in 100: the rule of three
_SCOPE = (
    "This judges calibration on data like the validation set. It does not judge the posterior "
    "over the weights, which nobody can check."
)


class _Gap(NamedTuple):
    size: float
    low: float
    high: float


def _range(path: Tensor) -> float:
    return float(path.max().clamp(min=0) - path.min().clamp(max=0))


def _class_gap(forecasts: Tensor, outcomes: Tensor, scores: Scores) -> _Gap:
    misses = (outcomes - forecasts) / len(forecasts)
    size = _range(torch.bincount(forecasts.unique(return_inverse=True)[1], misses).cumsum(0))
    # Labels of one row may err together, so the row is the unit.
    sd = float(torch.bincount(scores.row, misses).norm())
    return _Gap(size, size - _MOTION_RANGE * sd, size + _NORMAL * sd + _UNSEEN / scores.rows)


def _regression_gap(scores: Scores) -> _Gap:
    ordered, count = scores.forecast.sort().values, len(scores.forecast)
    lead = torch.arange(1, count + 1) / count - ordered
    size, root = _range(torch.cat([lead, lead - 1 / count])), sqrt(scores.rows)
    return _Gap(size, size - _BRIDGE_RANGE / root, size + _NORMAL / 2 / root)


def _of_the_second(scores: Scores) -> tuple[Tensor, Tensor]:
    """Of two classes, the probability of the second and whether it came."""
    second = torch.where(scores.choice == 1, scores.forecast, 1 - scores.forecast)
    return second, (scores.choice != scores.error).double()


def _rare_class(scores: Scores) -> tuple[Level, str] | None:
    """A class too rare to move the pooled error may still be forecast several times wrong."""
    forecasts, outcomes = _of_the_second(scores)
    if outcomes.mean() > 0.5:
        forecasts, outcomes = 1 - forecasts, 1 - outcomes
    expected, seen = float(forecasts.sum()), float(outcomes.sum())
    fewer, more = sorted([expected, seen])
    if more - _RARE_RATIO * fewer < _NORMAL * sqrt(more + _RARE_RATIO**2 * fewer) + _UNSEEN:
        return None
    return "bad", (
        f"The rarer class came {seen:,.0f} times, where its probabilities add up to "
        f"{expected:,.1f}. If training reweighted the classes, correct the last layer's bias."
    )


def _odd_column(scores: Scores) -> tuple[Level, str] | None:
    """Columns that err in opposite ways would cancel in the pooled error."""
    if len(columns := scores.columns()) == 1:
        return None
    size, worst = max((_regression_gap(column).size, n) for n, column in enumerate(columns))
    # The bridge's range has a tail like exp(−2x²), and the worst of several was picked.
    low = size - sqrt((_BRIDGE_RANGE**2 + log(len(columns)) * 0.6) / scores.rows)
    if size < _REGRESSION_TOLERANCE or low < 0:
        return None
    return "bad" if low > _REGRESSION_TOLERANCE else "doubtful", (
        f'Column {worst} of the targets alone has an error of {size:.3f}. Use "heteroscedastic" '
        "for a noise level in each column. interval() is conformal in each."
    )


def _of_classes(scores: Scores, classes: int) -> tuple[_Gap, str]:
    gaps = [_class_gap(scores.forecast, 1 - scores.error, scores)]
    if classes == 2:  # a lean toward one class would cancel out in the likeliest class's figures
        gaps.append(_class_gap(*_of_the_second(scores), scores))
    facts = (
        f"the likeliest class has a mean probability of {scores.forecast.mean():.1%}, and is right "
        f"{1 - scores.error.mean():.1%} of the time"
    )
    return max(gaps), facts


def _of_numbers(scores: Scores) -> tuple[_Gap, str]:
    half, most = (((scores.forecast - 0.5).abs() <= x / 2).double().mean() for x in (0.5, 0.9))
    facts = f"the model's own 50% and 90% intervals hold {half:.0%} and {most:.0%} of the targets"
    return _regression_gap(scores), facts


def judge(scores: Scores | None, classes: int | None, is_tuned: bool, notes: list[str]) -> Verdict:
    """`classes` is `None` for a regression, and `notes` say what the method chose."""
    if scores is None:
        advice = "Give validation=, rows that the network was not trained on, to check calibration."
        return Verdict("unchecked", (f"No held-out data were given. {advice}", *notes))
    gap, facts = _of_classes(scores, classes) if classes else _of_numbers(scores)
    tolerance = _CLASS_TOLERANCE if classes else _REGRESSION_TOLERANCE
    level: Level = "good" if gap.high < tolerance else "bad" if gap.low > tolerance else "doubtful"
    reasons = [
        f"On {scores.rows:,} held-out rows, {facts}. The calibration error is {gap.size:.3f}, and "
        f"with its sampling error from {max(gap.low, 0):.3f} to {min(gap.high, 1):.3f}, against a "
        f"tolerance of {tolerance:g}."
    ]
    if level == "doubtful":
        reasons.append("These rows are too few to tell. Give more as validation.")
    if level == "bad" or (gap.size > tolerance and not is_tuned):
        reasons.append(_remedy(classes, is_tuned))
    hidden = _odd_column(scores) if not classes else _rare_class(scores) if classes == 2 else None
    if hidden and level != "bad":
        level = hidden[0]
        reasons.append(hidden[1])
    return Verdict(level, (*reasons, *notes, _SCOPE), gap.size)


def _remedy(classes: int | None, is_tuned: bool) -> str:
    conformal = f"{'sets' if classes else 'interval'}() is conformal, and keeps its coverage."
    if not is_tuned:
        return f'Try method="auto", which calibrates on the validation rows. {conformal}'
    if classes:
        return (
            "One temperature does not mend this. Train longer or on more data, and check that the "
            f"classes are as common in training as in validation. {conformal}"
        )
    return (
        'One level of noise does not mend this. Try "heteroscedastic" for uneven noise, a '
        f"transformed target for skewed noise, or longer training for a biased mean. {conformal}"
    )
