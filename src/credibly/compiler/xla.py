"""Compile with the XLA options that suit a program, and keep the most recent programs."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from credibly.compiler.cost import operations
from credibly.compiler.graph import Graph
from credibly.compiler.loops import as_loop
from credibly.errors import InputError

_MOST_WORK_IN_ONE_KERNEL = 2_000_000
"""For one gradient. Past it, the runtime's threads and libraries gain more than dispatch costs."""
_KEPT_PROGRAMS = 32
_DROPS_PER_CLEARING = 64

# The older emitters compile two to three times faster, and their code runs as fast.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter",  # it makes two loops of every sum
}

# Primitives that XLA turns into plain loops, with no call into its runtime.
_SELF_CONTAINED = frozenset(
    """abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh bitcast_convert_type
    broadcast_in_dim ceil clamp closed_call concatenate cond convert_element_type copy cos cosh
    cumlogsumexp cummax cummin cumprod cumsum custom_jvp_call digamma div dot_general dynamic_slice
    dynamic_update_slice eq erf erf_inv erfc exp exp2 expm1 floor gather ge gt integer_pow iota
    is_finite jit le lgamma log log1p logistic lt max min mul ne neg not or pad pow reduce_and
    reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt scan scatter
    scatter-add select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh slice
    split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose unstack while xor
    """.split()  # noqa: SIM905
)

_programs: OrderedDict[Hashable, Future[Any]] = OrderedDict()
_lock = threading.Lock()
_drops = count(1)
_unknown_options: set[str] = set()


def fits_one_kernel(graph: Graph) -> bool:
    """Whether `as_one_kernel` can take a function that binds `graph` with `as_loop`."""
    primitives = operations(node for node in graph.nodes if not as_loop(node))
    return jax.default_backend() == "cpu" and _SELF_CONTAINED.issuperset(primitives)


def suits_one_kernel(graph: Graph, other_work: float = 0) -> bool:
    """Whether it fits one, and is faster so. A loop counts once, as each pass pays the dispatch."""
    work = other_work + sum(operations(graph.nodes, repeat_loops=False).values())
    return work < _MOST_WORK_IN_ONE_KERNEL and fits_one_kernel(graph)


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Has XLA emit `function`, loops and all, as one piece of machine code.

    XLA's CPU runtime otherwise dispatches each operation apart, which costs a small model several
    times its arithmetic. XLA marks tiny loops in this way by itself. `function` returns a tuple,
    and the result has one more entry, of no use.
    """

    def reading_all(*arguments: Any) -> Any:
        # XLA aborts the process if it finds that such a kernel never reads one of its arguments.
        arguments = jax.tree.map(lambda a: a if a.size else jnp.zeros_like(a), arguments)
        corners = [a[(0,) * a.ndim] for a in jax.tree.leaves(arguments) if a.size]
        return *function(*arguments), sum(corner.astype(float) for corner in corners)

    def marked(*arguments: Any) -> Any:
        first, *rest = jax.jit(reading_all)(*arguments)
        return set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *rest

    return marked


def _compile(lowered: Any, level: int) -> Any:
    if jax.default_backend() != "cpu":
        return lowered.compile()
    wanted = _CPU_OPTIONS | {"xla_backend_optimization_level": level}
    while True:
        options = {name: value for name, value in wanted.items() if name not in _unknown_options}
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            refused = options.keys() & set(re.findall(r"xla_\w+", str(error)))
            if not refused:
                raise
            _unknown_options.update(refused)


def _keep(key: Hashable, program: Future[Any]) -> None:
    is_due = False
    with _lock:
        _programs[key] = program
        while len(_programs) > _KEPT_PROGRAMS:
            _programs.popitem(last=False)
            is_due |= next(_drops) % _DROPS_PER_CLEARING == 0
    if is_due:
        # JAX keeps its own functions traced at every shape that they have met, without limit. This
        # leaves `_programs` whole, and costs a user's jitted function one more compilation.
        jax.clear_caches()


def compiled(key: Hashable, lower: Callable[[], Any], level: int) -> Future[Any]:
    """The program known by `key`, or else `lower()` compiling in the background.

    `level` is LLVM's: 0 compiles about twice as fast as 2 and runs several times slower.
    """
    key = (key, level, jax.default_device.value)
    with _lock:
        if (kept := _programs.get(key)) and not (kept.done() and kept.exception()):
            _programs.move_to_end(key)
            return kept
    lowered, future = lower(), Future[Any]()

    def work() -> None:
        try:
            with jax.enable_x64():
                future.set_result(_compile(lowered, level))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name="credibly-compile").start()
    _keep(key, future)  # only now, or after Ctrl-C every later fit might wait for it in vain
    return future


def first_result(program: Future[Any], *arguments: Any) -> Any:
    """Runs a program, in any thread, once it is compiled."""
    try:
        with jax.enable_x64():
            return np.asarray(program.result()(*arguments)[0])
    except jax.errors.JaxRuntimeError as error:
        if "float32" not in str(error):
            raise
        raise InputError(
            "A callback in the model ran in float32, as JAX runs it on a thread of its own. "
            "Call jax.config.update('jax_enable_x64', True) first, and return float64."
        ) from error
