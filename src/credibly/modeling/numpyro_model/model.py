"""A model from an unchanged NumPyro program."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from copy import copy
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Unit

from credibly.errors import InputError, listed
from credibly.modeling.centring import as_written, location_and_log_scale
from credibly.modeling.lattice import Lattice, lattice_of
from credibly.modeling.numpyro_model.calls import blaming_containers, blaming_the_call
from credibly.modeling.numpyro_model.draws import AtDraws, is_among, is_observation
from credibly.modeling.numpyro_model.handler import Address, Supply, ValueOf, address_of
from credibly.modeling.numpyro_model.imputation import spare_prior, sum_over
from credibly.modeling.numpyro_model.sites import (
    Site,
    check_latent,
    check_observation,
    plate_names,
    scan_index,
)
from credibly.modeling.precision import upcast, warn_of_lost_precision
from credibly.modeling.protocols import Axes, Evaluation, Layout, Placement, Term, total
from credibly.modeling.supports import constrain, free_shape, release
from credibly.modeling.tempering import power_in_words, raised
from credibly.modeling.tracing import UNTRACEABLE, tracing


class _Jacobian(Term):
    """A term that the change to free coordinates brings."""


# A term of ours leaves `scan` and `cond` as a deterministic site which, unlike a factor, is not
# touched by an enclosing plate, scale or mask.
_JACOBIAN, _SPARE_PRIOR = "_credibly_log_jacobian/", "_credibly_spare_prior/"
_KINDS: dict[str, type[Term]] = {_JACOBIAN: _Jacobian, _SPARE_PRIOR: Term}


def _free_shape(site: Site) -> tuple[int, ...]:
    shape = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
    return free_shape(site["name"], site["fn"].support, shape)


def _changed(name: str) -> InputError:
    return InputError(
        f"{name!r} is not as it was when the model was built: the data have changed its shape, "
        "its presence or its range. Call from_numpyro again."
    )


class NumPyroModel(AtDraws):
    """See `from_numpyro`."""

    power = 1.0

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]):
        if not callable(fn):
            raise InputError(f"from_numpyro takes the model function, not {type(fn).__name__}.")
        self._fn, self._args, self._kwargs = fn, args, kwargs
        self._named = {f"Argument {n + 1}": arg for n, arg in enumerate(args)} | kwargs
        warn_of_lost_precision(self._named)
        self._eager = False
        with blaming_the_call(fn, args, kwargs), tracing(), blaming_containers(self._named):
            self._inspect()

    def _inspect(self) -> None:
        with suppress(*UNTRACEABLE):
            jax.eval_shape(lambda zero: self._find_shapes(zero), 0.0)
            if all(lattice.low is not None for lattice in self.layout.lattices.values()):
                return
        # The model may need the result of jax.numpy on its data, as a shape or a limit. Computing
        # such results on the spot compiles each operation, so it is the second choice.
        self._eager = True
        jax.eval_shape(lambda zero: self._find_shapes(zero), 0.0)

    def _run(self, value_of: ValueOf) -> dict[str, Site]:
        program = handlers.trace(Supply(self._fn, value_of))
        with jax.ensure_compile_time_eval() if self._eager else nullcontext():
            return program.get_trace(*upcast(self._args), **upcast(self._kwargs))

    def _find_shapes(self, zero: jax.Array) -> None:
        free: dict[Address, tuple[int, ...]] = {}
        scanned, lattices = set(), dict[Address, Lattice]()

        def placeholder(address: Address, site: Site, spare: Any) -> Any:
            check_latent(site)
            free[address] = _free_shape(site)
            if scan_index(site) is not None:
                scanned.add(address)
            name, support = site["name"], site["fn"].support
            if lattice := lattice_of(name, support):
                lattices[address] = lattice
            return constrain(name, support, jnp.full(free[address], zero, float))[0]

        sites = self._run(placeholder)
        self._names: dict[Address, str] = {}
        shapes = {}
        for name, site in sites.items():
            if address := address_of(site):
                self._names[address] = name
                steps = site["value"].shape[:1] if address in scanned else ()
                shapes[name] = (*steps, *free[address])
            elif site["type"] == "sample":
                check_observation(site)
        self.layout = Layout(shapes, {self._names[a]: lattice for a, lattice in lattices.items()})
        self._observed = [
            n for n, site in sites.items() if n not in shapes and is_observation(site)
        ]
        self._has_factors = any(isinstance(site.get("fn"), Unit) for site in sites.values())
        observed = [sites[name]["value"] for name in self._observed]
        self._observed_arguments = [a for a in self._named.values() if is_among(a, observed)]
        reported = [
            n for n, site in sites.items() if n in shapes or site["type"] == "deterministic"
        ]
        self.axes = Axes({name: plate_names(sites[name]) for name in reported})

    def tempered(self, alpha: float) -> Self:
        """This model with its likelihood, every site with `obs=` and every factor, to a power."""
        if not (self._observed or self._has_factors):
            raise InputError("The model has no site with obs= and no factor, so nothing to temper.")
        other = copy(self)
        other.power = raised(self.power, alpha)
        return other

    def __repr__(self) -> str:
        tempered = power_in_words(self.power)
        return f"<NumPyro model of {listed(self.layout.shapes)}{tempered}>"

    def centre(self) -> Any:
        return np.zeros(self.layout.size)

    def log_jacobian(self, position: jax.Array) -> Any:
        return total(term for term in self.evaluate(position).terms if type(term) is _Jacobian)

    def position_of(self, params: Mapping[str, Any]) -> jax.Array:
        lattices, names = self.layout.lattices, self.layout.shapes
        values: dict[str, Any] = {
            k: jnp.floor(params[k]).astype(int) if k in lattices else params[k] for k in names
        }
        sites = self._sites(values)
        return jnp.concatenate([release(k, sites[k]["fn"].support, params[k]) for k in names])

    def evaluate(self, position: jax.Array) -> Evaluation:
        return self._evaluate(self.layout.split(position), lambda name, site, free: free)

    def evaluate_centred(self, position: jax.Array, centring: Any) -> tuple[Evaluation, Placement]:
        parts, owners, jacobians = self.layout.split(position), self.layout.owners, []
        placed = {name: (part, 0.0, 0.0) for name, part in parts.items()}

        def uncentred(name: str, site: Site, free: Any) -> Any:
            own = centring[np.flatnonzero(owners == name)].reshape(free.shape)
            is_as_written = isinstance(own, np.ndarray) and (own == 1).all()
            if not is_as_written and (prior := location_and_log_scale(site["fn"])):
                free, log_jacobian = as_written(free, own, *prior)
                placed[name] = free, *prior
                jacobians.append(_Jacobian(name, log_jacobian))
            return free

        terms, values = self._evaluate(parts, uncentred)
        rows = [[jnp.broadcast_to(x, parts[k].shape).ravel() for x in placed[k]] for k in parts]
        columns = (jnp.concatenate(column, dtype=float) for column in zip(*rows, strict=True))
        return Evaluation(terms + jacobians, values), Placement(*columns)

    def _evaluate(
        self, parts: Mapping[str, jax.Array], moved: Callable[[str, Site, Any], Any]
    ) -> Evaluation:
        """`moved` changes the free coordinates of each site that is in no `scan` or `cond`."""
        terms: list[Term] = []

        def natural(address: Address, site: Site, spare: Any) -> Any:
            if address not in self._names:
                raise _changed(site["name"])
            name, index = self._names[address], scan_index(site)
            free = parts[name] if index is None else parts[name][index]
            lattice = lattice_of(name, site["fn"].support)
            is_same = lattice is None or lattice.equals(self.layout.lattices.get(name))
            if free.shape != _free_shape(site) or not is_same:
                raise _changed(name)
            free = free if address.flow else moved(name, site, free)
            # The support is read afresh, because it may depend on other parameters.
            summed = jnp.sum if spare is None else partial(sum_over, ~spare)
            value, log_jacobian = constrain(name, site["fn"].support, free, summed)
            own = {_JACOBIAN: log_jacobian}
            if spare is not None:
                own[_SPARE_PRIOR] = sum_over(spare, spare_prior(site, free))
            for mark, term in own.items():
                if address.flow:
                    numpyro.deterministic(mark + name, term)
                else:
                    terms.append(_KINDS[mark](name, term))
            return value

        sites = self._run(natural)
        for name in self.axes.dims:
            if name not in sites or jnp.ndim(sites[name]["value"]) != len(self.axes.dims[name]):
                raise _changed(name)
        for name, site in sites.items():
            if mark := next((mark for mark in _KINDS if mark in name), None):
                parameter = name.partition(mark)[2]
                if site["value"].ndim and len(site["value"]) != len(parts[parameter]):
                    raise _changed(parameter)
                terms.append(_KINDS[mark](parameter, site["value"]))
            elif site["type"] == "sample":
                with blaming_containers(self._named):
                    # NumPyro checks a NumPy value in NumPy, which fails if the support is traced.
                    log_density = site["fn"].log_prob(jnp.asarray(site["value"]))
                if site["scale"] is not None:
                    log_density = site["scale"] * log_density
                if self.power != 1 and site["is_observed"] and name not in parts:
                    log_density = self.power * log_density
                is_data = name not in parts and not isinstance(site["fn"], Unit)
                terms.append(Term(name, log_density, {name: site["value"]} if is_data else None))
        return Evaluation(terms, {name: sites[name]["value"] for name in self.axes.dims})


def from_numpyro(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NumPyroModel:
    """A model from a NumPyro function and the arguments to call it with.

    Its parameters are the latent `sample` sites. Discrete ones are fitted by `"gibbs"`, also if
    they are marked for enumeration. A `param` site keeps its first value.

    Args:
        fn: The model, unchanged.
        *args: As for `MCMC.run`, without the key. They are read again at each fit.
        **kwargs: Likewise.
    """
    return NumPyroModel(fn, args, kwargs)
