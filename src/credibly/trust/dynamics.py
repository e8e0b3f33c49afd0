"""What a sampler's record of its own steps shows, however well its chains agree."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.findings import Finding

# `docs/verdict.md` gives the reason for each.
_MOST_DIVERGENT, _BAD_DIVERGENT, _HOPELESS_DIVERGENT = 0.0025, 0.1, 0.2
_LEAST_ENERGY_FRACTION = 0.3
_MOST_SATURATED = 0.1
_MOST_ROUNDING, _BAD_ROUNDING = 0.1, 1.0
_OPENING = 10  # draws
_REPARAMETERISE = (
    "Write hierarchical effects in non-centred form (mu + tau * z), or give scales tighter priors"
)


def needs_shorter_steps(result: Result) -> bool:
    return _MOST_DIVERGENT < result.statistics["diverging"].mean() < _HOPELESS_DIVERGENT


def _where(scalars: Scalars, entries: NDArray[np.intp], marked: NDArray[np.bool_]) -> str:
    """Names the entry whose marked draws lie most to one side of its median."""
    above = [
        (values[:, marked] > np.median(values, axis=(1, 2))[:, None]).mean(axis=1)
        for values in scalars.blocks(entries)
    ]
    lean = np.concatenate(above) - 0.5
    worst = np.argmax(np.abs(lean))
    if abs(lean[worst]) < max(0.2, 1.5 / np.sqrt(marked.sum())):
        return ""
    side = "large" if lean[worst] > 0 else "small"
    return f", mostly where {scalars.name(entries[worst])} is {side}"


def divergences(result: Result, entries: NDArray[np.intp]) -> Iterator[Finding]:
    """`entries` are those that may be named as the cause."""
    marked = result.statistics["diverging"]
    if not (count := int(marked.sum())):
        return
    share, opening = count / result.count, f"{count:,} of {result.count:,} draws diverged"
    if share <= _MOST_DIVERGENT:
        yield Finding("good", f"{opening}, which is too few to matter.")
        return
    accept = 0.999 if result.statistics["acceptance_rate"].mean() > 0.98 else 0.99
    has_option = "target_accept" in result.record.get("options", ["target_accept"])
    caution = f"; or set target_accept={accept}" if has_option else ""
    yield Finding(
        "bad" if share > _BAD_DIVERGENT else "doubtful",
        f"{opening}{_where(Scalars(result), entries, marked)}, so the chains may miss part of the "
        f"posterior. {_REPARAMETERISE}; declare any hard limit as a support{caution}.",
        lasting=share > 2 * _MOST_DIVERGENT,
    )


def energy(result: Result, *, is_ample: bool) -> Iterator[Finding]:
    """`is_ample` says that there are draws enough for the finding to last."""
    levels = result.statistics["energy"]  # NaN from a kernel without momentum, which passes
    fraction = np.median((np.diff(levels) ** 2).mean(axis=1) / levels.var(axis=1))
    if fraction < _LEAST_ENERGY_FRACTION:
        yield Finding(
            "doubtful",
            f"The chains move slowly between levels of density (E-BFMI {fraction:.2f}, below "
            f"{_LEAST_ENERGY_FRACTION}), as in a funnel. {_REPARAMETERISE}.",
            lasting=is_ample,
        )


def low_start(result: Result) -> Iterator[Finding]:
    """More draws would dilute such a start until it passed for a heavy tail."""
    log_densities = result.statistics["lp"]
    low, middle, high = np.quantile(log_densities, [0.25, 0.5, 0.75])
    if log_densities[:, :_OPENING].mean(axis=1).min() < middle - 10 - 4 * (high - low):
        yield Finding(
            "doubtful",
            "A chain began far below the density that the chains reached later, so its first "
            "draws may be wrong. The posterior has minor modes: rule them out with tighter "
            "priors, or try another seed.",
            lasting=True,
        )


def rounding(result: Result) -> Iterator[Finding]:
    if (noise := result.record.get("rounding", 0)) > _MOST_ROUNDING:
        yield Finding(
            "bad" if noise > _BAD_ROUNDING else "doubtful",
            f"Rounding to float32 moves the log density by about {noise:.2g}, which spoils the "
            "acceptance step. Use precision='float64', or centre and scale the data.",
            lasting=True,
        )


def saturation(result: Result) -> Iterator[Finding]:
    steps, most = result.statistics["n_steps"], result.record["max_steps"]
    if result.method == "nuts" and (share := np.mean(steps >= most)) > _MOST_SATURATED:
        reason = f"{share:.0%} of trajectories reached max_depth, which slows the chains."
        yield Finding("good", reason)
