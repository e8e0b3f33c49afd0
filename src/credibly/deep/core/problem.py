"""A network, a likelihood and data that have been checked against each other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from credibly.deep.core.batches import IGNORED, Batch, Inputs, row_weights, tensors
from credibly.deep.core.data import Data
from credibly.deep.core.intercept import Intercept
from credibly.deep.core.likelihoods import (
    Bernoulli,
    Categorical,
    Gaussian,
    Heteroscedastic,
    Likelihood,
)
from credibly.deep.core.network import Network
from credibly.deep.core.ranks import ALONE, Ranks
from credibly.errors import InputError, listed

_SAMPLE_ROWS = 3
_SQUASHES = (
    *(torch.softmax, Tensor.softmax, functional.softmax),
    *(torch.sigmoid, Tensor.sigmoid, torch.special.expit),
)


class Census(NamedTuple):
    """What one pass over the targets finds. The moments are by column, and only of a regression.

    Attributes:
        rows_by_rank: The other figures are of all ranks' rows together.
    """

    rows_by_rank: list[int]
    observations: int
    mean: Tensor
    sd: Tensor

    @property
    def rows(self) -> int:
        return sum(self.rows_by_rank)


def checked_batches(
    data: Data, size: int, likelihood: Likelihood, classes: int, device: torch.device
) -> Iterator[Batch]:
    """The batches in order, with any targets in range and on `device`."""
    start = 0
    for inputs, targets in data.batches(size):
        if targets is not None:
            targets = likelihood.checked(targets, classes, data.name, start).to(device)
            if isinstance(likelihood, Gaussian) and not row_weights(inputs, targets).all():
                raise InputError(
                    f"The targets of {data.name} run over the padding of its attention_mask, and a "
                    "regression would count that as data. Batch rows of equal length, unpadded."
                )
        yield (batch := Batch(inputs, targets))
        start += batch.rows


def check_observed(observations: int, name: str) -> None:
    if not observations:
        raise InputError(f"Every label of {name} is {IGNORED}, which means none. Give some labels.")


def check_finite(outputs: Tensor, name: str, start: int) -> None:
    if not outputs.detach().sum().isfinite() and not (finite := outputs.isfinite()).all():
        row = start + int((~finite).nonzero()[0, 0])
        raise InputError(
            f"The module's output for row {row} of {name} is not finite. Look for a NaN or an "
            "infinity in that row's inputs or in the weights, or an overflow in half precision."
        )


@dataclass(frozen=True)
class Problem:
    """Its passes over the data check every target.

    Attributes:
        data: This rank's rows.
        sample: The first few rows that were given.
        outputs: The network's outputs for them.
    """

    network: Network
    likelihood: Likelihood
    data: Data
    sample: Batch
    outputs: Tensor
    ranks: Ranks = ALONE

    @classmethod
    def of(cls, module: Any, kind: type[Likelihood] | None, data: Data) -> Self:
        """With no `kind`, the module is a classifier, of one logit or of one for each class."""
        network = Network(module, paired=kind is Heteroscedastic)
        sample = data.first(_SAMPLE_ROWS)
        outputs = _first_outputs(network, sample.inputs, kind)
        kind = kind or _classifier(outputs)
        if len(outputs) != sample.rows:
            raise InputError(
                f"The module's outputs have shape {tuple(outputs.shape)} for {sample.rows} rows. "
                "Their first axis must be the row; a recurrent layer needs batch_first=True."
            )
        _check_width(kind, outputs.shape[-1])
        shape = kind().shape_for(outputs)
        kind().paired(sample.targets, shape, data.name)
        return cls(network, kind(is_flat=sample.targets.ndim < len(shape)), data, sample, outputs)

    def check(self, other: Data) -> None:
        """Refuse now what its first rows show to be wrong, and not once the work is done."""
        inputs, targets = other.first(_SAMPLE_ROWS)
        self.likelihood.paired(targets, self.likelihood.shape_for(self.network(inputs)), other.name)

    @property
    def batch_size(self) -> int:
        """For passes that need no gradient."""
        return self.network.batch_size(self.sample.inputs)

    def batches(self, data: Data | None = None) -> Iterator[Batch]:
        classes, device = self.outputs.shape[-1], self.network.device
        return checked_batches(data or self.data, self.batch_size, self.likelihood, classes, device)

    def targets_for(self, outputs: Tensor, batch: Batch) -> Tensor:
        return self.likelihood.paired(batch.targets, self.likelihood.shape_for(outputs), "data")

    def observations(self, targets: Tensor) -> int:
        if isinstance(self.likelihood, Gaussian):
            return targets.numel()
        return int((targets != IGNORED).sum())

    @cached_property
    def census(self) -> Census:
        """It also checks every target."""
        rows, observations, moments = 0, 0, []
        with self.ranks.failing_together():
            for batch in self.batches():
                rows += batch.rows
                observations += self.observations(batch.targets)
                if isinstance(self.likelihood, Gaussian):
                    moments.append(_moments(batch.targets, self.likelihood.is_flat).cpu())
        by_rank, counts, parts = zip(
            *self.ranks.gathered((rows, observations, moments)), strict=True
        )
        check_observed(sum(counts), "data")
        moments = [one.to(self.network.device) for part in parts for one in part]
        return Census([*by_rank], sum(counts), *_pooled(moments))

    @property
    def own_rows(self) -> int:
        return self.census.rows_by_rank[self.ranks.rank]

    def standardised(self) -> Self:
        """With the targets of a regression at mean 0 and sd 1, which fresh weights suit."""
        if not isinstance(self.likelihood, Gaussian):
            return self
        unit = torch.where(self.census.sd > 0, self.census.sd, 1)
        return replace(self, likelihood=replace(self.likelihood, shift=self.census.mean, unit=unit))

    def with_noise(self) -> Self:
        """With a single noise level at its maximum likelihood for the network as it stands."""
        if type(self.likelihood) is not Gaussian:
            self.census  # noqa: B018 - a wrong label is refused whether or not it is used
            return self
        half_squares, observations, start = 0.0, 0, 0
        with self.ranks.failing_together():
            for batch in self.batches():
                check_finite(outputs := self.network(batch.inputs), self.data.name, start)
                losses = self.likelihood.losses(outputs.double(), self.targets_for(outputs, batch))
                half_squares += float(losses.sum())
                observations, start = observations + losses.numel(), start + batch.rows
        half_squares, observations = self.ranks.totals(half_squares, observations)
        noise = max((2 * half_squares / observations) ** 0.5, torch.finfo(self.network.precise).eps)
        return replace(self, likelihood=replace(self.likelihood, scale=noise))


def _moments(targets: Tensor, is_flat: bool) -> Tensor:
    columns = targets.reshape(-1, 1 if is_flat else targets.shape[-1]).double()
    variance, mean = torch.var_mean(columns, 0, correction=0)
    return torch.stack([torch.full_like(mean, len(columns)), mean, variance])


def _pooled(moments: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and sd from each batch's (count, mean, variance), by column if they share those."""
    if not moments:
        return torch.tensor(0.0), torch.tensor(1.0)
    if len({part.shape for part in moments}) == 1:
        counts, means, variances = torch.stack(moments, 1)
    else:
        counts, means, variances = torch.cat(moments, 1)
    shares = counts / counts.sum(0)
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean) ** 2)).sum(0).sqrt()


def _classifier(outputs: Tensor) -> type[Likelihood]:
    return Bernoulli if outputs.shape[-1] == 1 else Categorical


def _first_outputs(network: Network, inputs: Inputs, kind: type[Likelihood] | None) -> Tensor:
    squashed: list[Tensor] = []

    def note(function: Any, *args: Any, **kwargs: Any) -> Tensor:
        squashed[:] = [function(*args, **kwargs)]
        return squashed[0]

    try:
        with Intercept(dict.fromkeys(_SQUASHES, note)):
            outputs = network(inputs)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
        shapes = [tuple(x.shape) for x in tensors(inputs)]
        given = (
            f"the keys {listed(inputs)}" if isinstance(inputs, dict) else f"shapes {listed(shapes)}"
        )
        raise InputError(
            f"The module failed on the first rows of data, inputs with {given}: {error}. Targets "
            "come last in a batch and never reach the module, so an encoder-decoder needs its "
            "decoder_input_ids."
        ) from error
    check_finite(outputs, "data", 0)
    is_squashed = squashed and torch.equal(squashed[0].flatten().to(outputs), outputs.flatten())
    kind = kind or _classifier(outputs)
    if is_squashed and kind in (Categorical, Bernoulli):
        raise InputError(
            f"The module returns probabilities, and the {kind.name} likelihood needs logits. Give "
            "it without its last softmax or sigmoid."
        )
    return outputs


def _check_width(kind: type[Likelihood], width: int) -> None:
    if kind is Categorical and width < 2:
        raise InputError(
            'The module has one output, and "categorical" needs one for each class. Use '
            '"bernoulli" for a single logit.'
        )
    if kind is Heteroscedastic and width % 2:
        raise InputError(
            f'The module has {width} output{"s" * (width > 1)}, and "heteroscedastic" needs a mean '
            'and a log variance for each target. Use "gaussian" for one level of noise.'
        )
