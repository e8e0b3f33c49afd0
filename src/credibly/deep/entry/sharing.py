"""Divide the rows among the ranks, once it is plain that all have made the same call."""

import warnings
from dataclasses import replace
from itertools import chain
from typing import Any

from credibly.deep.core import roll_call
from credibly.deep.core.archive import checksum
from credibly.deep.core.batches import tensors
from credibly.deep.core.data import Data
from credibly.deep.core.problem import Problem
from credibly.deep.core.randomness import generator
from credibly.deep.core.ranks import Ranks, has_others
from credibly.errors import CrediblyWarning, InputError, listed

MODES = ("auto", "whole", "shards", "off")

_COMPARED_ROWS = 64


class Apart(InputError):
    """Raised on all ranks, whose calls are not those of one fit."""


def warn_alone(cause: str, stacklevel: int) -> None:
    """For `"auto"`, as a program may mean each rank to fit for itself."""
    warnings.warn(
        f'This process fits alone, which distributed="off" does without this warning. {cause}',
        CrediblyWarning,
        stacklevel=stacklevel,
    )


def is_shared(mode: str) -> bool:
    if mode == "off" or not has_others():
        return False
    if mode == "auto" and not roll_call.all_have_come():
        warn_alone(
            f"Not every rank called deep.fit within {roll_call.PATIENCE:g} s. To wait for them, "
            'give distributed="whole".',
            stacklevel=4,
        )
        return False
    return True


def check_same_call(ranks: Ranks, problems: list[Problem], arguments: dict[str, Any]) -> None:
    shapes = [
        [(name, w.shape, w.dtype) for name, w in p.network.state.items()] + p.network.trainable
        for p in problems
    ]
    calls = ranks.gathered({name: repr(v) for name, v in (arguments | {"module": shapes}).items()})
    for rank, call in enumerate(calls):
        if differing := [name for name in call if call[name] != calls[0][name]]:
            raise Apart(
                f"Ranks 0 and {rank} differ in their {listed(differing)}. To share one fit, make "
                "the same call on each."
            )


def _check_same_rows(ranks: Ranks, data: Data, advice: str = "") -> None:
    with ranks.failing_together():
        first, second = (_checksum(data.landmarks()) for _ in range(2))
    # Targets that a data set alters at random show nothing.
    found = ranks.gathered((data.known_rows, first if first == second else None))
    if any(len(set(column) - {None}) > 1 for column in zip(*found, strict=True)):
        raise Apart(
            f"The ranks have different rows as {data.name}, or another order. Give each the whole "
            f"of it, and seed any random split. {advice}".strip()
        )


def _checksum(tree: Any) -> int:
    return checksum({str(place): values for place, values in enumerate(tensors(tree))})


def _share_of(ranks: Ranks, data: Data, seed: int) -> Data:
    """This rank's part of rows that every rank has."""
    if data.is_stream:
        raise Apart(
            "data is a stream, or has a sampler of its own, and cannot be divided among the ranks. "
            'Give each rank its own rows, with distributed="shards".'
        )
    _check_same_rows(ranks, data, 'If each rank has its own rows, give distributed="shards".')
    with ranks.failing_together():
        return data.share(ranks.rank, ranks.count, generator(seed, "shares"))


def _check_own_rows(ranks: Ranks, data: Data) -> None:
    with ranks.failing_together():
        start = _checksum(data.first(_COMPARED_ROWS))
    starts = ranks.gathered((data.known_rows, start))
    if len(set(starts)) < ranks.count:
        raise InputError(
            'With distributed="shards" each rank gives its own rows, and two have the same, which '
            "would count twice. Leave distributed out, and the library divides the rows."
        )


def spread(
    ranks: Ranks, problems: list[Problem], validation: Data | None, is_own: bool, seed: int
) -> list[Problem]:
    """With this rank's rows, and the first rank's weights. `is_own` says that the rows are so."""
    data = problems[0].data
    if is_own:
        _check_own_rows(ranks, data)
    else:
        data = _share_of(ranks, data, seed)
    if validation is not None:
        _check_same_rows(ranks, validation)
    for module in (problem.network.module for problem in problems):
        ranks.copy_first(chain(module.parameters(), module.buffers()))
    return [
        replace(p, data=data, ranks=ranks, outputs=p.network(p.sample.inputs)) for p in problems
    ]
