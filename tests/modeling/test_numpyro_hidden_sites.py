"""Sites under `obs_mask`, and sites marked for enumeration, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import potential_energy
from scipy import stats

import credibly as cb

COUNTS = np.array([4, 2, 0, 7, 3, 5, 0, 4])
SEEN = COUNTS > 0


def in_a_plate(mask):
    top = sample("top", dist.Uniform(8, 20))
    with plate("row", len(COUNTS)):
        sample("y", dist.Uniform(-1, top), obs=1.0 * COUNTS, obs_mask=mask)


def in_a_scan(mask):
    def step(_, row):
        return None, sample("y", dist.Uniform(-1, top), obs=row[0], obs_mask=row[1])

    top = sample("top", dist.Uniform(8, 20))
    scan(step, None, (1.0 * COUNTS, mask))


@pytest.mark.parametrize("program", [in_a_plate, in_a_scan])
def test_spare_entries_are_standard_normal_and_say_nothing_of_a_support(program, density_of, rng):
    model = cb.from_numpyro(program, SEEN)
    position = rng.normal(size=model.layout.size)
    top, free = 8 + 12 * stats.logistic.cdf(position[0]), position[1:]
    expected = stats.logistic.logpdf([position[0], *free[~SEEN]]).sum()
    expected += stats.norm.logpdf(free[SEEN]).sum() - SEEN.sum() * np.log(top + 1)
    np.testing.assert_allclose(density_of(model)(position)[0], expected)


def test_the_spare_entries_of_a_vector_are_whole_rows(density_of, rng):
    def pairs():
        pair = dist.Normal(sample("mu", dist.Normal()), np.ones((4, 2))).to_event(1)
        sample("y", pair, obs=COUNTS.reshape(4, 2), obs_mask=SEEN[:4])

    model, position = cb.from_numpyro(pairs), rng.normal(size=9)
    with jax.enable_x64():
        energy = jax.jit(lambda x: potential_energy(pairs, (), {}, model.layout.split(x)))(position)
    spare = stats.norm.logpdf(position[1:].reshape(4, 2)[SEEN[:4]]).sum()
    np.testing.assert_allclose(density_of(model)(position)[0], spare - np.asarray(energy))


def test_new_rows_are_predicted_without_the_mask(rng):
    def line(x, y=None, mask=None):
        slope = sample("slope", dist.Normal())
        with plate("row", len(x)):
            sample("y", dist.Normal(slope * x, 1e-9), obs=y, obs_mask=mask)

    model = cb.from_numpyro(line, np.arange(8.0), np.where(SEEN, COUNTS, np.nan), SEEN)
    draws = {"slope": np.array([1.0, 2.0]), "y_unobserved": np.ones((2, 8))}
    for mean in (False, True):
        found = model.predict(draws, {"x": np.array([7.0, 9.0]), "mask": None}, mean, rng)
        np.testing.assert_allclose(found, [[7, 9], [14, 18]])


def test_a_flat_prior_that_the_user_wrote_stays_flat(density_of):
    def by_hand():
        sample("x_observed", dist.Normal().expand([2]), obs=np.zeros(2))
        sample("x_unobserved", dist.Normal().expand([2]).mask(False))

    assert not density_of(cb.from_numpyro(by_hand))(np.ones(2))[1].any()


@pytest.mark.slow
def test_missing_counts_are_imputed(assert_moments):
    def counts():
        rate = sample("rate", dist.Gamma(2, 1))
        with plate("row", len(COUNTS)):
            sample("y", dist.Poisson(rate), obs=COUNTS, obs_mask=SEEN)

    post, shape, rate = cb.fit(cb.from_numpyro(counts)), 2 + COUNTS.sum(), 1 + SEEN.sum()
    assert post.verdict.level == "good"
    assert_moments(post.draws["rate"], shape / rate, np.sqrt(shape) / rate)
    assert_moments(post.draws["y"][..., ~SEEN], shape / rate, np.sqrt(shape * (1 + rate)) / rate)
    assert (post.draws["y"][..., SEEN] == COUNTS[SEEN]).all()


@pytest.mark.slow
def test_sites_marked_for_enumeration_are_drawn(assert_moments):
    x = np.array([-1.2, 0.3, 0.9, 1.5])

    def mixture():
        share = sample("share", dist.Beta(1, 1))
        with plate("row", len(x)):
            sample("x", dist.Normal(jnp.array([-1, 1])[sample("z", dist.Bernoulli(share))]), obs=x)

    # As `config_enumerate` marks them, which cannot be imported without funsor.
    marked = handlers.infer_config(mixture, lambda site: {"enumerate": "parallel"})
    post, grid = cb.fit(cb.from_numpyro(marked)), (np.arange(1000)[:, None] + 0.5) / 1000
    high = grid * stats.norm.pdf(x, 1)
    rows = high + (1 - grid) * stats.norm.pdf(x, -1)
    weights = rows.prod(axis=1) / rows.prod(axis=1).sum()
    mean, chances = weights @ grid, weights @ (high / rows)
    assert (post.method, post.verdict.level) == ("gibbs", "good")
    assert_moments(post.draws["share"], mean, np.sqrt(weights @ grid**2 - mean**2))
    assert_moments(post.draws["z"], chances, np.sqrt(chances * (1 - chances)))
