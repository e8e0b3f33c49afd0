"""The Gauss-Newton matrix H = Σ Jᵀ Λ J, by blocks of weights, each in its eigenbasis.

A block's weights form a matrix. Its part of H is kept as a diagonal, or as L ⊗ R / trace, where L
and R are the exact block's two partial traces. That is exact for a block that is a Kronecker
product, and for a block of one row, which is how the full matrix is kept. As it needs only
gradients, it holds for any layer, however its weights are shared.
"""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from credibly.deep.core.archive import stored_as
from credibly.deep.core.network import Network, Weights

Structure = Literal["diag", "kron", "full"]

MOST_FULL = 8192
_LONGEST_SIDE = 4097  # a longer side of a Kronecker block keeps its diagonal alone


@stored_as("block")
@dataclass(frozen=True)
class Block:
    """The curvature of the named weights, set side by side in the shape of `eigenvalues`.

    Attributes:
        left, right: The eigenvectors of each side, or `None` for the identity.
    """

    names: list[str]
    eigenvalues: Tensor
    left: Tensor | None
    right: Tensor | None

    def rotated(self, matrices: Tensor) -> Tensor:
        matrices = matrices if self.left is None else self.left.T @ matrices
        return matrices if self.right is None else matrices @ self.right

    def unrotated(self, matrix: Tensor) -> Tensor:
        matrix = matrix if self.left is None else self.left @ matrix
        return matrix if self.right is None else matrix @ self.right.T


def side_by_side(stacks: Weights, names: list[str], height: int) -> Tensor:
    """Stacks of the named weights, as a stack of matrices."""
    return torch.cat([stacks[name].reshape(len(stacks[name]), height, -1) for name in names], -1)


class Sums:
    """A block's curvature, as it is summed over the data in float64."""

    def __init__(
        self, names: list[str], shape: tuple[int, int], structure: Structure, network: Network
    ) -> None:
        self.names, self.shape, self._network = names, shape, network
        # Apple's GPUs have no float64.
        device = "cpu" if network.device.type == "mps" else network.device
        self._wide: dict[str, Any] = {"device": device, "dtype": torch.float64}
        self.diagonal = torch.zeros(shape, **self._wide) if structure == "diag" else None
        self.left, self.right = (
            torch.zeros(
                (n, n)
                if structure == "full" or (structure == "kron" and n <= _LONGEST_SIDE)
                else n,
                **self._wide,
            )
            for n in shape
        )

    def widened(self, values: Tensor) -> Tensor:
        return values.to(self._wide["device"]).double()

    def add(self, gradients: Tensor) -> None:
        """Add g gᵀ for each of a stack of matrices."""
        gradients = self.widened(gradients)
        if self.diagonal is not None:
            self.diagonal += gradients.square().sum(0)
        else:
            add_outer(self.left, gradients.mT.flatten(0, 1))
            add_outer(self.right, gradients.flatten(0, 1))

    @property
    def tensors(self) -> list[Tensor]:
        return [self.left, self.right] if self.diagonal is None else [self.diagonal]

    def block(self) -> Block:
        def placed(values: Tensor) -> Tensor:
            # Contiguous, as a file's are, so that both round alike.
            return values.to(self._network.precise).to(self._network.device).contiguous()

        if self.diagonal is not None:
            return Block(self.names, placed(self.diagonal), None, None)
        (rows, left), (columns, right) = (
            torch.linalg.eigh(side) if side.ndim == 2 else (side, None)
            for side in (self.left, self.right)
        )
        rows, columns = rows.clamp(min=0), columns.clamp(min=0)
        eigenvalues = (rows / rows.sum().clamp(min=torch.finfo(rows.dtype).tiny)).outer(columns)
        bases = (None if basis is None else placed(basis) for basis in (left, right))
        return Block(self.names, placed(eigenvalues), *bases)


def add_outer(side: Tensor, vectors: Tensor, sign: int = 1) -> None:
    """Add v vᵀ for each row of `vectors`, or only its diagonal to a side that is a vector."""
    if side.ndim == 2:
        side.addmm_(vectors.T, vectors, alpha=sign)
    else:
        side.add_(vectors.square().sum(0), alpha=sign)
