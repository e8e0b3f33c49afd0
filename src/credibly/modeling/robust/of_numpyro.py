"""The forecasts of a NumPyro model's observed sites."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from credibly.errors import InputError, listed
from credibly.modeling.numpyro_model import NumPyroModel
from credibly.modeling.numpyro_model.sites import Site
from credibly.modeling.protocols import Evaluation
from credibly.modeling.robust import integrals
from credibly.modeling.robust.integrals import Forecast, LogIntegral


def _outcomes(fn: Any) -> tuple[Any, Any]:
    return jax.nn.log_sigmoid(fn.logits), jax.nn.log_sigmoid(-fn.logits)


def _of_bernoulli(fn: Any) -> LogIntegral:
    return integrals.levels(jnp.stack(_outcomes(fn), axis=-1))


def _of_categorical(fn: Any) -> LogIntegral:
    return integrals.levels(jax.nn.log_softmax(fn.logits))


def _of_binomial(fn: Any) -> LogIntegral:
    return integrals.binomial(fn.total_count, *_outcomes(fn))


def _of_multivariate_normal(fn: Any) -> LogIntegral:
    scales = jnp.diagonal(fn.scale_tril, axis1=-2, axis2=-1)
    return integrals.normal(jnp.log(scales).sum(axis=-1), fn.event_shape[0])


_INTEGRALS: dict[type, Callable[[Any], LogIntegral]] = {
    dist.Normal: lambda fn: integrals.normal(jnp.log(fn.scale)),
    dist.MultivariateNormal: _of_multivariate_normal,
    dist.StudentT: lambda fn: integrals.student(fn.df, fn.scale),
    dist.Cauchy: lambda fn: integrals.student(1.0, fn.scale),
    dist.Laplace: lambda fn: integrals.laplace(fn.scale),
    dist.Logistic: lambda fn: integrals.logistic(fn.scale),
    dist.LogNormal: lambda fn: integrals.normal(jnp.log(fn.scale)),
    dist.Gamma: lambda fn: integrals.log_of_gamma(1.0 * fn.concentration),
    dist.Exponential: lambda fn: integrals.log_of_gamma(1.0),
    dist.Beta: lambda fn: integrals.logit_of_beta(1.0 * fn.concentration1, 1.0 * fn.concentration0),
    dist.BernoulliLogits: _of_bernoulli,
    dist.BernoulliProbs: _of_bernoulli,
    dist.CategoricalLogits: _of_categorical,
    dist.CategoricalProbs: _of_categorical,
    dist.BinomialLogits: _of_binomial,
    dist.BinomialProbs: _of_binomial,
    dist.Poisson: lambda fn: integrals.poisson(fn.mean),
    dist.GammaPoisson: lambda fn: integrals.negative_binomial(fn.mean, 1.0 * fn.concentration),
}


def forecast_of(site: Site) -> Forecast:
    fn, y = site["fn"], jnp.asarray(site["value"])
    counts = 1.0 if site["scale"] is None else site["scale"]
    shape = np.broadcast_shapes(fn.shape(), y.shape)
    while isinstance(fn, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
        if isinstance(fn, dist.MaskedDistribution):
            mask = jnp.reshape(fn._mask, jnp.shape(fn._mask) + (1,) * fn.event_dim)
            y = jnp.where(mask, y, fn.support.feasible_like(y))  # it may hide a NaN
            counts = counts * (fn._mask if hasattr(fn, "scale_tril") else mask)
        fn = fn.base_dist
    if not (kind := next((kind for kind in type(fn).__mro__ if kind in _INTEGRALS), None)):
        names = dict.fromkeys(
            k.__name__.removesuffix("Logits").removesuffix("Probs") for k in _INTEGRALS
        )
        raise InputError(
            f"{site['name']!r} has a {type(fn).__name__} distribution, which has no β-loss. These "
            f"have: {listed(names, len(names))}."
        )
    log_density = jnp.broadcast_to(fn.log_prob(y), shape[: len(shape) - fn.event_dim])
    if kind in (dist.LogNormal, dist.Gamma, dist.Exponential):
        log_density += jnp.log(y)
    elif kind is dist.Beta:
        log_density += jnp.log(y) + jnp.log1p(-y)
    return Forecast(log_density, _INTEGRALS[kind](fn), counts)


def forecaster(model: NumPyroModel) -> Callable[[jax.Array], tuple[Evaluation, list[Forecast]]]:
    if not model.has_rows:
        raise InputError("The β-loss needs a site with obs=, and the model has none.")

    def forecasts(position: jax.Array) -> tuple[Evaluation, list[Forecast]]:
        terms, values = model.evaluate(position)
        sites = model._sites(model._latent(values))
        others = [term for term in terms if term.name not in model._observed]
        return Evaluation(others, values), [forecast_of(sites[name]) for name in model._observed]

    return forecasts
