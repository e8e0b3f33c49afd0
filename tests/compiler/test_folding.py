"""Each NumPy rule gives what XLA gives for the primitive that it stands in for."""

import jax
import numpy as np
import pytest
from jax import lax

from credibly.compiler import folding
from credibly.compiler.graph import Constant

pytestmark = pytest.mark.usefixtures("x64")

FLOATS = np.array([-np.inf, -3, -2.5, -1, -0.0, 0.0, 1e-9, 0.5, 1, 2, 7.25, 800, np.inf, np.nan])
INTEGERS = np.array([-7, -2, -1, 1, 2, 3, 7, 2**40])
FLAGS = np.array([False, True])
BLOCK = np.arange(24.0).reshape(2, 3, 4) - 5

KINDS = {
    **dict.fromkeys(["ceil", "cos", "exp", "expm1", "floor", "is_finite", "lgamma"], (FLOATS,)),
    **dict.fromkeys(["log", "log1p", "logistic", "sin", "sqrt", "tanh", "pow"], (FLOATS,)),
    **dict.fromkeys(["abs", "neg", "sign", "square"], (FLOATS, INTEGERS)),
    **dict.fromkeys(["add", "sub", "mul", "div", "rem", "max", "min"], (FLOATS, INTEGERS)),
    **dict.fromkeys(["eq", "ne", "ge", "gt", "le", "lt"], (FLOATS, INTEGERS, FLAGS)),
    **dict.fromkeys(["and", "or", "not"], (INTEGERS, FLAGS)),
}
BINARY = {"add", "sub", "mul", "div", "rem", "max", "min", "pow", "and", "or"}
BINARY |= {"eq", "ne", "ge", "gt", "le", "lt"}

CASES = [
    (
        name,
        getattr(lax, name, None) or getattr(lax, f"bitwise_{name}"),
        np.meshgrid(values, values) if name in BINARY else [values],
    )
    for name, kinds in KINDS.items()
    for values in kinds
]
CASES += [
    ("add_any", jax.interpreters.ad.add_jaxvals, [FLOATS, FLOATS[::-1]]),
    ("copy", lax.copy_p.bind, [FLOATS]),
    ("stop_gradient", lax.stop_gradient, [FLOATS]),
    ("convert_element_type", lambda x: lax.convert_element_type(x, int), [FLOATS[1:-2]]),
    ("convert_element_type", lambda x: lax.convert_element_type(x, bool), [FLOATS]),
    ("convert_element_type", lambda x: lax.convert_element_type(x, np.float32), [INTEGERS]),
    ("select_n", lax.select_n, [FLOATS > 0, FLOATS, -FLOATS]),
    ("select_n", lax.select_n, [np.int32([2, 0, 1]), *BLOCK[0].T[:3]]),
    ("broadcast_in_dim", lambda x: lax.broadcast_in_dim(x, (3, 2, 4), (0, 2)), [BLOCK[0, :, :1]]),
    ("concatenate", lambda *xs: lax.concatenate(xs, 1), [BLOCK, BLOCK[:, :1]]),
    (
        "dynamic_slice",
        lambda x, *at: lax.dynamic_slice(x, at, (2, 2)),
        [BLOCK[0], *INTEGERS[[3, 6]]],
    ),
    ("gather", lambda x, at: x[at], [FLOATS, np.array([[3, 0], [13, 3]])]),
    ("integer_pow", lambda x: lax.integer_pow(x, -3), [FLOATS]),
    ("integer_pow", lambda x: lax.integer_pow(x, 3), [INTEGERS]),
    ("iota", lambda: lax.broadcasted_iota(np.int32, (2, 3, 4), 1), []),
    ("reduce_and", lambda x: lax.reduce_and(x, (0, 2)), [BLOCK > -3]),
    ("reduce_or", lambda x: lax.reduce_or(x, (1,)), [BLOCK > 9]),
    ("reduce_max", lambda x: lax.reduce_max(x, (0,)), [FLOATS.reshape(2, 7)]),
    ("reduce_min", lambda x: lax.reduce_min(x, (1,)), [FLOATS.reshape(2, 7)]),
    ("reduce_sum", lambda x: lax.reduce_sum(x, (0, 2)), [BLOCK]),
    ("reduce_sum", lambda x: lax.reduce_sum(x, (0,)), [np.int8([100, 100])]),
    ("reshape", lambda x: lax.reshape(x, (6, 4)), [BLOCK]),
    ("reshape", lambda x: lax.reshape(x, (4, 6), (2, 0, 1)), [BLOCK]),
    ("rev", lambda x: lax.rev(x, (0, 2)), [BLOCK]),
    ("slice", lambda x: lax.slice(x, (0, 1, 1), (1, 3, 4), (1, 1, 2)), [BLOCK]),
    ("squeeze", lambda x: lax.squeeze(x, (1,)), [BLOCK[:1, :1]]),
    ("stack", lambda *xs: jax.numpy.stack(xs, 1), [BLOCK, -BLOCK]),
    ("transpose", lambda x: lax.transpose(x, (2, 0, 1)), [BLOCK]),
]


def folded(name, function, operands):
    """The fold of the last `name` in `function`, on the operands that XLA would give it."""
    closed = jax.make_jaxpr(function)(*operands)
    equation = [e for e in closed.eqns if e.primitive.name == name][-1]
    before = closed.jaxpr.replace(outvars=equation.invars, debug_info=None)
    arguments = jax.core.eval_jaxpr(before, closed.consts, *operands)
    constants = [Constant(np.asarray(argument)) for argument in arguments]
    return folding.fold(name, equation.params, constants, equation.outvars[0].aval)


@pytest.mark.parametrize(("name", "function", "operands"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_agrees_with_lax(name, function, operands):
    expected = np.asarray(function(*operands))
    np.testing.assert_allclose(
        folded(name, function, operands), expected, rtol=1e-12, atol=1e-14, strict=True
    )


def test_every_rule_has_a_case():
    assert {name for name, *_ in CASES} >= {*folding.ELEMENTWISE, *folding.SHAPING}


@pytest.mark.parametrize(
    ("name", "function", "operands"),
    [
        ("gather", lambda x, at: x.at[at].get(mode="clip"), [FLOATS, np.array([0, 99])]),
        ("reduce_max", lambda x: lax.reduce_max(x, (0,)), [np.ones((2, 0))]),
        ("exp", lax.exp, [np.array([1j])]),
        ("erf_inv", lax.erf_inv, [FLOATS]),
    ],
)
def test_what_no_rule_covers_is_left_to_xla(name, function, operands):
    assert folded(name, function, operands) is None
