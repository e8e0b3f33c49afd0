"""A simplified graph computes what plain JAX computes, and its structure ignores only data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.experimental.ode import odeint

from credibly import InputError, from_density
from credibly.compiler.simplify import trace
from credibly.methods.target import Target

POSITION = np.array([0.3, -1.2, 0.7])
DATA = np.array([1.7, -0.4, 2.6])

# Each step makes a vector of three from two earlier ones. Many meet a rule of simplification.
STEPS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / (1 + b**2),
    "negate": lambda a, b: 0 - a,
    "reciprocal": lambda a, b: 1 / jnp.exp(jnp.sin(a)),
    "log_exp": lambda a, b: jnp.log(jnp.exp(jnp.tanh(a))),
    "softplus": lambda a, b: jax.nn.softplus(a),
    "where": lambda a, b: jnp.where(DATA > 0, a, b),
    "where_all": lambda a, b: jnp.where((DATA > -9) & True, a, b),
    "where_none": lambda a, b: jnp.where((a != a) | (a == np.inf), a, b),
    "gather": lambda a, b: a[np.array([2, 2, -3])],
    "scatter": lambda a, b: a.at[np.array([0, 0, 1])].add(b),
    "reverse": lambda a, b: a[::-1],
    "outer": lambda a, b: (a[:, None] * b).T.sum(1),
    "square": lambda a, b: jnp.broadcast_to(a, (3, 3)).T[0] + jnp.broadcast_to(b, (3, 3))[1],
    "total": lambda a, b: jnp.full(3, a.sum()),
    "join": lambda a, b: jnp.concatenate([a[:1], b[1:]]),
    "stop": lambda a, b: lax.stop_gradient(a) * b,
    "integer": lambda a, b: a * (jnp.arange(3) - 1).astype(float),
    "scan": lambda a, b: lax.scan(lambda c, x: (jnp.sin(c) + x,) * 2, b[0], a)[1],
    "cond": lambda a, b: lax.cond(DATA[0] > 0, lambda: a * DATA, lambda: b),
}
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 11), st.integers(0, 11)),
    min_size=1,
    max_size=8,
)


def run(program, x, data=DATA):
    values = [jnp.zeros(3), jnp.ones(3), jnp.asarray(data), x]
    for name, first, second in program:
        values.append(STEPS[name](values[~first % len(values)], values[~second % len(values)]))
    return sum(jnp.sin(value) @ np.array([1.0, 2.0, 3.0]) for value in values)


def assert_as_plain_jax(function, position=POSITION):
    with jax.enable_x64():
        graph = Target(from_density(lambda p: function(p["x"]), {"x": position})).gradient
        both = jax.jit(lambda data, x: (graph.bind(data)(x), jax.value_and_grad(function)(x)))
        found, expected = both(graph.data, position)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11, equal_nan=False)


@pytest.mark.slow
@settings(max_examples=40)
@given(PROGRAMS)
def test_value_and_gradient_are_plain_jaxs(program):
    assert_as_plain_jax(lambda x: run(program, x))


def test_every_step_on_every_kind_of_operand():
    def function(x):
        operands = [jnp.zeros(3), jnp.ones(3), jnp.asarray(DATA), x]
        pairs = [(operands[2], operands[1]), (x, operands[0]), (operands[1], x)]
        results = [step(*pair) for step in STEPS.values() for pair in pairs]
        return jnp.sin(jnp.concatenate(results) + np.arange(3 * len(results))).sum()

    assert_as_plain_jax(function)


@settings(max_examples=20)
@given(PROGRAMS)
def test_a_graph_runs_on_the_data_of_another_of_its_structure(program):
    other = 1.3 * DATA + 0.1
    with jax.enable_x64():
        first, second = (trace(lambda x, d=d: run(program, x, d), (3,)) for d in (DATA, other))
        assert first.structure == second.structure
        both = jax.jit(lambda data, x: (first.bind(data)(x)[0], run(program, x, other)))
        found, expected = both(second.data, POSITION)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x**n,
        lambda x, n: x[: n - 1].sum(),
        lambda x, n: x * n - x if n == 2 else x - x * n,
        lambda x, n: lax.scan(lambda c, y: (c * (n + 0.25) + y, None), 0.0, x)[0],
        lambda x, n: lax.cond(x[0] > 0, lambda: x * (DATA + n), lambda: x),
    ],
)
def test_graphs_that_compute_different_things_differ_in_structure_or_data(function, x64):
    first, second = (trace(lambda x, n=n: function(x, n), (3,)) for n in (2, 3))
    stand_in = first if first.structure == second.structure else second
    np.testing.assert_allclose(stand_in.bind(second.data)(POSITION)[0], function(POSITION, 3))


def test_a_custom_derivative_is_kept():
    @jax.custom_vjp
    def steep(x):
        return jnp.sin(x)

    steep.defvjp(lambda x: (jnp.sin(x), None), lambda _, g: (5 * g,))
    flat = jax.custom_jvp(jnp.cos)
    flat.defjvps(lambda t, *_: t / 7)
    assert_as_plain_jax(lambda x: jnp.sum(steep(x) * flat(x * DATA)))


def test_a_custom_derivative_may_index_its_constant_operands():
    times = np.arange(3.0)
    assert_as_plain_jax(lambda x: odeint(lambda z, t: -z * x, jnp.ones(3), jnp.array(times)).sum())


def test_work_on_the_data_alone_and_idle_steps_leave_no_node(x64):
    def function(x):
        weights = jnp.log(jnp.abs(DATA)).sum() * jnp.ones(3)
        return jnp.where(x == x, jnp.sin(x * 1 + 0) * weights + jnp.sin(x), jnp.exp(x))

    assert [node.primitive.name for node in trace(function, (3,)).nodes] == ["sin", "mul", "add"]


def test_a_test_for_nan_is_kept_where_a_nan_can_arise(x64):
    graph = trace(lambda x: jnp.log(x) == jnp.log(x), (3,))
    assert graph.bind()(POSITION)[0].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda x: x[np.array([0, 3])], "Index 3 in row 1 "),
        (lambda x: x[np.array([-4, 0])], "Index -4 in row 0 "),
        (lambda x: x[jnp.array([0, 2]) + 1], "Index 3 in row 1 "),
        (lambda x: jnp.outer(x, x[:2])[np.array([2, 2]), np.array([1, 2])], "Index 2 .* size 2"),
        (lambda x: x[3], "Index 3 "),
    ],
)
def test_an_index_out_of_range_is_refused(read, message, x64):
    with pytest.raises(InputError, match=message):
        trace(read, (3,))


def test_an_index_that_the_user_clips_is_allowed(x64):
    graph = trace(lambda x: x.at[np.array([0, 9])].get(mode="clip"), (3,))
    assert graph.bind()(POSITION)[0].tolist() == [0.3, 0.7]
