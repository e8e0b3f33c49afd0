import threading

import jax
import numpy as np
import pytest

from credibly.compiler import xla
from credibly.compiler.loops import as_loop
from credibly.compiler.simplify import trace

pytestmark = pytest.mark.usefixtures("x64")


def build(key, function, *arguments):
    return xla.compiled(key, lambda: jax.jit(function).lower(*arguments), level=0).result()


def test_one_kernel_may_have_unread_and_empty_arguments():
    def function(x, unread, empty):
        return (jax.lax.fori_loop(0, 5, lambda _, y: 2 * y, x),)

    arguments = np.arange(3.0), np.ones(4), np.ones(0)
    program = build(object(), xla.as_one_kernel(function), *arguments)
    np.testing.assert_array_equal(program(*arguments)[0], [0, 32, 64])


def test_an_option_that_this_jax_lacks_is_left_out(monkeypatch):
    monkeypatch.setitem(xla._CPU_OPTIONS, "xla_cpu_of_another_version", True)
    assert build(object(), lambda x: x + 1, 1.0)(2.0) == 3


def test_only_the_latest_programs_are_kept(monkeypatch):
    monkeypatch.setattr(xla, "_KEPT_PROGRAMS", 2)
    monkeypatch.setattr(xla, "_programs", type(xla._programs)())
    programs = [build(key, lambda x: x + 1, 1.0) for key in "abacab"]
    assert programs[0] is programs[2] is programs[4]
    assert programs[1] is not programs[5]


@pytest.mark.parametrize(
    ("owner", "step", "fault"),
    [(threading.Thread, "start", KeyboardInterrupt), (xla, "_compile", MemoryError)],
)
def test_a_compilation_that_never_began_or_failed_is_tried_again(owner, step, fault, monkeypatch):
    def fail(*_):
        raise fault

    key = object()
    with monkeypatch.context() as patch, pytest.raises(fault):  # noqa: PT012
        patch.setattr(owner, step, fail)
        build(key, lambda x: x + 1, 1.0)
    program = xla.compiled(key, lambda: jax.jit(lambda x: x + 1).lower(1.0), level=0)
    assert program.result(timeout=120)(2.0) == 3


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((7,), 0), ((3, 4), 1), ((3, 4), 0), ((0,), 0)])
def test_a_running_sum_as_a_loop(rng, shape, axis, reverse):
    x, turn = rng.normal(size=shape), (lambda a: np.flip(a, axis)) if reverse else np.asarray
    graph = trace(lambda x: jax.lax.cumsum(x, axis, reverse), shape)
    np.testing.assert_allclose(graph.bind(stand_in=as_loop)(x)[0], turn(turn(x).cumsum(axis)))
