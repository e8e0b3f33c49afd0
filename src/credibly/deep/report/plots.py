"""Whether the uncertainty is calibrated, finds the errors, and finds unknown inputs."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import beta
from torch import Tensor

from credibly.common.panel import BLUE, COLOURS, GREY, Panel, Section
from credibly.deep.core.likelihoods import Gaussian
from credibly.deep.fitted import Evaluation, Fitted
from credibly.deep.trust.scores import Scores, auroc

_BINS, _LEAST_IN_A_BIN, _POINTS = 10, 25, 100


def _against_the_diagonal(stated: list[float], hits: list[np.ndarray], axes: Axes) -> None:
    """Each share, with its Jeffreys interval of 95%."""
    right, counts = np.array([[part.sum(), len(part)] for part in hits]).T
    low, high = beta.ppf([[0.025], [0.975]], right + 0.5, counts - right + 0.5)
    axes.axline((1, 1), slope=1, color=GREY, lw=0.8, ls="--")
    axes.vlines(stated, low, high, BLUE, lw=4, alpha=0.3)
    axes.plot(stated, right / counts, "o-", ms=3.5, lw=1, color=BLUE)


def _reliability(scores: Scores, axes: Axes) -> None:
    forecast, is_right = scores.forecast.numpy(), 1 - scores.error.numpy()
    count = min(max(len(forecast) // _LEAST_IN_A_BIN, 1), _BINS)
    bins = np.array_split(np.argsort(forecast), count)
    _against_the_diagonal([forecast[b].mean() for b in bins], [is_right[b] for b in bins], axes)
    axes.set(xlabel="probability of the likeliest class", ylabel="share right")


def _coverage(scores: Scores, axes: Axes) -> None:
    levels = [*np.arange(1, 10) / 10, 0.95]
    _against_the_diagonal(levels, [scores.rarity.numpy() < level for level in levels], axes)
    axes.set(xlabel="level of the model's own interval", ylabel="share of targets within")


def _rejection(scores: Scores, is_regression: bool, axes: Axes) -> None:
    errors, count = scores.error.numpy(), len(scores.error)
    kept = np.unique(np.linspace(max(count // 20, 1), count, _POINTS).astype(int))
    shuffled = np.random.default_rng(0).permutation(count)  # ties are not to follow the rows' order
    orders = {
        "by uncertainty": (shuffled[np.argsort(scores.total.numpy()[shuffled])], BLUE, "-"),
        "by an oracle": (np.argsort(errors), GREY, "--"),
    }
    for label, (order, colour, style) in orders.items():
        means = np.cumsum(errors[order])[kept - 1] / kept
        axes.plot(
            1 - kept / count, means ** (0.5 if is_regression else 1), style, c=colour, label=label
        )
    error = "RMSE" if is_regression else "error rate"
    axes.set(xlabel="share rejected", ylabel=f"{error} of the rest", ylim=(0, None))
    axes.legend()


def _novelty(known: Tensor, unknown: Tensor, name: str, axes: Axes) -> None:
    both = np.concatenate([known.numpy(), unknown.numpy()])
    high = both.max() or 1.0
    low = np.clip(np.quantile(both, 0.01), high * 1e-6, high / 10)
    for values, label, colour in ((known, "known", BLUE), (unknown, "unknown", COLOURS[1])):
        counts, edges = np.histogram(values.numpy().clip(low, high), np.geomspace(low, high, 31))
        axes.stairs(counts / len(values), edges, fill=True, color=colour, alpha=0.45, label=label)
    axes.set(xscale="log", xlabel=f"{name} uncertainty", ylabel="share of rows")
    axes.legend()


def section(fitted: Fitted, known: Evaluation, unknown: Tensor | None) -> Section:
    scores, is_regression = known.scores, isinstance(fitted.approximation.likelihood, Gaussian)
    panels = [
        Panel("Reliability", partial(_coverage if is_regression else _reliability, scores)),
        Panel("Error after rejection", partial(_rejection, scores, is_regression)),
    ]
    caption = (
        "Calibrated predictions lie on the dashed diagonal, within the shaded 95% intervals; below "
        "it they are overconfident. Where the uncertainty finds the errors, these fall as the "
        "least certain inputs are rejected."
    )
    if unknown is not None:
        name = "total" if fitted.approximation.is_point else "epistemic"
        title = f"Unknown inputs: AUROC {auroc(known.novelty, unknown):.3f}"
        panels.append(Panel(title, partial(_novelty, known.novelty, unknown, name)))
        caption += " Unknown inputs should score to the right of known ones."
    return Section("uncertainty", "The uncertainty at work", caption, panels, 2.8)
