"""What a NumPyro model says of its observations and priors, at draws of its parameters."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro import handlers
from numpyro.distributions import Independent, Unit

from credibly.compiler.simplify import trace
from credibly.errors import InputError, unknown
from credibly.modeling.arguments import checksum
from credibly.modeling.mapping import over_draws
from credibly.modeling.numpyro_model.calls import as_fitted
from credibly.modeling.numpyro_model.sites import Site, scan_index
from credibly.modeling.precision import upcast
from credibly.modeling.protocols import (
    Draws,
    Evaluation,
    Layout,
    Observations,
    one_number_per_row,
    row_namer,
)
from credibly.modeling.raw_effects import without_raw_effects
from credibly.modeling.tracing import tracing

Array = NDArray[np.float64]
Rows = tuple[NDArray[np.intp], Observations]
"""The places of the rows that no mask hides, and those rows."""


def is_observation(site: Site) -> bool:
    return site["type"] == "sample" and site["is_observed"] and not isinstance(site["fn"], Unit)


def is_among(argument: Any, observed: list[Any]) -> bool:
    """Whether an argument of the model is what one of its sites observes."""
    known = (value for value in observed if not isinstance(value, jax.core.Tracer))
    is_array = hasattr(argument, "shape") or isinstance(argument, list)
    return is_array and any(
        np.shape(value)[:1] == (len(argument),) and np.array_equal(value, argument)
        for value in known
        if getattr(argument, "ndim", 1)
    )


def _by_row(site: Site) -> Any:
    """The site's distribution, with the rows that `to_event` joined apart again."""
    fn = site["fn"]
    while isinstance(fn, Independent):
        fn = fn.base_dist
    shape = jnp.shape(site["value"])
    return fn.expand(np.broadcast_shapes(fn.batch_shape, shape[: len(shape) - fn.event_dim]))


def _log_likelihood(site: Site) -> jax.Array:
    scale = 1.0 if site["scale"] is None else site["scale"]
    return jnp.ravel(scale * _by_row(site).log_prob(jnp.asarray(site["value"])))


def _numbers(site: Site, value: Any) -> jax.Array:
    fn = _by_row(site)
    return one_number_per_row(jnp.broadcast_to(value, fn.shape()), int(np.prod(fn.batch_shape)))


def _mean(site: Site) -> Any:
    try:
        return _by_row(site).mean
    except NotImplementedError:
        return np.nan


def _keys(draws: Draws, rng: np.random.Generator) -> NDArray[np.uint32]:
    return rng.integers(2**32, size=(len(next(iter(draws.values()))), 2), dtype=np.uint32)


def _key(bits: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


class AtDraws:
    """The part of a NumPyro model that serves after the fit."""

    layout: Layout
    _fn: Callable[..., Any]
    _args: tuple[Any, ...]
    _kwargs: dict[str, Any]
    _observed: list[str]
    _observed_arguments: list[Any]
    _has_factors: bool
    _latest_rows: tuple[int, Rows] | None = None
    evaluate: Callable[[jax.Array], Evaluation]

    def _latent(self, draws: Draws) -> Draws:
        return {name: draws[name] for name in self.layout.shapes}

    def _sites(self, params: Draws, key: Any = 0, call: Any = None) -> dict[str, Site]:
        def value_of(site: Site) -> Any:
            value = params.get(site["name"]) if site["type"] == "sample" else None
            if call and value is not None and scan_index(site) is None:
                shape = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
                if shape != value.shape:
                    raise InputError(
                        f"{site['name']!r} has shape {value.shape} in the fit and {shape} with "
                        "new_data. Give new groups a site of their own, which is then drawn anew."
                    )
            return value

        args, kwargs = call or (self._args, self._kwargs)
        program = handlers.substitute(handlers.seed(self._fn, key), substitute_fn=value_of)
        return handlers.trace(program).get_trace(*upcast(args), **upcast(kwargs))

    def _over_rows(self, sites: Mapping[str, Site], function: Callable[[Site], Any]) -> jax.Array:
        return jnp.concatenate([function(sites[name]) for name in self._observed])

    @property
    def has_rows(self) -> bool:
        return bool(self._observed)

    def _check_observed(self) -> None:
        if not self.has_rows:
            raise InputError("The model has no site with obs=, so it has no rows to predict.")

    def checksum(self) -> int:
        return checksum((self._args, self._kwargs))

    @property
    def _rows(self) -> Rows:
        now = self.checksum()
        if self._latest_rows is None or self._latest_rows[0] != now:
            self._latest_rows = now, self._find_rows()
        return self._latest_rows[1]

    def _find_rows(self) -> Rows:
        self._check_observed()

        def look(position: jax.Array) -> Any:
            sites = self._sites(self._latent(self.evaluate(position).values))
            values = [_numbers(sites[name], sites[name]["value"]) for name in self._observed]
            return values, self._over_rows(sites, _log_likelihood)

        columns, log_likelihood = over_draws(look, np.outer([0.1, -0.2], np.ones(self.layout.size)))
        kept = np.flatnonzero((log_likelihood != 0).any(axis=0))
        named = row_namer({k: x.shape[1:] for k, x in zip(self._observed, columns, strict=True)})
        values = np.concatenate([column[0] for column in columns])[kept]
        name = " and ".join(self._observed)
        return kept, Observations(
            name, values, name_row=lambda row: named(kept[row]), has_factors=self._has_factors
        )

    def observations(self) -> Observations:
        return self._rows[1]

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> Array:
        rows = self._rows[0][rows]
        return over_draws(
            lambda params: self._over_rows(self._sites(params), _log_likelihood)[rows],
            self._latent(draws),
        )

    def replicate(
        self, draws: Draws, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        rows = self._rows[0][rows]

        def again(params: Draws, bits: jax.Array) -> tuple[jax.Array, jax.Array]:
            sites = self._sites(params)
            keys = iter(jax.random.split(_key(bits), len(self._observed)))
            means = self._over_rows(sites, lambda site: _numbers(site, _mean(site)))
            drawn = self._over_rows(sites, lambda s: _numbers(s, _by_row(s).sample(next(keys))))
            return means[rows], drawn[rows]

        return over_draws(again, self._latent(draws), _keys(draws, rng))

    def arguments(self) -> tuple[inspect.BoundArguments, dict[str, Any]]:
        """Those of the fit, free to change; and among them, those that only its `**` takes."""
        signature = inspect.signature(self._fn)
        bound = signature.bind(*self._args, **self._kwargs)
        kinds = {p.kind: name for name, p in signature.parameters.items()}
        extra = kinds.get(inspect.Parameter.VAR_KEYWORD)
        return bound, bound.arguments.setdefault(extra, {}) if extra else {}

    def _new_call(self, new_data: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments of the fit, with `new_data` in their place and without the observations."""
        if not (isinstance(new_data, Mapping) or hasattr(new_data, "columns")):
            raise InputError('new_data must be a dict of the model\'s arguments, such as {"x": x}.')
        bound, keywords = self.arguments()
        signature, fitted = bound.signature, bound.arguments | keywords
        extra = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        for arguments in (bound.arguments, keywords):
            for name, value in arguments.items():
                is_optional = getattr(signature.parameters.get(name), "default", 0) is None
                is_named_so = is_optional and name in self._observed
                if is_named_so or any(value is given for given in self._observed_arguments):
                    arguments[name] = None
        for name, value in new_data.items():
            if name in signature.parameters:
                bound.arguments[name] = as_fitted(name, value, fitted.get(name))
            elif extra:
                keywords[name] = as_fitted(name, value, fitted.get(name))
            else:
                raise unknown("argument in new_data", name, signature.parameters)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Any:
        self._check_observed()
        call = None if new_data is None else self._new_call(new_data)

        def responses(params: Draws, bits: jax.Array) -> dict[str, Any]:
            first, *keys = jax.random.split(_key(bits), 1 + len(self._observed))
            sites, found = self._sites(params, first, call), {}
            for name, key in zip(self._observed, keys, strict=True):
                # Without its `obs_mask`, a site is not split, and keeps the name it was given.
                site = sites.get(name) or sites.get(name.removesuffix("_observed"))
                if site and site["type"] == "sample" and site["name"] not in params:
                    if call and site["is_observed"] and site["fn"].shape():
                        site = site | {"value": jnp.zeros(site["fn"].shape())}  # not the old rows'
                    if mean:
                        found[name] = jnp.broadcast_to(_mean(site), _by_row(site).shape())
                    elif site["is_observed"]:
                        found[name] = _by_row(site).sample(key)
                    else:
                        found[name] = site["value"]
            return found

        batches = self._latent(draws), _keys(draws, rng)
        try:
            with tracing():  # refuses an index in the new data that is out of range
                trace(lambda: responses(*jax.tree.map(lambda x: jnp.asarray(x[0]), batches)))
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            raise InputError(
                "The model fails on new_data. Give every argument that has a value for each row. "
                "The observations are None unless given: if the model reads them, say for their "
                f"length, give any values of the new length. It says: {error}"
            ) from error
        found = over_draws(responses, *batches)
        for name, values in found.items():
            if np.isnan(values).any():
                cause = "its distribution has no mean, or " if mean else ""
                raise InputError(f"The prediction of {name!r} is NaN: {cause}new_data holds a NaN.")
        return found[self._observed[0]] if len(self._observed) == 1 == len(found) else found

    def log_priors(self, draws: Draws) -> dict[str, Array]:
        latent = self._latent(draws)

        def densities(params: Draws) -> dict[str, Any]:
            sites = self._sites(params)
            at = {name: (params[name], jnp.asarray(latent[name][0])) for name in params}
            return {n: [jnp.sum(sites[n]["fn"].log_prob(x)) for x in at[n]] for n in params}

        found = over_draws(densities, latent).items()
        fixed = {name: own for name, (own, of_first) in found if np.ptp(of_first) < 1e-9}
        return without_raw_effects(fixed, latent)
