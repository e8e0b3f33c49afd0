"""Forms of the covariance of a batch's outputs, none with a matrix for each row."""

from typing import NamedTuple

from torch import Tensor

from credibly.deep.core.likelihoods import Covariance


class Diagonal(NamedTuple):
    variances: Tensor

    def diagonal(self) -> Tensor:
        return self.variances

    def along(self, directions: Tensor) -> Tensor:
        return (directions**2 * self.variances).sum(-1)

    def centred(self) -> "Diagonal":
        return self


class Rotated(NamedTuple):
    """basis diag(variances) basisᵀ, with one basis for all rows."""

    variances: Tensor
    basis: Tensor

    def diagonal(self) -> Tensor:
        return self.variances @ self.basis.T**2

    def along(self, directions: Tensor) -> Tensor:
        return ((directions @ self.basis) ** 2 * self.variances).sum(-1)

    def centred(self) -> "Rotated":
        return Rotated(self.variances, self.basis - self.basis.mean(0))


class Rooted(NamedTuple):
    """root rootᵀ, over the last two axes."""

    root: Tensor

    def diagonal(self) -> Tensor:
        return self.root.square().sum(-1)

    def along(self, directions: Tensor) -> Tensor:
        return (directions[..., None, :] @ self.root).square().sum((-2, -1))

    def centred(self) -> "Rooted":
        return Rooted(self.root - self.root.mean(-2, keepdim=True))


class Scaled(NamedTuple):
    covariance: Covariance
    factor: float

    def diagonal(self) -> Tensor:
        return self.factor * self.covariance.diagonal()

    def along(self, directions: Tensor) -> Tensor:
        return self.factor * self.covariance.along(directions)

    def centred(self) -> "Scaled":
        return Scaled(self.covariance.centred(), self.factor)
