"""The arguments that a NumPyro program is called with."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.errors import InputError
from credibly.modeling.arguments import as_numbers

_PANDAS_MARKS: tuple[str, ...] = ("Series", "DataFrame", "__array__", "dtype: ")
_LIST_MARKS = ("'list'", "non-tuple sequence")


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and (
        jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        or (value.shape == (2,) and value.dtype == np.uint32)
    )


@contextmanager
def blaming_the_call(fn: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Explains a failure if `fn` cannot take these arguments, or they are those of `MCMC.run`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if args and _is_key(args[0]):
            raise InputError(
                "The first argument is a random key, which MCMC.run takes and from_numpyro does "
                f"not. Leave it out, and give fit a seed=. The model says: {error}"
            ) from error
        if isinstance(error, ValueError):
            raise
        try:
            inspect.signature(fn).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise InputError(
                f"The model takes {inspect.signature(fn)}, and cannot be called so: {mismatch}. "
                "Give from_numpyro the model and then its arguments, and give fit its options."
            ) from error
        raise


def as_fitted(name: str, value: Any, fitted: Any) -> Any:
    """A new value of an argument. In the place of an array, a list or a column becomes one."""
    is_sequence = isinstance(value, list | tuple) or hasattr(value, "to_numpy")
    if is_sequence and isinstance(fitted, np.ndarray | jax.Array):
        array = as_numbers(f"new_data[{name!r}]", value)
        with jax.enable_x64():  # a traced index needs JAX's kind
            return jax.device_put(array) if isinstance(fitted, jax.Array) else array
    return value


@contextmanager
def blaming_containers(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Names the list or pandas object among `arguments` when an error bears its mark.

    They are not converted, as that could change the model: `Series.std` is not `ndarray.std`.
    """
    try:
        yield
    except (TypeError, IndexError) as error:
        for name, argument in arguments.items():
            kind = type(argument)
            if kind.__module__.startswith("pandas"):
                marks, fix = _PANDAS_MARKS, ".to_numpy() on it or its columns"
            elif kind is list:
                marks, fix = _LIST_MARKS, "np.asarray on it"
            else:
                continue
            if any(mark in str(error) for mark in marks):
                raise InputError(
                    f"{name} is a {kind.__name__}, which JAX cannot compute with. Call {fix}, and "
                    f"use jax.numpy on anything that depends on a parameter. JAX says: {error}"
                ) from error
        raise
