"""A Gaussian over some weights, with the network taken as linear in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from credibly.deep.core.approximation import Approximation, Draw, Point
from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import Batch, Inputs
from credibly.deep.core.likelihoods import Gaussian
from credibly.deep.core.predictive import Predictive, joined
from credibly.deep.methods.laplace.any_weights import AnyWeights
from credibly.deep.methods.laplace.covariances import Scaled
from credibly.deep.methods.laplace.curvature import Block
from credibly.deep.methods.laplace.evidence import Evidence
from credibly.deep.methods.laplace.last_layer import LastLayer


@stored_as("linearised")
@dataclass(frozen=True)
class Linearised(Approximation):
    """The weights' covariance is spread × σ² (H + damping)⁻¹, with σ a single noise level or 1.

    Attributes:
        layer: The name of the last layer, or `None` for the weights that `blocks` name.
        samples, seed: Of the random projections, if there are any.
        most_rows: How many rows to predict at once.
    """

    layer: str | None
    blocks: list[Block]
    damping: float
    evidence: Evidence
    samples: int
    seed: int
    most_rows: int
    spread: float = 1.0

    @property
    def is_point(self) -> bool:
        return False

    @property
    def _noise(self) -> float:
        return self.likelihood.scale if type(self.likelihood) is Gaussian else 1.0

    @property
    def log_evidence(self) -> float:
        return self.evidence.at(self.blocks, self.damping, self._noise)

    def differentiable(self) -> Approximation:
        """The network is the mean of the linearised draws, and a Jacobian has no gradient here."""
        return Point(self.network, self.likelihood)

    def settings(self) -> dict[str, Any]:
        found = {"prior_precision": self.damping / self._noise**2} | super().settings()
        found |= {} if self.spread == 1 else {"covariance_factor": self.spread}
        return found | ({"samples": self.samples} if self.samples else {})

    @cached_property
    def _weights(self) -> LastLayer | AnyWeights:
        if self.layer is not None:
            return LastLayer(self.network, self.layer)
        names = [name for block in self.blocks for name in block.names]
        return AnyWeights(self.network, names, self.samples, self.seed)

    def predictions(self, variants: Sequence[Approximation], inputs: Inputs) -> list[Predictive]:
        """From one pass, of this at other dampings and of its plain network."""
        dampings = sorted({v.damping for v in variants if isinstance(v, Linearised)})
        found = []
        for part in Batch(inputs, None).split(self.most_rows):
            outputs, covariances = self._weights.covariances(part.inputs, self.blocks, dampings)
            by_damping = dict(zip(dampings, covariances, strict=True))
            found.append(
                [
                    v.likelihood.predictive(outputs, Scaled(by_damping[v.damping], v.spread))
                    if isinstance(v, Linearised)
                    else v.likelihood.predictive(outputs)
                    for v in variants
                ]
            )
        return [joined(parts) for parts in zip(*found, strict=True)]

    def draws(self) -> Iterator[Draw]:
        yield lambda inputs: self.predictions([self], inputs)[0]
