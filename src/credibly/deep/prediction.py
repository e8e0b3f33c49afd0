"""What `Posterior.predict` returns."""

from typing import Any

import torch
from torch import Tensor

from credibly.common.options import check_flag, check_fraction
from credibly.deep.core.likelihoods import Bernoulli, Categorical, Likelihood
from credibly.deep.core.predictive import Classes, Predictive
from credibly.deep.trust import conformal
from credibly.deep.trust.scores import Scores
from credibly.errors import InputError


class Prediction:
    """The predictive distribution of each row, as tensors on the module's device.

    For classes the uncertainties are entropies in nats, and for a regression they are variances.
    """

    def __init__(
        self, predictive: Predictive, likelihood: Likelihood, keys: Tensor, held: Scores | None
    ) -> None:
        self._predictive, self._likelihood = predictive, likelihood
        self._keys, self._held = keys, held

    def _shaped(self, values: Tensor, axis: int = -1) -> Tensor:
        """In the shape of the targets that were fitted."""
        return values.squeeze(axis) if self._likelihood.is_flat else values

    @property
    def mean(self) -> Tensor:
        """Each class's probability, that of a 1 under `"bernoulli"`, or the expected target."""
        mean = self._predictive.mean
        if isinstance(self._likelihood, Categorical):
            return mean
        return self._shaped(mean[..., 1] if isinstance(self._likelihood, Bernoulli) else mean)

    @property
    def aleatoric(self) -> Tensor:
        """The noise in the data: the expected entropy, or the expected variance."""
        return self._shaped(self._predictive.aleatoric)

    @property
    def epistemic(self) -> Tensor:
        """The ignorance of the model: the mutual information, or the variance of the mean."""
        return self._shaped(self._predictive.epistemic)

    @property
    def total(self) -> Tensor:
        """The sum of the two: the entropy, or the variance."""
        return self._shaped(self._predictive.total)

    def log_prob(self, y: Any) -> Tensor:
        """The log probability of each row's target, summed over the row's labels or numbers."""
        predictive, likelihood = self._predictive, self._likelihood
        total = predictive.total
        targets = likelihood.paired(torch.as_tensor(y), total.shape, "y")
        targets = likelihood.checked(targets, predictive.mean.shape[-1], "y", 0).to(total.device)
        return predictive.log_prob(targets).reshape(len(total), -1).sum(1)

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The lower and upper ends of intervals that hold a share `level` of targets.

        They are conformal if the fit had `validation`, and else the model's own central intervals.
        """
        check_fraction("level", level)
        if isinstance(predictive := self._predictive, Classes):
            raise InputError("interval is for a regression. For classes, use sets.")
        if self._held is None:
            low, high = (predictive.quantile(0.5 + side * level / 2) for side in (-1, 1))
        else:
            sd = predictive.total.sqrt()
            reach = self._held.thresholds(level, sd.shape[-1]).to(sd) * sd
            low, high = predictive.mean - reach, predictive.mean + reach
        return self._shaped(low), self._shaped(high)

    def sets(self, level: float = 0.95, *, allow_empty: bool = True) -> Tensor:
        """Booleans, rows × classes, for sets that hold the label in a share `level` of rows.

        They are conformal if the fit had `validation`, and else the fewest classes whose
        probability reaches `level`.

        Args:
            level: The coverage.
            allow_empty: A conformal set must sometimes be empty, or sure rows would be covered too
                often. Without this it has at least the likeliest class, and covers more.
        """
        check_fraction("level", level)
        check_flag("allow_empty", allow_empty)
        if not isinstance(predictive := self._predictive, Classes):
            raise InputError("sets is for classes. For a regression, use interval.")
        if self._held is None:
            return self._shaped(conformal.credible_sets(predictive, level), -2)
        limit = conformal.threshold(self._held.conformity, level)
        sets = conformal.class_scores(predictive, self._keys) <= limit
        if not allow_empty:
            sets.scatter_(-1, predictive.log_mean.argmax(-1, keepdim=True), True)
        return self._shaped(sets, -2)

    def __repr__(self) -> str:
        return f"<{self._likelihood.name} prediction with a mean of shape {tuple(self.mean.shape)}>"
