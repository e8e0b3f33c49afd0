"""Plots of the draws alone, which any posterior has."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from credibly.common.panel import BLUE, COLOURS, GREY, Panel, Section, short
from credibly.results.result import Result
from credibly.results.scalars import Scalars

QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)
_MOST_INTERVALS, _MOST_VECTORS, _MOST_RANKS = 24, 6, 6
_FEW_ENTRIES, _MOST_LABELLED, _MOST_DRAWN = 4, 20, 200
_BINS = 20


def _entries(result: Result) -> dict[str, range]:
    sizes = [prod(values.shape[2:]) for values in result.draws.values()]
    ends = np.cumsum(sizes)
    return {name: range(e - n, e) for name, n, e in zip(result.draws, sizes, ends, strict=True)}


def _main_entries(result: Result) -> list[int]:
    """Those of the small variables, and then the first of each large one."""
    spans = [span for span in _entries(result).values() if span]
    small = [entry for span in spans if len(span) <= _FEW_ENTRIES for entry in span]
    return small + [span[0] for span in spans if len(span) > _FEW_ENTRIES]


def draw_intervals(axes: Axes, quantiles: Any, labels: list[str] | None = None) -> None:
    """`quantiles` is `(5, entry)`. The first entry is at the top."""
    low, lower, median, upper, high = quantiles
    places, is_dense = np.arange(len(median)), len(median) > _MOST_LABELLED
    axes.hlines(places, low, high, BLUE, lw=0.6 if is_dense else 1.2, alpha=0.5 if is_dense else 1)
    if not is_dense:
        axes.hlines(places, lower, upper, BLUE, lw=4)
    axes.plot(median, places, "o", ms=1.5 if is_dense else 4.5, mec=BLUE, mfc="white")
    axes.set_yticks(places if labels else [], [short(label, 18) for label in labels or ()])
    axes.set_ylim(len(places) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)


def _interval(quantiles: Any, labels: list[str] | None, axes: Axes) -> None:
    draw_intervals(axes, quantiles, labels)
    left, right = axes.get_xlim()
    if left - (right - left) / 2 < 0 < right + (right - left) / 2:
        axes.axvline(0, color=GREY, lw=0.8, ls="--", zorder=0)


def _quantiles(scalars: Scalars, entries: Any) -> Any:
    blocks = scalars.blocks(np.asarray(entries, np.intp))
    return np.concatenate([np.quantile(block, QUANTILES, axis=(1, 2)) for block in blocks], axis=1)


def intervals(result: Result) -> list[Section]:
    scalars = Scalars(result)
    single: list[Panel] = []
    many: list[Panel] = []
    for name, span in _entries(result).items():
        if len(span) <= _FEW_ENTRIES:
            for n in span[: _MOST_INTERVALS - len(single)]:
                single.append(
                    Panel(scalars.name(n), partial(_interval, _quantiles(scalars, [n]), None))
                )
        elif len(many) < _MOST_VECTORS:
            entries = np.array(span[:: -(-len(span) // _MOST_DRAWN)])
            quantiles = _quantiles(scalars, entries)
            order = np.argsort(-quantiles[2], kind="stable")
            labels = [scalars.name(n)[len(name) + 1 : -1] for n in entries[order]]
            shown = labels if len(span) <= _MOST_LABELLED else None
            count = f"{len(entries)} of {len(span):,}" if len(entries) < len(span) else len(span)
            many.append(Panel(f"{name} ({count})", partial(_interval, quantiles[:, order], shown)))
    caption = "The dot is the median. The thick line holds 50% of the posterior, and the thin 95%."
    return [
        Section("intervals", "Intervals", caption, single, 0.85),
        Section(
            "intervals", "Group effects and other vectors", "Sorted by their medians.", many, 3.4
        ),
    ]


def _ranks(values: Any, axes: Axes) -> None:
    chains, draws = values.shape
    shuffled = np.random.default_rng(0).permutation(values.size)  # ties favour no chain
    ranks = np.empty(values.size, int)
    ranks[shuffled[np.argsort(values.ravel()[shuffled], kind="stable")]] = np.arange(values.size)
    bins = ranks.reshape(chains, draws) * _BINS // values.size
    shown = range(min(chains, len(COLOURS)))
    for chain in shown:
        heights = np.bincount(bins[chain], minlength=_BINS) / (draws / _BINS)
        axes.stairs(
            2 * chain + np.minimum(heights, 1.95),
            baseline=2 * chain,
            fill=True,
            color=COLOURS[chain],
        )
        axes.axhline(2 * chain + 1, color="black", lw=0.5, ls="--")
    axes.set_yticks([2 * chain + 0.5 for chain in shown], [f"chain {chain}" for chain in shown])
    axes.set(xticks=[], xlabel="rank among all draws", xlim=(0, _BINS))


def ranks(result: Result) -> list[Section]:
    if result.is_approximation:
        return []
    scalars = Scalars(result)
    entries = np.array(_main_entries(result)[:_MOST_RANKS], np.intp)
    panels = [
        Panel(scalars.name(entry), partial(_ranks, values))
        for entry, values in zip(entries, scalars.take(entries), strict=True)
    ]
    caption = "If the chains agree, each one's bars stay near its dashed line."
    return [Section("ranks", "Rank plots", caption, panels, 1.9)]
