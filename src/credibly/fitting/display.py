"""A posterior as text: the summary table, then the verdict."""

from collections.abc import Sequence
from math import floor, isfinite, isnan, log10, prod

import numpy as np
from numpy.typing import NDArray

from credibly.common.text import Table, judged
from credibly.fitting.summary import COLUMNS, figures
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.verdict import Verdict

_ROOM, _MOST_ROWS, _OF_A_LONG_ONE = 50, 200, 5
_GAP = "..."


def _shown(sizes: Sequence[int]) -> NDArray[np.intp]:
    """The shortest variables whole, as far as there is room, and the start of each other one."""
    lengths = np.array(sizes)
    most = max([_OF_A_LONG_ONE, *(n for n in set(sizes) if lengths[lengths <= n].sum() <= _ROOM)])
    starts, counts = np.cumsum(lengths) - lengths, np.where(lengths > most, _OF_A_LONG_ONE, lengths)
    runs = [start + np.arange(count) for start, count in zip(starts, counts, strict=True)]
    return np.concatenate(runs)[:_MOST_ROWS]


def _estimates(values: Sequence[float], sd: float) -> list[str]:
    """`values` to about a hundredth of `sd`, beyond which they are Monte Carlo noise."""
    if not (isfinite(sd) and sd > 0):
        return [f"{value:.6g}" for value in values]
    last = floor(log10(sd) - 0.3) - 1  # the step falls at 2, not at the common sd of 1
    if -7 <= last <= 5:
        return [f"{value:z.{max(0, -last)}f}" for value in values]
    digits = [floor(log10(abs(value) or sd)) - last for value in values]
    return [f"{x:.{min(max(n, 0), 15)}e}" for x, n in zip(values, digits, strict=True)]


def _cells(row: Sequence[float]) -> list[str]:
    checks = zip(row[4:], (".0f", ".0f", ".3f"), strict=True)
    return [*_estimates(row[:4], row[1]), *("-" if isnan(x) else f"{x:{f}}" for x, f in checks)]


def log_evidence_error(result: Result) -> float | None:
    return result.record.get("log_evidence_error")


def table(result: Result) -> Table:
    scalars, rows = Scalars(result), []
    entries = _shown([prod(values.shape[2:]) for values in result.draws.values()])
    following = [*entries[1:], len(scalars)]
    for entry, after, row in zip(entries, following, figures(scalars, entries), strict=False):
        rows.append([scalars.name(entry), *_cells(row.tolist())])
        if after > entry + 1:
            rows.append([_GAP, *[""] * len(COLUMNS)])
    chains = f"{scalars.chains} chain{'s' * (scalars.chains != 1)}"
    draws = f"{scalars.draws:,} draw{'s' * (scalars.draws != 1)}"
    note = f"{len(entries)} of {len(scalars):,} rows shown; summary() and --json have them all."
    opening = f"Posterior by {', then '.join(result.route)}"
    if result.record.get("point"):
        heading, header = "Posterior mode", ["", "mode"]
    elif result.is_approximation:
        heading, header = f"{opening}: {draws}", ["", *COLUMNS[: COLUMNS.index("ess_bulk")]]
    else:
        heading, header = f"{opening}: {chains} of {draws}", ["", *COLUMNS]
    rows = [row[: len(header)] for row in rows]
    notes = [note] * (len(entries) < len(scalars))
    if (error := log_evidence_error(result)) is not None and result.log_evidence is not None:
        value = _estimates([result.log_evidence], 10 * error)[0]
        notes.append(f"Log evidence {value}, with a standard error of {error:.2g}.")
    return Table(heading, header, rows, " ".join(notes))


def display(result: Result, verdict: Verdict) -> str:
    error = verdict.error
    estimate = f" (estimated error {error:.2g} sd)" if error is not None and isfinite(error) else ""
    return judged(table(result), verdict, estimate)
