"""Map free coordinates onto a parameter's support."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import biject_to

from credibly.errors import InputError
from credibly.modeling.protocols import Evaluation, Layout, Term


def bijection(name: str, support: Any) -> Any:
    """The transform from free coordinates onto `support`."""
    if getattr(support, "is_discrete", False):
        raise InputError(
            f"{name!r} is a discrete parameter, and gradients cannot move it. Sum it out: use "
            "dist.MixtureSameFamily for a mixture, or add the logsumexp over its values with "
            "numpyro.factor. If it is data, pass it as obs=; if it is a prediction, draw it after "
            "the fit."
        )
    try:
        return biject_to(support)
    except NotImplementedError:
        raise InputError(
            f"The support of {name!r} is {support!r}, which is no NumPyro constraint with a "
            "transform. Use one such as numpyro.distributions.constraints.positive, or write the "
            "parameter as a function of one that has such a support."
        ) from None


def constrain(name: str, support: Any, free: Any) -> tuple[Any, Any]:
    """The value on `support`, and the log of the Jacobian's determinant."""
    transform = bijection(name, support)
    value = transform(free)
    return value, jnp.sum(transform.log_abs_det_jacobian(free, value))


def layout_of(supports: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> Layout:
    """The layout of parameters with these natural shapes."""
    free = {}
    for name, shape in shapes.items():
        transform = bijection(name, supports[name])
        if len(shape) < transform.codomain.event_dim:
            raise InputError(f"{name!r} has shape {shape}: too few axes for {supports[name]!r}.")
        free[name] = tuple(transform.inverse_shape(shape))
    return Layout(free)


def constrain_all(layout: Layout, supports: Mapping[str, Any], position: Any) -> Evaluation:
    """The parameters at `position`, with their Jacobians as the terms."""
    evaluation = Evaluation([], {})
    for name, free in layout.split(position).items():
        evaluation.values[name], log_jacobian = constrain(name, supports[name], free)
        evaluation.terms.append(Term(name, log_jacobian))
    return evaluation
