"""The verdict on a latent Gaussian model's posterior, without compiling anything.

Exact chains draw the field's noise at a central point. The same noise, coloured at each other
point, is then weighted by the exact joint density. Those weights stay even in any dimension, as the
hyperparameters narrow when the field grows.
"""

from collections.abc import Collection, Generator, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from credibly.errors import listed
from credibly.methods.latent.chains import FieldChains
from credibly.methods.latent.component import Component
from credibly.methods.latent.conditional import corrected_laplace
from credibly.methods.latent.designs import PRECISE
from credibly.methods.latent.mixture import Mixture
from credibly.methods.latent.nested import integrate
from credibly.methods.latent.search import endless, other_mode, prior_edges
from credibly.methods.latent.surface import NoPosterior
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.target import Target
from credibly.methods.weights import Weights, effective_size, smoothed
from credibly.modeling.protocols import LatentGaussian
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.approximations import Check, conclude
from credibly.trust.discrepancy import Discrepancy
from credibly.trust.findings import NAMED, Finding
from credibly.trust.modes import unbounded
from credibly.trust.reference import Testimony
from credibly.trust.unchecked import unchecked
from credibly.verdict import Level, Verdict

# `docs/inla.md` gives the reason for each.
_DRAWS, _PASSES, _MOST_BYTES = 2048, (1, 1, 2), 1e9
_FEWEST_CHAINS, _MOST_CHAINS, _CHAIN_NUMBERS = 16, 128, 100_000
_LEAST_ACCEPTANCE, _LEAST_EFFECTIVE = 0.5, 0.1
_OUTER = 2.5  # sds
_WEIGHTY = -2.5  # log odds


class _Drawer:
    """Hands out the chains' states in turn, as shifts, and keeps their log weights."""

    def __init__(self, chains: FieldChains, run: Run) -> None:
        self._chains, self._run, self._used = chains, run, len(chains.noise)
        self.log_weights: list[Floats] = []

    def __call__(self, component: Component, count: int) -> Floats:
        chains, noises, levels = self._chains, [], []
        while count:
            if self._used == len(chains.noise):
                self._run.progress("Checking")
                chains.advance()
                self._used = 0
            taken = slice(self._used, min(self._used + count, len(chains.noise)))
            noises.append(chains.noise[taken])
            levels.append(chains.log_weights[taken])
            self._used, count = taken.stop, count - len(noises[-1])
        shifts = component.normal.colour(np.concatenate(noises))
        self.log_weights.append(component.log_weights(shifts) - np.concatenate(levels))
        return shifts


class _LatentCheck(Check):
    _if_uneven = "Call refine() for a posterior that passes."

    def __init__(self, result: Result, target: Target, run: Run, mixture: Mixture) -> None:
        super().__init__(result, target, run)
        self._mixture = mixture

    def _stages(self, patient: bool) -> Generator[tuple[Testimony, Scalars], None, None]:
        mixture, rng = self._mixture, stream(self._run.seed, Stage.CHECK)
        is_even = yield from self._passes([mixture.nearest()], rng)
        if not is_even and patient:
            # Chains that serve the outer points too leave no weight much room to grow.
            axes = _OUTER * np.eye(len(mixture.cell))
            yield from self._passes(
                {mixture.nearest(x) for x in (0, *axes, *-axes)}, rng, last=True
            )

    def _passes(
        self, points: Collection[int], rng: np.random.Generator, *, last: bool = False
    ) -> Generator[tuple[Testimony, Scalars], None, bool]:
        """Ever more draws from chains at these points. Returns whether their weights were even."""
        mixture = self._mixture
        room = _CHAIN_NUMBERS // (mixture.model.size + mixture.model.rows)
        count = 1 << int(np.clip(room, _FEWEST_CHAINS, _MOST_CHAINS)).bit_length() - 1
        chains = FieldChains(list(map(mixture.component, sorted(points))), count, rng)
        kept: dict[str, Floats] = {}
        log_weights = np.zeros((count, 0))
        for passes in _PASSES:
            drawer = _Drawer(chains, self._run)
            places = np.arange(passes * _DRAWS).reshape(count, -1).T.ravel()
            for name, x in mixture.draw(places, rng, drawer).items():
                x = x.reshape(count, -1, *x.shape[1:])
                kept[name] = np.concatenate([kept[name], x], axis=1) if name in kept else x
            more = np.concatenate(drawer.log_weights).reshape(-1, count).T
            log_weights = np.hstack([log_weights, np.nan_to_num(more, nan=-np.inf)])
            weights = smoothed(log_weights.ravel())
            self.notes["k_hat"] = weights.k_hat
            if not (weights.are_reliable or last):
                return False
            if testimony := self._testimony(chains, weights, log_weights):
                yield testimony, Scalars(Result("", kept))
            if 4 * sum(x.nbytes for x in kept.values()) > _MOST_BYTES:
                break  # twice as many, and a copy
        return True

    def _testimony(self, chains: FieldChains, weights: Weights, raw: Floats) -> Testimony | None:
        shares, flaw = weights.values, None
        if not weights.are_reliable:
            shares, flaw = (
                softmax(raw.ravel()),
                f"their weights are uneven (k-hat {weights.k_hat:.2g})",
            )
        if chains.acceptance < _LEAST_ACCEPTANCE:
            flaw = f"they took only {chains.acceptance:.0%} of their steps"
        if not effective_size(shares) > _LEAST_EFFECTIVE * len(shares):
            return None
        source = f"{len(raw)} exact chains that started from it"
        return Testimony(shares.reshape(raw.shape), source, flaw, doubt=self._mixture.doubt)

    def _faults(self, level: Level, reference: Testimony, found: Discrepancy) -> Iterator[str]:
        if level == "doubtful" and self._mixture.doubt > PRECISE:
            names = listed(list(self._mixture.model.hyperparameters), NAMED)
            yield (
                f"The integration over {names} is rough, as happens where tails are long or two "
                "scales can stand in for each other."
            )
        yield from super()._faults(level, reference, found)

    def _beyond(self, reference: Testimony, found: Discrepancy) -> list[Finding]:
        self._run.progress("Looking for other modes")
        edges = prior_edges(self._mixture)
        if names := endless(self._mixture, edges, self._run):
            self.result = self.result.noting(unbounded=names)
            return unbounded(self.result)
        rng = stream(self._run.seed, Stage.SEARCH)
        if not (other := other_mode(self._mixture, edges, rng, self._run)):
            return []
        share = f"{chance:.0%}" if (chance := expit(other.log_odds)) >= 0.01 else "under 1%"
        reason = (
            f"There is another mode, in {listed(other.names, NAMED)}, which may hold "
            f"{share} of the posterior. Fit with 'smc', which weighs modes."
        )
        return [Finding("bad" if other.log_odds > _WEIGHTY else "doubtful", reason)]


def judge(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    """A result without a `mixture` of its own is held against one that INLA finds."""
    assert isinstance(target.model, LatentGaussian)
    if result.record.get("failure"):
        return replace(result, mixture=None), unchecked(result)
    try:
        mixture = result.mixture or integrate(target.model.latent_field(), corrected_laplace, run)
        if mixture.flaw:
            raise NoPosterior(mixture.flaw)
    except NoPosterior as failure:
        return result, Verdict("doubtful", (f"No check was possible. {failure} Call refine().",))
    return conclude(_LatentCheck(replace(result, mixture=None), target, run, mixture), True)
