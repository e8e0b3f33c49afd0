import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import credibly as cb
from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import numerics
from credibly.methods.smc.bridge import Bridge
from credibly.methods.smc.loop import Passage, pooled_evidence, propagate
from credibly.methods.smc.moves import Moves
from credibly.methods.smc.reference import Cushioned, Reference
from credibly.methods.target import Target


class Filter:
    """Of a random walk that is seen with noise."""

    def __init__(self, seen, rng):
        self.seen, self.rng = iter(seen), rng

    def weigh(self, particles):
        y = next(self.seen, None)
        return None if y is None else stats.norm.logpdf(y, particles)

    def move(self, particles, weights, parents):
        return particles[parents] + self.rng.normal(size=len(parents))


def filtered(seen, particles, populations, rng):
    first, parents = Passage.of(particles, populations), len(particles) // populations
    return list(propagate(Filter(seen, rng), first, parents, rng))[-1]


def test_the_loop_gives_a_filter_an_unbiased_likelihood(rng):
    steps = np.arange(1, 9)
    exact = stats.multivariate_normal(cov=np.minimum.outer(steps, steps) + np.eye(8))
    seen = exact.rvs(random_state=rng)
    passage = filtered(seen, rng.normal(size=500 * 20), 500, rng)
    value, error = pooled_evidence(passage.log_evidences)
    assert abs(value - exact.logpdf(seen)) < 4 * error < 0.2


def test_a_population_may_die_out_but_not_all(rng):
    particles = np.array([np.nan, np.nan, 0.0, np.nan])
    passage = filtered([0.0], particles, 2, rng)
    np.testing.assert_allclose(passage.log_evidences, [-np.inf, stats.norm.logpdf(0) - np.log(2)])
    assert np.isfinite(passage.particles).all()
    assert pooled_evidence(passage.log_evidences)[1] > 1
    with pytest.raises(cb.InputError, match="0 or NaN at every one"):
        filtered([np.nan], particles, 2, rng)


def reference(rng, size, modes):
    roots = rng.normal(size=(modes, size, size)) / 3 + 2 * np.eye(size)
    parts = [Cushioned(rng.normal(size=size), Metric.from_root(root)) for root in roots]
    return Reference.of(parts, rng.normal(size=modes))


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 3))
def test_a_reference_has_the_density_and_gradient_of_its_draws(seed, size, modes):
    rng = np.random.default_rng(seed)
    q = reference(rng, size, modes)
    draws = q.draw(rng, 20_000)
    levels, gradients = q.evaluate(draws)
    for other in (stats.norm(0, 1.5), stats.cauchy(0, 20)) if size == 1 else (stats.norm(0, 1.5),):
        ratios = np.exp(other.logpdf(draws).sum(axis=1) - levels)
        assert abs(ratios.mean() - 1) < 4.5 * stats.sem(ratios)
    step = 1e-5 * rng.normal(size=size)
    change = (q.log_density(draws[:50] + step) - q.log_density(draws[:50] - step)) / 2
    np.testing.assert_allclose(gradients[:50] @ step, change, rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize("jittable", [True, False])
def test_local_moves_keep_a_target_that_overlapping_modes_share(jittable, rng):
    model = cb.from_density(lambda p: -(p["x"] ** 2) / 2, {"x": 0.0}, jittable=jittable)
    shapes = ((-1.0, 0.2), (1.0, 2.0))
    parts = [Cushioned(np.array([m]), Metric.diagonal(np.array([s]))) for m, s in shapes]
    modes = Reference.of(parts, np.zeros(2))
    with numerics():
        bridge = Bridge(modes, Target(model), 1.0)
        moves, cloud = Moves(bridge, modes, 0.8, rng), bridge.at(rng.normal(size=(4000, 1)))
        for kind, steps in zip(moves._kinds, moves._steps, strict=True):
            before = cloud.positions
            for _ in range(4):
                cloud = moves._locally(cloud, kind, steps)
            assert (cloud.positions != before).mean() > 0.5
            assert stats.kstest(cloud.positions[:, 0], "norm").pvalue > 1e-3
