"""Map free coordinates onto a parameter's support."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import biject_to

from credibly.errors import InputError
from credibly.modeling.lattice import lattice_of
from credibly.modeling.protocols import Evaluation, Layout, Term


def bijection(name: str, support: Any) -> Any:
    """The transform from free coordinates onto a continuous `support`."""
    try:
        return biject_to(support)
    except NotImplementedError:
        raise InputError(
            f"The support of {name!r} is {support!r}, which is no NumPyro constraint with a "
            "transform. Use one such as numpyro.distributions.constraints.positive, or write the "
            "parameter as a function of one that has such a support."
        ) from None


def constrain(
    name: str, support: Any, free: Any, summed: Callable[[Any], Any] = jnp.sum
) -> tuple[Any, Any]:
    """The value on `support`, and the log of the Jacobian's determinant, `summed` over entries."""
    if lattice := lattice_of(name, support):
        point, slopes = lattice.spread_out(free)
        value = jnp.floor(point).astype(int)
        return value, summed(slopes) + summed(jnp.where(support(value), 0.0, -jnp.inf))
    transform = bijection(name, support)
    value = transform(free)
    return value, summed(transform.log_abs_det_jacobian(free, value))


def release(name: str, support: Any, value: Any) -> Any:
    """The inverse of `constrain`, as one vector. A discrete value comes as a point in its cell."""
    if lattice := lattice_of(name, support):
        free, inside = lattice.free(value), support(jnp.floor(value))
    else:
        free, inside = bijection(name, support).inv(value), support(value)
    return jnp.where(jnp.all(inside), jnp.ravel(free), jnp.nan)


def free_shape(name: str, support: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    if lattice_of(name, support):
        return shape
    transform = bijection(name, support)
    if len(shape) < transform.codomain.event_dim:
        raise InputError(f"{name!r} has shape {shape}: too few axes for {support!r}.")
    return tuple(transform.inverse_shape(shape))


def layout_of(supports: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> Layout:
    """The layout of parameters with these natural shapes."""
    return Layout(
        {name: free_shape(name, supports[name], shape) for name, shape in shapes.items()},
        {name: lattice for name in shapes if (lattice := lattice_of(name, supports[name]))},
    )


def constrain_all(layout: Layout, supports: Mapping[str, Any], position: Any) -> Evaluation:
    """The parameters at `position`, with their Jacobians as the terms."""
    evaluation = Evaluation([], {})
    for name, free in layout.split(position).items():
        evaluation.values[name], log_jacobian = constrain(name, supports[name], free)
        evaluation.terms.append(Term(name, log_jacobian))
    return evaluation


def release_all(layout: Layout, supports: Mapping[str, Any], params: Mapping[str, Any]) -> Any:
    """The position of `params`."""
    return jnp.concatenate([release(name, supports[name], params[name]) for name in layout.shapes])
