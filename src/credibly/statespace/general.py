"""The state-space model of any distributions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpyro.distributions import Distribution

from credibly.errors import InputError
from credibly.modeling.arguments import check_function


@dataclass(frozen=True, eq=False)
class StateSpace:
    """A hidden state `x` and its observations `y`, at the times 0, 1, ...

        x[0] ~ initial
        x[t] ~ transition(x[t - 1], t)     for t = 1, 2, ...
        y[t] ~ observation(x[t], t)        for t = 0, 1, ...

    So `t` is always the row of `y` that the result belongs to. The functions take one state and
    return a NumPyro distribution; JAX traces them, so `t` is an integer that can index an array
    but cannot decide an `if`. A state is a number or an array, of floats or of integers. Batch
    axes of a distribution stand for independent components.

    Args:
        initial: The distribution of the state at the first row. It gives a state's shape.
        transition: Takes `(state, t)`, with the state at `t - 1`.
        observation: Takes `(state, t)`, with the state at `t`.
    """

    initial: Distribution
    transition: Callable[[Any, Any], Distribution]
    observation: Callable[[Any, Any], Distribution]

    def __post_init__(self) -> None:
        if not isinstance(self.initial, Distribution):
            raise InputError(
                "initial must be a NumPyro distribution, such as Normal(0, 1), not "
                f"{type(self.initial).__name__}. For a known first state give Delta(state)."
            )
        for name in ("transition", "observation"):
            if isinstance(function := getattr(self, name), Distribution):
                raise InputError(
                    f"{name} must be a function that returns a distribution, such as "
                    f"`lambda state, t: {type(function).__name__}(...)`."
                )
            check_function(function, name)
            try:
                inspect.signature(function).bind("state", "t")
            except TypeError:
                raise InputError(f"{name} must take (state, t), also if it ignores t.") from None
