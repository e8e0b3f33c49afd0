"""The method: choose the weights, sum their curvature, and set the prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from credibly.common.options import check_choice, check_positive
from credibly.deep.core.likelihoods import Gaussian
from credibly.deep.core.network import Network
from credibly.deep.core.problem import Problem, check_finite, check_observed
from credibly.deep.methods.laplace import last_layer
from credibly.deep.methods.laplace.any_weights import EXACT_JACOBIAN, AnyWeights, probes_at_once
from credibly.deep.methods.laplace.curvature import MOST_FULL, Structure
from credibly.deep.methods.laplace.evidence import Evidence
from credibly.deep.methods.laplace.last_layer import LastLayer
from credibly.deep.methods.laplace.linearised import Linearised
from credibly.deep.methods.method import PostHoc, Sampling, Solution
from credibly.deep.training.run import Run
from credibly.deep.trust.tuning import Candidate
from credibly.errors import InputError, unknown

# Factors on the evidence's prior and on the covariance, in order of preference. For classes, a
# stronger prior would remove just the directions that unknown inputs excite, so all shrink alike.
_CLASS_STEPS = ((1, 1), (0.1, 1), (1, 0.3), (0.01, 1), (1, 0.1), (1, 0.03))
_REGRESSION_STEPS = ((1, 1), (0.1, 1), (10, 1), (0.01, 1), (100, 1), (1000, 1))
_ROOM = 2**24  # numbers in the roots of a batch's covariances


@dataclass(frozen=True, kw_only=True)
class Laplace(Sampling, PostHoc):
    name = "laplace"

    weights: str | Sequence[str] = "last_layer"
    structure: Structure = "kron"
    noise: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("structure", self.structure, ("diag", "kron", "full"))
        for name in ("prior_precision", "noise"):
            if (value := getattr(self, name)) is not None:
                check_positive(name, value)

    def _solve(self, problem: Problem, run: Run) -> Solution:
        fitted = self.linearised(problem, run)
        candidates = self.candidates(fitted)
        return Solution(
            candidates, partial(fitted.predictions, [c.approximation for c in candidates])
        )

    def candidates(self, fitted: Linearised) -> list[Candidate]:
        """What validation rows may choose from."""
        is_free = self.prior_precision is None
        # A single noise level sets the weights' spread too, so it moves only with the prior.
        is_scaled = type(fitted.likelihood) is not Gaussian or (is_free and self.noise is None)
        steps = _REGRESSION_STEPS if isinstance(fitted.likelihood, Gaussian) else _CLASS_STEPS
        return [
            Candidate("laplace", replace(fitted, damping=fitted.damping * a, spread=b), is_scaled)
            for a, b in (steps if is_free else steps[:1])
        ]

    def _chosen(self, problem: Problem) -> tuple[str | None, list[str]]:
        """The last layer's name, or else those of the weights."""
        if self.weights == "last_layer":
            if (layer := last_layer.find(problem)) is not None:
                return layer, []
            names = last_layer.final_weights(problem)
        elif self.weights == "all":
            names = problem.network.trainable
        else:
            names = _named(problem.network, self.weights)
        if not names:
            raise InputError('The module has no weights that reach its outputs. Use "temperature".')
        return None, names

    def linearised(self, problem: Problem, run: Run) -> Linearised:
        network, likelihood = problem.network, problem.likelihood
        if self.noise is not None and type(likelihood) is not Gaussian:
            raise InputError(f'noise is for the "gaussian" likelihood, not "{likelihood.name}".')
        layer, names = problem.ranks.from_first(partial(self._chosen, problem))
        weights = AnyWeights(network, names, 0, 0) if layer is None else LastLayer(network, layer)
        size, width = sum(w.numel() for w in weights.weights), problem.outputs[0].numel()
        if self.structure == "full" and size > MOST_FULL:
            raise InputError(
                f'structure="full" takes up to {MOST_FULL:,} weights, and these are {size:,}. Use '
                '"kron", or fewer weights.'
            )
        evidence = self._summed(problem, weights, run)
        blocks = [sums.block() for sums in weights.sums]
        noise = self.noise
        if noise is not None and isinstance(likelihood, Gaussian):
            noise /= float(likelihood.unit.log().mean().exp())
        damping, noise = evidence.best(blocks, self.prior_precision, noise)

        samples, most_rows = 0, _ROOM // (width * (size if self.structure == "full" else 1))
        if layer is None and (self.structure == "full" or width * size <= EXACT_JACOBIAN):
            most_rows = probes_at_once(network) // width
        elif layer is None:
            samples = self.draws(network)
            most_rows = _ROOM // (width * samples)
        settings: Any = layer, blocks, damping, evidence, samples, run.seed, max(most_rows, 1)
        return Linearised(network, replace(likelihood, scale=noise), *settings)

    def _summed(self, problem: Problem, weights: LastLayer | AnyWeights, run: Run) -> Evidence:
        likelihood, loss, observations, done = problem.likelihood, 0.0, 0, 0
        most = weights.start(self.structure, problem, run.seed)
        with problem.ranks.failing_together():
            for batch in (part for whole in problem.batches() for part in whole.split(most)):
                run.progress("Curvature", done, problem.data.known_rows)
                check_finite(outputs := weights.outputs(batch.inputs), problem.data.name, done)
                targets = problem.targets_for(outputs, batch)
                weights.add(likelihood.hessian(outputs, targets))
                loss += float(likelihood.losses(outputs, targets).sum())
                observations, done = observations + problem.observations(targets), done + batch.rows
        for sums in weights.sums:
            problem.ranks.add_up(sums.tensors)
        loss, observations = problem.ranks.totals(loss, observations)
        check_observed(observations, "data")
        return Evidence(
            loss,
            likelihood.log_constant(observations) if isinstance(likelihood, Gaussian) else 0.0,
            observations * (type(likelihood) is Gaussian),
            sum(float(w.to(problem.network.precise).square().sum()) for w in weights.weights),
        )


def _named(network: Network, wanted: Any) -> list[str]:
    """The weights with these names, or within the layers that have them."""
    if not isinstance(wanted, list | tuple | set) or not wanted:
        raise InputError(
            f'weights must be "last_layer", "all" or a list of parameter names, not {wanted!r}.'
        )
    first = {weight: name for name, weight in network.module.named_parameters()}
    tied = {name: first[w] for name, w in network.module.named_parameters(remove_duplicate=False)}
    chosen: set[str] = set()
    for name in wanted:
        if not (found := {tied[n] for n in tied if n == name or n.startswith(f"{name}.")}):
            raise unknown("parameter", name, tied)
        chosen |= found
    return [name for name in first.values() if name in chosen]
