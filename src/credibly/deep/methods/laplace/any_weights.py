"""Curvature and covariance of any weights, by automatic differentiation.

A small problem gets the exact Jacobian. A large one gets random projections of it, whose cost does
not grow with the number of classes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from credibly.deep.core.batches import Inputs
from credibly.deep.core.intercept import Intercept
from credibly.deep.core.likelihoods import Covariance, Hessian
from credibly.deep.core.network import Network, Weights
from credibly.deep.core.problem import Problem
from credibly.deep.core.randomness import generator
from credibly.deep.methods.laplace.covariances import Rooted
from credibly.deep.methods.laplace.curvature import Block, Structure, Sums, side_by_side
from credibly.errors import InputError

EXACT_JACOBIAN = 2**17
"""The most entries that one row's Jacobian has, where it is computed."""

_EXACT_ENTRIES, _EXACT_OUTPUTS = 2**29, 2**18  # the same over all rows, and the outputs in them
_PROBES, _MOST_REPEATS = {"diag": 1024, "kron": 128}, 4
_AT_ONCE, _WEIGHTS_AT_ONCE = 64, 2**22
_CACHED_TANGENTS = 2**26
_DIFFERENCE = 0.02  # of a posterior sd


def probes_at_once(network: Network) -> int:
    return min(max(_WEIGHTS_AT_ONCE // network.size, 1), _AT_ONCE)


class AnyWeights:
    """The named weights, with the network made linear in them.

    Attributes:
        samples: The number of random projections in a covariance; 0 for the exact one.
    """

    def __init__(self, network: Network, names: list[str], samples: int, seed: int) -> None:
        self._network, self._names, self._samples, self._seed = network, names, samples, seed
        self._leaves = {name: network.state[name].detach().requires_grad_() for name in names}
        self._size = sum(weight.numel() for weight in self.weights)
        self._tangents: dict[tuple[float, int], Weights] = {}

    @property
    def weights(self) -> list[Tensor]:
        return [self._network.state[name] for name in self._names]

    @contextmanager
    def _differentiable(self) -> Iterator[None]:
        """Without the fused kernels, which lack some derivatives."""
        with ExitStack() as stack:
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if any(isinstance(layer, nn.RNNBase) for layer in self._network.module.modules()):
                stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            stack.enter_context(Intercept({}))
            yield

    def _groups(self) -> list[tuple[list[str], int]]:
        """Each weight matrix with its bias beside it, and its height."""
        state = self._network.state
        groups: dict[str, list[str]] = {}
        for name in self._names:
            owner = name.replace("bias", "weight")
            is_beside = owner in self._leaves and state[owner].shape[:1] == state[name].shape[:1]
            groups.setdefault(owner if is_beside else name, []).append(name)
        return [
            (names, len(state[owner]) if state[owner].ndim else 1)
            for owner, names in groups.items()
        ]

    def start(self, structure: Structure, problem: Problem, seed: int) -> int:
        """Begin summing the curvature, and say how many rows to add at once."""
        groups = [(self._names, 1)] if structure == "full" else self._groups()
        self.sums = [
            Sums(
                names,
                (h, sum(self._leaves[n].numel() for n in names) // h),
                structure,
                self._network,
            )
            for names, h in groups
        ]
        with problem.ranks.failing_together():
            own_rows = problem.data.rows
        (rows,), width = problem.ranks.totals(own_rows), problem.outputs[0].numel()
        is_small = rows * width <= min(_EXACT_OUTPUTS, _EXACT_ENTRIES / self._size)
        if structure == "full" or (is_small and width * self._size <= EXACT_JACOBIAN):
            self._repeats = 0
            return max(probes_at_once(self._network) // width, 1)
        # The rows' random signs cancel, so one backward pass serves a whole batch without bias.
        self._repeats = min(-(-_PROBES[structure] // rows), _MOST_REPEATS)
        self._signs = generator(seed, "probes", *problem.ranks.own)
        return min(-(-rows // _PROBES[structure]), problem.batch_size)

    def outputs(self, inputs: Inputs) -> Tensor:
        with torch.enable_grad(), self._differentiable():
            self._outputs = self._network(inputs, self._leaves)
        return self._outputs.detach()

    def _pulled_back(self, vectors: Tensor) -> Weights:
        """Jᵀ v for a stack of vectors, at the last `outputs`."""
        is_stack, leaves = len(vectors) > 1, [*self._leaves.values()]
        found: Sequence[Tensor | None] = [None] * len(leaves)
        if self._outputs.requires_grad:
            found = torch.autograd.grad(
                self._outputs,
                leaves,
                vectors if is_stack else vectors[0],
                retain_graph=True,
                allow_unused=True,
                is_grads_batched=is_stack,
            )
        return {
            name: vectors.new_zeros(len(vectors), *leaf.shape)
            if gradient is None
            else gradient.reshape(len(vectors), *leaf.shape).to(vectors)
            for name, leaf, gradient in zip(self._names, leaves, found, strict=True)
        }

    def _unit_vectors(self) -> Iterator[Tensor]:
        outputs = self._outputs
        places = torch.arange(outputs.numel(), device=outputs.device)
        for chosen in places.split(probes_at_once(self._network)):
            yield (chosen[:, None] == places).to(outputs.dtype).view(-1, *outputs.shape)

    def _random_vectors(self) -> Iterator[Tensor]:
        for _ in range(self._repeats):
            signs = torch.randint(2, (1, *self._outputs.shape), generator=self._signs) * 2 - 1
            yield signs.to(self._outputs) / self._repeats**0.5

    def add(self, hessian: Hessian) -> None:
        """Add the rows of the last `outputs`."""
        for vectors in self._random_vectors() if self._repeats else self._unit_vectors():
            gradients = self._pulled_back(hessian.root_times(vectors))
            for sums in self.sums:
                sums.add(side_by_side(gradients, sums.names, sums.shape[0]))
        del self._outputs

    def covariances(
        self, inputs: Inputs, blocks: list[Block], dampings: Sequence[float]
    ) -> tuple[Tensor, Iterator[Covariance]]:
        """The outputs, and J (H + damping)⁻¹ Jᵀ for each damping."""
        if self._samples:
            with self._differentiable():
                outputs = self._network(inputs)
            return outputs, (self._projected(inputs, blocks, damping) for damping in dampings)
        outputs, rows = self.outputs(inputs), []
        for gradients in map(self._pulled_back, self._unit_vectors()):
            parts = (
                b.rotated(side_by_side(gradients, b.names, len(b.eigenvalues))) for b in blocks
            )
            rows.append(torch.cat([part.flatten(1) for part in parts], 1))
        del self._outputs
        jacobian = torch.cat(rows).view(*outputs.shape, -1)
        eigenvalues = torch.cat([block.eigenvalues.flatten() for block in blocks])
        return outputs, (Rooted(jacobian * (eigenvalues + damping).rsqrt()) for damping in dampings)

    def _tangent(self, blocks: list[Block], damping: float, index: int) -> Weights:
        """A draw of the weights, less their mean."""
        if (damping, index) in self._tangents:
            return self._tangents[damping, index]
        stream, tangent = generator(self._seed, "tangent", index), {}
        for block in blocks:
            noise = torch.randn(block.eigenvalues.shape, generator=stream).to(block.eigenvalues)
            matrix = block.unrotated(noise * (block.eigenvalues + damping).rsqrt())
            widths = [self._leaves[name].numel() // len(matrix) for name in block.names]
            for name, piece in zip(block.names, matrix.split(widths, 1), strict=True):
                tangent[name] = piece.reshape(self._leaves[name].shape).to(self._leaves[name].dtype)
        if len(self._tangents) * self._size < _CACHED_TANGENTS:
            self._tangents[damping, index] = tangent
        return tangent

    def _projected(self, inputs: Inputs, blocks: list[Block], damping: float) -> Covariance:
        weights, changes = {name: leaf.detach() for name, leaf in self._leaves.items()}, []

        def outputs(weights: Weights) -> Tensor:
            with self._differentiable():
                return self._network(inputs, weights)

        for index in range(self._samples):
            tangent = self._tangent(blocks, damping, index)
            changes.append(_derivative(outputs, weights, {name: tangent[name] for name in weights}))
        return Rooted(torch.stack(changes, -1) / self._samples**0.5)


def _derivative(outputs: Callable[[Weights], Tensor], weights: Weights, tangent: Weights) -> Tensor:
    try:
        return torch.func.jvp(outputs, (weights,), (tangent,))[1]
    except NotImplementedError as error:  # a few layers, such as EmbeddingBag, have no forward mode
        if any(weight.element_size() < 4 for weight in weights.values()):
            raise InputError(f"{error} Give the module in float32, or other weights.") from error
        above, below = (
            outputs({name: weight + step * tangent[name] for name, weight in weights.items()})
            for step in (_DIFFERENCE, -_DIFFERENCE)
        )
        return (above - below) / (2 * _DIFFERENCE)
