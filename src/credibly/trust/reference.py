"""Better knowledge of the posterior than an approximation has, in stages of growing cost."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from credibly.methods.mcmc import scouts, short
from credibly.methods.mcmc.metric import MAX_RANK, Metric
from credibly.methods.mcmc.warmup import Chains, memory
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.target import Target
from credibly.methods.variational.beginning import other_modes
from credibly.methods.variational.climb import climb
from credibly.methods.variational.importance import Importance
from credibly.methods.variational.normal import Normal
from credibly.methods.weights import effective_size, resampled
from credibly.results.result import Mode, Origin

# `docs/verdict.md` gives the reason for each.
_POOLS = (1000, 4000)
_POOLS_WITHOUT_CHAINS = (1000, 4000, 16000)
MOST_K_HAT_TO_PASS = 0.3
_MOST_RISE = 0.3  # of the log density within a window, in its standard deviations
_ENOUGH_DRAWS = 2000
_LEAST_EFFECTIVE, _PROMISING = 0.1, 0.3  # shares of effective draws
_LONGEST, _MOST_EVALUATIONS = 256, 200_000
_MOST_MEMORY, _MOST_DIVERGENT = 0.25, 0.01
_VISITED, _BULK = 400, 0.97
_WORK_TO_SIFT = 200_000


@dataclass(frozen=True)
class Testimony:
    """What is known of some weighted draws, in groups that are independent.

    Attributes:
        weights: `(group, draw)`.
        source: Words for it.
        flaw: Why it may not be the posterior yet, if it may not.
        has_arrived: Whether its density has stopped rising. It can then be too narrow, and hardly
            too wide.
        doubt: A standard error that all groups share, so that they cannot show it.
    """

    weights: Floats
    source: str
    flaw: str | None = None
    has_arrived: bool = True
    doubt: float = 0.0

    @property
    def is_thin(self) -> bool:
        """Whether it may have met too little of a tail for its standard errors to hold."""
        return self.weights.size < _ENOUGH_DRAWS

    @property
    def is_weighted(self) -> bool:
        return self.weights.shape[1] == 1


@dataclass(frozen=True, kw_only=True)
class Reference(Testimony):
    """With the draws as `(group, draw, size)`, and a way to move among them."""

    positions: Floats
    log_densities: Floats
    metric: Metric
    step_size: float


def of_chains(levels: Floats, remembered: float, kind: str, flaw: str | None = None) -> Testimony:
    """From their log densities `(chain, draw)`, and their `memory` of the approximation."""
    if not remembered < _MOST_MEMORY:
        flaw = "they had not forgotten their starts"
    early, late = np.array_split(levels, 2, axis=1)
    has_arrived = bool(late.mean() - early.mean() < _MOST_RISE * late.std())
    source = f"{len(levels)} {kind} that started from it"
    return Testimony(np.full(levels.shape, 1 / levels.size), source, flaw, has_arrived)


def references(
    target: Target,
    origin: Origin,
    seed: int,
    *,
    patient: bool,
    notes: dict[str, float],
    pools: tuple[int, ...] = (),
) -> Generator[Reference, None, None]:
    """Without patience, chains run only if the weights are nearly even. `notes` gets k-hat."""
    draws, proposal = origin.positions[0], origin.proposal
    importance = Importance(target, proposal, draws.mean(axis=0), stream(seed, Stage.CHECK))
    for count in pools or (_POOLS if target.has_gradient else _POOLS_WITHOUT_CHAINS):
        weights = importance.grow(count)
        notes["k_hat"] = weights.k_hat
        # Weights that are not reliable still prove a spread too small, if they stay as they are.
        shares = weights.values if weights.are_reliable else softmax(importance.log_weights)
        effective, flaw = effective_size(shares), None
        if not (weights.are_reliable and weights.have_light_tail(MOST_K_HAT_TO_PASS)):
            flaw = f"its weights are uneven (k-hat {weights.k_hat:.2g})"
        if effective > _LEAST_EFFECTIVE * count:
            arrays = importance.positions, shares, importance.log_densities
            positions, shares, levels = (array[shares > 0, None] for array in arrays)
            source = f"importance sampling ({effective:,.0f} effective draws)"
            moving = {"metric": proposal.metric, "step_size": target.size**-0.25}
            yield Reference(
                shares, source, flaw, positions=positions, log_densities=levels, **moving
            )
        if not weights.are_reliable and weights.effective < _PROMISING * count:
            if not patient:
                return
            if target.has_gradient:
                break
    if target.has_gradient:
        yield from _by_chains(target, importance.likeliest(short.CHAINS), proposal.metric, seed)


def _by_chains(target: Target, draws: Floats, metric: Metric, seed: int) -> Iterator[Reference]:
    with short.crew_for(target, seed) as crew:
        for chains, segment in short.windows(crew, (Stage.CHECK,), draws, metric):
            positions, levels, flaw = segment.positions, segment.statistic("lp"), None
            if (share := segment.statistic("diverging").mean()) > _MOST_DIVERGENT:
                flaw = f"{share:.1%} of their steps diverged"
            remembered = memory(np.concatenate([positions, levels[..., None]], 2))
            yield Reference(
                **vars(of_chains(levels, remembered, "exact chains", flaw)),
                positions=positions,
                log_densities=levels,
                metric=chains.metric,
                step_size=chains.step_sizes[0],
            )
            if levels.shape[1] >= _LONGEST or chains.evaluations > _MOST_EVALUATIONS:
                return


def typical_draws(reference: Reference, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """With their log densities."""
    metric = reference.metric
    chosen = resampled(reference.weights.ravel(), _VISITED, rng)
    visited = reference.positions.reshape(-1, len(metric.scale))[chosen]
    # One stray draw would make all on the way to it pass for known ground.
    distances = np.linalg.norm(metric.whiten(visited - np.median(visited, axis=0)), axis=1)
    bulk = distances <= np.quantile(distances, _BULK)
    return visited[bulk], reference.log_densities.ravel()[chosen[bulk]]


def search(target: Target, reference: Reference, seed: int) -> scouts.Findings:
    """The samplers' search for other modes, around a reference."""
    rng, metric = stream(seed, Stage.SEARCH, 2), reference.metric
    visited, log_densities = typical_draws(reference, rng)
    home = Normal(visited.mean(axis=0), metric)
    if not target.has_gradient:
        found = other_modes(target, home, rng, visited)
        draws = [target.constrain(q.draw(rng, _VISITED)[None]) for q, _ in found]
        modes = tuple(map(Mode, [odds for _, odds in found], draws))
        level = scouts.unbounded(target, target.evaluate, home.mean, visited.std(axis=0))
        return scouts.Findings(modes, level)

    def is_home(position: Floats) -> bool:
        return bool(home.log_density(position[None])[0] > typical)

    def sift(starts: Floats) -> Floats:
        """A climb takes a tenth of a scout's gradients, which counts where those are costly."""
        if target.work < _WORK_TO_SIFT or target.may_stall:
            return starts
        paths = [climb(target, x, metric, steps=60, arrived=is_home) for x in starts[1:]]
        return starts[[True, *(not is_home(path.positions[-1]) for path in paths)]]

    typical = np.median(home.log_density(visited))
    step_sizes = np.array([reference.step_size])
    chains = Chains(visited[:1], metric.truncated(MAX_RANK), step_sizes, visited[:0])
    with short.crew_for(target, seed) as crew:
        return scouts.search(crew, chains, visited, log_densities, sift)
