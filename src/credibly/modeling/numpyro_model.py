"""A model from an unchanged NumPyro program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Unit

from credibly.errors import InputError
from credibly.modeling.precision import upcast, warn_of_lost_precision
from credibly.modeling.protocols import Axes, Evaluation, Layout, Term
from credibly.modeling.supports import bijection, constrain
from credibly.modeling.tracing import tracing

Site = dict[str, Any]

# A Jacobian travels as a deterministic site, which leaves `scan` and `cond` with its parameter
# and, unlike a factor, is not touched by an enclosing plate, scale or mask.
_JACOBIAN = "_log_jacobian/"


def _is_latent(site: Site) -> bool:
    # A site that `handlers.substitute` or `handlers.do` fixes has a value, yet is not observed.
    return site["type"] == "sample" and site["value"] is None


def _scan_index(site: Site) -> Any:
    return site["infer"].get("_scan_current_index")


def _refuse_randomness(site: Site) -> None:
    if site["type"] == "plate" and site["value"] is None and site["args"][1] is not None:
        size, subsample_size = site["args"]
        if subsample_size != size:
            raise InputError(
                f"The plate {site['name']!r} subsamples its rows, which would make the density "
                "random. Remove subsample_size."
            )


def _check_observation(site: Site) -> None:
    """Refuse the classic slip: a column against a vector, which pairs every row with every row."""
    name, value, fn = site["name"], jnp.shape(site["value"]), site["fn"]
    rows = value[: len(value) - fn.event_dim]
    try:
        paired = np.broadcast_shapes(rows, fn.batch_shape)
    except ValueError:
        paired = None
    n = int(np.prod(rows))
    if paired is None or (n > 1 and n in rows and paired.count(n) > 1):
        outcome = "They do not match" if paired is None else f"They broadcast to {paired}"
        raise InputError(
            f"The observations of {name!r} have shape {value}, and their distribution has shape "
            f"{fn.shape()}. {outcome}. Give both the same shape; .ravel() flattens a column."
        )


def _plate_names(site: Site) -> list[str | None]:
    names: list[str | None] = [None] * jnp.ndim(site["value"])
    event_dim = site["fn"].event_dim if site["type"] == "sample" else 0
    for frame in site.get("cond_indep_stack", ()):
        axis = len(names) + frame.dim - event_dim
        if axis >= 0 and jnp.shape(site["value"])[axis] == frame.size:
            names[axis] = frame.name
    return names


class NumPyroModel:
    """See `from_numpyro`."""

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]):
        if not callable(fn):
            raise InputError(f"from_numpyro takes the model function, not {type(fn).__name__}.")
        self._fn, self._args, self._kwargs = fn, args, kwargs
        warn_of_lost_precision({f"Argument {n + 1}": arg for n, arg in enumerate(args)} | kwargs)
        with tracing():
            jax.eval_shape(lambda: self._find_shapes())

    def _run(self, value_of: Callable[[Site], Any]) -> dict[str, Site]:
        def substitute(site: Site) -> Any:
            _refuse_randomness(site)
            return value_of(site) if _is_latent(site) else None

        program = handlers.trace(handlers.substitute(self._fn, substitute_fn=substitute))
        return program.get_trace(*upcast(self._args), **upcast(self._kwargs))

    def _find_shapes(self) -> None:
        shapes: dict[str, tuple[int, ...]] = {}
        scanned = set()

        def placeholder(site: Site) -> Any:
            name, fn = site["name"], site["fn"]
            shape = fn.shape(site["kwargs"].get("sample_shape", ()))
            transform = bijection(name, fn.support)
            shapes[name] = tuple(transform.inverse_shape(shape))
            if _scan_index(site) is not None:
                scanned.add(name)
            return transform(jnp.zeros(shapes[name]))

        sites = self._run(placeholder)
        for name in scanned:
            shapes[name] = (len(sites[name]["value"]), *shapes[name])
        for name, site in sites.items():
            if site["type"] == "sample" and name not in shapes:
                _check_observation(site)
        self.layout = Layout(shapes)
        self._reported = [n for n, s in sites.items() if n in shapes or s["type"] == "deterministic"]
        self.axes = Axes({name: _plate_names(sites[name]) for name in self._reported})

    def centre(self) -> Any:
        return np.zeros(self.layout.size)

    def evaluate(self, position: jax.Array) -> Evaluation:
        parts = self.layout.split(position)

        def natural(site: Site) -> Any:
            name, index = site["name"], _scan_index(site)
            free = parts[name] if index is None else parts[name][index]
            # The support is read afresh, because it may depend on other parameters.
            value, log_jacobian = constrain(name, site["fn"].support, free)
            numpyro.deterministic(_JACOBIAN + name, log_jacobian)
            return value

        sites = self._run(natural)
        terms = [Term(name, sites[_JACOBIAN + name]["value"]) for name in parts]
        for name, site in sites.items():
            if site["type"] == "sample":
                log_density = site["fn"].log_prob(site["value"])
                if site["scale"] is not None:
                    log_density = site["scale"] * log_density
                is_data = name not in parts and not isinstance(site["fn"], Unit)
                terms.append(Term(name, log_density, {name: site["value"]} if is_data else None))
        return Evaluation(terms, {name: sites[name]["value"] for name in self._reported})


def from_numpyro(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NumPyroModel:
    """A model from a NumPyro function and the arguments to call it with.

    The arguments are read again at each fit. Discrete latent sites are refused: sum them out.
    """
    return NumPyroModel(fn, args, kwargs)
