"""Sites over all free coordinates, and the normal that they multiply to.

A site is a symmetric matrix `S`, for the log density `-[x, 1] @ S @ [x, 1] / 2`. So it holds its
own constant, sites multiply by adding, and the integral of their product is the evidence.
"""

import numpy as np

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.methods.variational.normal import Normal
from credibly.modeling.latent.markov import inverse_root


def site_of(precision: Floats, slope: Floats, level: float) -> Floats:
    """With this slope and this log density at 0."""
    return np.block([[precision, -slope[:, None]], [-slope, np.array(-2 * level)]])


def log_site(site: Floats, points: Floats) -> Floats:
    bends = np.einsum("pi,pi->p", points @ site[:-1, :-1], points)
    return -(bends + site[-1, -1]) / 2 - points @ site[-1, :-1]


class Joint:
    """The product of `sites`, each taken `counts` times. Raises `LinAlgError` unless it is proper.

    The sites are in the whitened coordinates of `frame`, which spares them much rounding.
    *Standard* coordinates are those in which the product is a standard normal.
    """

    def __init__(self, frame: Normal, sites: Floats, counts: Floats) -> None:
        self.frame, self.sites, self.counts = frame, sites, counts
        self._total = total = np.tensordot(counts, sites, 1)
        self._root, self._log_determinant = inverse_root(total[:-1, :-1])
        self._mean = -total[-1, :-1] @ self._root.T @ self._root
        self.size = len(self._mean)
        self._colouring = np.block(
            [[self._root, np.zeros((self.size, 1))], [self._mean, np.ones(1)]]
        )

    @classmethod
    def shared_out(cls, start: Normal, prior: Target, counts: Floats) -> "Joint":
        """Equal to `start`. The first site is the prior's secant, exact for a normal prior."""
        size = prior.size
        axes = start.metric.colour(np.eye(size))
        levels, gradients = prior.evaluate(start.mean + np.vstack([-axes, axes]))
        below, above = np.split(start.metric.whiten_gradient(gradients), 2)
        precision = (below - above + (below - above).T) / 4
        first = site_of(precision, (below + above).mean(axis=0) / 2, 0) * np.isfinite(levels).all()
        rest = (site_of(np.eye(size), np.zeros(size), 0) - first) / counts[1:].sum()
        return cls(start, np.array([first, *[rest] * (len(counts) - 1)]), counts)

    def moved(self, step: Floats) -> "Joint":
        return Joint(self.frame, self.sites + step, self.counts)

    def distance(self, other: "Joint") -> float:
        """Along the direction where it is largest."""
        precision = self.to_standard(other._total)[:-1, :-1]
        shift = np.linalg.solve(self._root.T, other._mean - self._mean)
        stretches = np.log(np.linalg.eigvalsh(precision)) / 2
        return float(np.max([np.linalg.norm(shift), *np.abs(stretches)]))

    def positions(self, standard: Floats) -> Floats:
        return self.frame.mean + self.frame.metric.colour(self._mean + standard @ self._root)

    def to_standard(self, sites: Floats) -> Floats:
        return self._colouring @ sites @ self._colouring.T

    def from_standard(self, sites: Floats) -> Floats:
        whitening = np.linalg.inv(self._colouring)
        return whitening @ sites @ whitening.T

    def log_integral_after(self, step: Floats) -> float:
        """To first order in the step, which is exact for its constants and is never improper."""
        top = log_site(self._total, self._mean[None])[0]
        gain = -np.trace(self.to_standard(np.tensordot(self.counts, step, 1))) / 2
        return float(top + gain + self.frame.log_volume - self._log_determinant / 2)

    @property
    def normal(self) -> Normal:
        metric = Metric.from_root(self.frame.metric.colour(self._root))
        return Normal(self.positions(np.zeros(self.size)), metric)
