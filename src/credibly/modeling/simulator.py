"""A model that can only be simulated."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from credibly.common.options import check_flag
from credibly.errors import InputError, listed
from credibly.modeling import replicates
from credibly.modeling.arguments import check_function
from credibly.modeling.precision import upcast
from credibly.modeling.priors import PriorModel
from credibly.modeling.protocols import Draws
from credibly.modeling.summaries import Summarizer, flattened, skeleton

Simulate = Callable[[dict[str, Any], Any], Any]
Summary = Callable[[Any], Any]


class SimulatorModel(PriorModel):
    """See `from_simulator`."""

    def __init__(
        self,
        simulate: Simulate,
        prior: Mapping[str, Any],
        observed: Any,
        summary: Summary | None,
        jittable: bool,
    ) -> None:
        check_function(simulate, "simulate")
        _check_signature(simulate)
        if summary is not None:
            check_function(summary, "summary")
        check_flag("jittable", jittable)
        super().__init__(prior)
        self.simulate, self.observed, self.jittable = simulate, observed, jittable
        self.has_summary = summary is not None
        with jax.enable_x64(), np.errstate(all="ignore"):
            value = observed if summary is None else _summarized(summary, observed, jittable)
        like = skeleton(value)
        self.observed_summary = _checked(value, like, self.has_summary)
        self.summarize = Summarizer(summary, like, len(self.observed_summary))

    def __repr__(self) -> str:
        size = self.summarize.size
        compared = f"{size:,} number{'s' * (size > 1)} of the data"
        if self.has_summary:
            compared = f"{size:,} summar{'ies' if size > 1 else 'y'}"
        return f"<simulator of {listed(self.layout.shapes)}, compared by {compared}>"

    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Any:
        if new_data is not None or mean:
            raise InputError(
                "A simulator predicts only whole data sets like the observed one. Call predict() "
                "with no new_data and no kind."
            )
        make = replicates.in_jax if self.jittable else replicates.in_python
        return make(self.simulate, draws, rng)


def _check_signature(simulate: Simulate) -> None:
    try:
        signature = inspect.signature(simulate, follow_wrapped=False)
    except (TypeError, ValueError):  # a compiled function may have none
        return
    try:
        signature.bind("params", "rng")
    except TypeError:
        raise InputError(
            f"simulate must take (params, rng), and takes {signature}. Wrap it, as in "
            "lambda params, rng: simulate(**params, rng=rng)."
        ) from None


def _summarized(summary: Summary, observed: Any, jittable: bool) -> Any:
    """A summary is written for what the simulator returns, which may be an array for a list."""
    if isinstance(observed, np.ndarray | jax.Array):
        observed = upcast(observed.copy())  # a summary may sort in place
    try:
        return summary(observed)
    except Exception as error:
        try:
            return summary((jnp if jittable else np).asarray(np.array(observed)))
        except Exception:
            raise InputError(
                f"summary fails on the observed data, with {type(error).__name__}: {error}. Give "
                "the data in the form that simulate returns."
            ) from error


def _checked(value: Any, like: Any, has_summary: bool) -> NDArray[np.float64]:
    what = "The summary of the observed data" if has_summary else "observed"
    fix = "Change the summary" if has_summary else "Give a summary"
    try:
        if value is None or getattr(getattr(value, "dtype", None), "kind", "") == "c":
            raise TypeError("it is None" if value is None else "it is complex")
        vector = flattened(value, like).copy()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} must be real numbers, alone or in arrays, lists or dicts ({error}). {fix} "
            "so that it returns numbers."
        ) from None
    if not vector.size:
        raise InputError(f"{what} is empty, so there is nothing to compare a simulation with.")
    if (missing := np.flatnonzero(~np.isfinite(vector))).size:
        raise InputError(
            f"{what} has NaN or an infinity at {listed(missing, 5)} (counting from 0), which no "
            f"simulation can be near. {fix} so that it leaves out what is missing."
        )
    return vector


def from_simulator(
    simulate: Simulate,
    prior: Mapping[str, Any],
    observed: Any,
    summary: Summary | None = None,
    jittable: bool = False,
) -> SimulatorModel:
    """A model with no likelihood, only a way to make data, for `"abc"`.

    Args:
        simulate: Takes `(params, rng)` and returns one data set. It is any Python code, and `rng`
            is a NumPy generator. If it raises or returns NaN, that simulation counts as failed.
        prior: A NumPyro distribution for each parameter. It gives the shape and the support.
        observed: The data, in the form that `simulate` returns. They are summarised at once.
        summary: From a data set to a number, or a list, array or dict of numbers, always as many.
            Without it, all numbers of the data are compared, in order.
        jittable: Whether `simulate` is JAX code, which takes a key for `rng` and is vectorised.
    """
    return SimulatorModel(simulate, prior, observed, summary, jittable)
