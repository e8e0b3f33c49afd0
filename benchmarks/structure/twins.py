"""The map and the series in NumPyro, from dense algebra alone: the peer, and the truth.

Both are non-centred in the eigenvectors of their prior, which suits NUTS best.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import optimize


def _scaled_root(precision):
    """Of the pseudoinverse, scaled so that the geometric mean of the variances is 1."""
    values, vectors = np.linalg.eigh(precision)
    root = vectors[:, 1:] / np.sqrt(values[1:])
    return root / np.exp(np.log((root**2).sum(axis=1)).mean() / 2)


def _share_prior(variances):
    """Exponential in the distance from a share of 0, with two thirds of the mass under a half."""

    def distance(share):
        return jnp.sqrt(jnp.sum(share * (variances - 1) - jnp.log1p(share * (variances - 1))))

    half, whole = float(distance(0.5)), float(distance(1.0))
    rate = optimize.brentq(lambda r: np.expm1(-r * half) / np.expm1(-r * whole) - 2 / 3, 1e-6, 50)
    return lambda share: jnp.log(jax.grad(distance)(share)) - rate * distance(share)


def lip_cancer(table, edges):
    adjacency = np.zeros((len(table), len(table)))
    adjacency[edges["from"] - 1, edges["to"] - 1] = adjacency[
        edges["to"] - 1, edges["from"] - 1
    ] = 1
    joined = adjacency.any(axis=1)
    mainland = _scaled_root((np.diag(adjacency.sum(axis=1)) - adjacency)[joined][:, joined])
    root = np.hstack([np.eye(len(table))[:, joined] @ mainland, np.eye(len(table))[:, ~joined]])
    log_prior = _share_prior((root**2).sum(axis=0))
    outdoors, expected, counts = (table[name].to_numpy() for name in ("X", "E", "Counts"))

    def model():
        sd = numpyro.sample("bym2(Region)_sigma", dist.Exponential(1))
        share = numpyro.sample("bym2(Region)_phi", dist.Uniform())
        numpyro.factor("complexity", log_prior(share))
        smooth = root @ numpyro.sample("_smooth", dist.Normal().expand([root.shape[1]]))
        rough = numpyro.sample("_rough", dist.Normal().expand([len(root)]))
        effects = sd * (jnp.sqrt(share) * smooth + jnp.sqrt(1 - share) * rough)
        eta = numpyro.sample("Intercept", dist.Normal(0, 5))
        eta += numpyro.sample("I(X/10)", dist.Normal(0, 5)) * outdoors / 10
        eta += numpyro.deterministic("bym2(Region)", effects)
        numpyro.sample("Counts", dist.Poisson(expected * jnp.exp(eta)), obs=counts)

    return model


def rainfall(table):
    days = np.eye(len(table))
    bends = np.roll(days, 1, axis=0) - 2 * days + np.roll(days, -1, axis=0)
    root, trials, rainy = _scaled_root(bends.T @ bends), *table[["n", "y"]].to_numpy().T

    def model():
        sd = numpyro.sample("rw2(time)_sigma", dist.Exponential(1))
        effects = sd * (root @ numpyro.sample("_smooth", dist.Normal().expand([root.shape[1]])))
        eta = numpyro.sample("Intercept", dist.Normal(0, 2.5))
        eta += numpyro.deterministic("rw2(time)", effects)
        numpyro.sample("y", dist.Binomial(trials, logits=eta), obs=rainy)

    return model
