"""The context in which a user's model is traced."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from credibly.errors import InputError

_lock = threading.RLock()  # NumPyro keeps its handlers in one global stack


@contextmanager
def tracing() -> Iterator[None]:
    """Float64, one thread at a time, and a plain error for code that JAX cannot trace."""
    with _lock, jax.enable_x64(), warnings.catch_warnings():
        # The search for a start reports such a value with its name and its row.
        warnings.filterwarnings("ignore", "Out-of-support values")
        try:
            yield
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                "JAX cannot trace this model. On anything that depends on a parameter, use "
                "jax.numpy in place of NumPy, SciPy and math, and jnp.where in place of `if`. "
                f"Wrap an array in jnp.asarray before a traced index. JAX says: {error}"
            ) from error
