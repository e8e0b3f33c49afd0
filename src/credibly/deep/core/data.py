"""The user's rows, as batches that can be gone through again and again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as loading

from credibly.deep.core.batches import Batch, Reader
from credibly.deep.core.samplers import divided_size, rows_once, rows_reached
from credibly.errors import InputError

_LANDMARKS = 64


@dataclass
class Data:
    """Batches as their source gives them. The subclasses can also choose the rows.

    Attributes:
        batch_size: The user's own choice, where their loader shows one.
    """

    source: Any
    read: Reader
    batch_size: int | None = None

    @property
    def name(self) -> str:
        return self.read.name

    def batches(self, size: int, shuffle: bool = False) -> Iterator[Batch]:
        """Every row once, in batches of about `size` where the source allows."""
        is_empty, items = True, self.source
        if shuffle and isinstance(items, list):
            items = [items[place] for place in torch.randperm(len(items))]
        for item in items:
            batch, is_empty = self.read(item), False
            if shuffle and batch.rows > size:
                yield from map(batch.take, grouped(torch.randperm(batch.rows), size))
            else:
                yield batch
        if is_empty:
            raise InputError(
                f"{self.name} is empty, or can be read only once. Give data that start again at "
                "each pass, such as a DataLoader or a list of batches."
            )

    def endless(self, size: int) -> Iterator[Batch]:
        """One shuffled pass after another."""
        while True:
            yield from self.batches(size, shuffle=True)

    @cached_property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches(1))

    def size_for(self, wanted: int | None, usual: int) -> int:
        """The size of shuffled batches. A source's own can be split, and never joined."""
        if (
            type(self) is Data
            and wanted
            and wanted > (own := self.batch_size or self.first(wanted).rows)
        ):
            raise InputError(
                f"{self.name} comes in batches of {own}, which cannot be joined into batches of "
                f"{wanted}. Make its own larger, or give accumulate."
            )
        return wanted or self.batch_size or usual

    def count_batches(self, size: int) -> int:
        """In one shuffled pass."""
        if type(self) is Data:
            return sum(_count(batch.rows, size) for batch in self.batches(size))
        return _count(self.rows, size)

    @property
    def known_rows(self) -> int | None:
        """`rows`, unless that would take a pass."""
        return vars(self).get("rows") if type(self) is Data else self.rows

    def first(self, rows: int) -> Batch:
        return next(self.batches(rows)).take(slice(rows))

    def identity(self, batch: Batch) -> Any:
        """What of a batch is the same at each pass. A loader may alter its inputs at random."""
        return batch.targets

    def halves(self, generator: torch.Generator) -> tuple["Data", "Data"]:
        """Two random parts. A stream may shuffle at each pass, so its batches are kept."""
        first, second = [], []
        for batch in self.batches(1):
            order = torch.randperm(batch.rows, generator=generator)
            middle = (batch.rows + int(torch.randint(2, (), generator=generator))) // 2
            first += [batch.take(order[:middle])] * (middle > 0)
            second += [batch.take(order[middle:])] * (middle < batch.rows)
        return replace(self, source=first), replace(self, source=second)

    @property
    def is_stream(self) -> bool:
        """Whether its rows can be reached only by going through them."""
        return type(self) is Data and not isinstance(self.source, list)

    def landmarks(self) -> list[Tensor]:
        """Targets that are quick to read, and that differ for other rows or another order."""
        return [] if self.is_stream else [batch.targets for batch in self.batches(2**62)]

    def share(self, rank: int, ranks: int, generator: torch.Generator) -> "Data":
        """One of `ranks` random parts. Every nth row would not do, as classes may alternate."""
        count, unit = (len(self.source), "batches") if type(self) is Data else (self.rows, "rows")
        if count < ranks:
            raise InputError(
                f"{self.name} has too few {unit} ({count}) to divide among {ranks} ranks. Use "
                'fewer ranks, or distributed="off".'
            )
        places = torch.randperm(count, generator=generator)[rank::ranks].sort().values
        return replace(self._at(places), read=Reader(f"rank {rank}'s share of {self.name}"))

    def _at(self, places: Tensor) -> "Data":
        return replace(self, source=[self.source[place] for place in places])


class _Rows(Data):
    """Any of its rows can be chosen."""

    def halves(self, generator: torch.Generator) -> tuple[Data, Data]:
        first, second = torch.randperm(self.rows, generator=generator).tensor_split(2)
        return self._at(first), self._at(second)


@dataclass
class _Tensors(_Rows):
    source: Batch

    def batches(self, size: int, shuffle: bool = False) -> Iterator[Batch]:
        if shuffle:
            return map(self.source.take, grouped(torch.randperm(self.rows), size))
        return (self.source.take(slice(at, at + size)) for at in range(0, self.rows, size))

    @cached_property
    def rows(self) -> int:
        return self.source.rows

    def identity(self, batch: Batch) -> Any:
        return batch

    def _at(self, places: Tensor) -> Data:
        return replace(self, source=self.source.take(places))


@dataclass
class _Indexed(_Rows):
    """A loader's rows and workers, in an order of our own and with no last batch dropped."""

    source: "loading.DataLoader[Any]"
    indices: Any = None

    def batches(self, size: int, shuffle: bool = False) -> Iterator[Batch]:
        if shuffle:
            groups = grouped(self.indices[torch.randperm(self.rows)], size)
        else:  # a loader's batches are known to fit in memory
            groups = self.indices.split(self.batch_size or size)
        return self._loaded(groups, self.source.num_workers)

    def first(self, rows: int) -> Batch:
        return next(self._loaded([self.indices[:rows]], workers=0))

    def _loaded(self, groups: Sequence[Tensor], workers: int) -> Iterator[Batch]:
        loader = loading.DataLoader(
            self.source.dataset,
            batch_sampler=[group.tolist() for group in groups],
            num_workers=workers,
            collate_fn=self.source.collate_fn,
            pin_memory=self.source.pin_memory,
            worker_init_fn=self.source.worker_init_fn,
            prefetch_factor=self.source.prefetch_factor if workers else None,
            timeout=self.source.timeout if workers else 0,
            multiprocessing_context=self.source.multiprocessing_context if workers else None,
        )
        return (self.read(item) for item in loader)

    @cached_property
    def rows(self) -> int:
        return len(self.indices)

    def landmarks(self) -> list[Tensor]:
        spaced = self.indices[:: -(-self.rows // _LANDMARKS)]
        batches = self._loaded(spaced.split(self.batch_size or _LANDMARKS), workers=0)
        return [self.indices, *(batch.targets for batch in batches)]

    def _at(self, places: Tensor) -> Data:
        return replace(self, indices=self.indices[places])


def _count(rows: int, size: int) -> int:
    return max(min(-(-rows // size), rows // min(size, 2)), 1)


def grouped(order: Tensor, size: int) -> Sequence[Tensor]:
    """Batches of nearly one size: a last one of a row or two would upset batch normalisation."""
    return order.tensor_split(_count(len(order), size))


def _of_loader(
    loader: "loading.DataLoader[Any]", read: Reader, size: int | None, as_sampled: bool
) -> Data:
    if (indices := rows_once(loader)) is None and not as_sampled:
        indices, size = rows_reached(loader)
    return Data(loader, read, size) if indices is None else _of_rows(loader, read, size, indices)


def _of_rows(
    loader: "loading.DataLoader[Any]", read: Reader, size: int | None, indices: Tensor
) -> Data:
    dataset = loader.dataset
    if type(dataset) is loading.TensorDataset and loader.collate_fn is loading.default_collate:
        whole = read(dataset.tensors)  # far quicker than row by row
        is_whole = torch.equal(indices, torch.arange(whole.rows))
        return _Tensors(whole if is_whole else whole.take(indices), read, size)
    return _Indexed(loader, read, size, indices)


def _is_one_batch(source: Any) -> bool:
    if isinstance(source, list) and not (
        len(source) == 2 and all(isinstance(part, Tensor | np.ndarray) for part in source)
    ):
        return False
    return isinstance(source, Tensor | np.ndarray | Mapping | tuple | list)


def is_divided(source: Any, ranks: int) -> bool:
    """Whether it is a loader that stands for its whole data set, shared among `ranks`."""
    return isinstance(source, loading.DataLoader) and divided_size(source, ranks) is not None


def as_data(
    source: Any, name: str, arity: int | None = None, as_sampled: bool = False, ranks: int = 1
) -> Data:
    """Any form of data. Given the module's number of inputs, any targets are left out.

    Only `as_sampled` does a loader's sampler repeat or reorder rows, as it may in training.
    """
    read = Reader(name, arity)
    if isinstance(source, Iterator) and arity is None:
        raise InputError(
            f"{name} is an iterator, which can be read only once, and several passes are needed. "
            "Give the DataLoader itself, a Dataset, or list(...) of the batches."
        )
    if isinstance(source, Iterator):
        source = list(source)
    if _is_one_batch(source):
        data: Data = _Tensors(read(source), read)
    elif is_divided(source, ranks):  # the sampler itself would pad the rows, or drop some
        everything = torch.arange(len(source.dataset))
        data = _of_rows(source, read, divided_size(source, ranks), everything)
    elif isinstance(source, loading.DataLoader):
        data = _of_loader(source, read, source.batch_size, as_sampled)
    elif isinstance(source, loading.IterableDataset):
        data = Data(loading.DataLoader(source, 64), read)
    elif isinstance(source, loading.Dataset):
        data = _of_loader(loading.DataLoader(source), read, None, as_sampled)
    elif isinstance(source, list) and source:
        data = Data(source, read, max(read(item).rows for item in source))
    elif isinstance(source, Iterable) and not isinstance(source, str):
        data = Data(source, read)
    else:
        raise InputError(
            f"{name} must be a DataLoader, a Dataset or an (x, y) pair of tensors, not "
            f"{type(source).__name__}."
        )
    if data.known_rows == 0:
        raise InputError(f"{name} has no rows.")
    return data
