"""The structure that is read off a graph, against changing one entry at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credibly.compiler.dependence import Dependence
from credibly.compiler.narrow import narrowed
from credibly.compiler.simplify import trace

pytestmark = pytest.mark.usefixtures("x64")

TABLE = np.arange(12.0).reshape(4, 3) ** 1.5


def label(x):
    return jnp.floor(x).astype(int) % 4


APART = {
    "elementwise": lambda x: jnp.where(x > 1, jnp.tanh(x), x**2),
    "rearranged": lambda x: jnp.concatenate([x[::-1], jnp.ones(2)]).reshape(2, 3).T,
    "looked up": lambda x: jnp.asarray(TABLE)[label(x)],
    "by known indices": lambda x: x[np.array([3, 3, 0])],
    "along an axis": lambda x: jnp.take_along_axis(TABLE @ TABLE.T, label(x)[:, None], 1),
    "one-hot": lambda x: jax.nn.one_hot(label(x), 4) @ TABLE,
    "a batched product": lambda x: jnp.einsum("ij,ik->ikj", x[:, None] * TABLE, TABLE),
    "summed within": lambda x: jnp.sum(x[:, None] * TABLE, axis=1),
}
JOINED = {
    "a product": lambda x: x @ TABLE,
    "neighbours": lambda x: x[1:] * x[:-1],
    "a running sum": jnp.cumsum,
    "looked up in itself": lambda x: x[label(x)],
    "sorted": jnp.sort,
    "a loop": lambda x: jax.lax.scan(lambda a, b: (b, a * b), 1.0, x)[1],
}


def owners_of(function):
    graph = trace(function, (4,), final=True)
    return Dependence(graph, np.arange(4)).owners(graph.outputs[0])


@pytest.mark.parametrize("name", APART)
def test_each_number_changes_with_its_owner_alone(name):
    function, start = jax.jit(APART[name]), np.array([0.5, 1.5, 2.5, 3.5])
    owners = owners_of(APART[name])
    for entry, step in enumerate(np.eye(4)):
        changed = function(start + step) != function(start)
        assert changed.any() == (owners == entry).any()
        assert (owners[changed] == entry).all()


@pytest.mark.parametrize("name", JOINED)
def test_entries_that_meet_are_seen(name):
    assert owners_of(JOINED[name]) is None


def test_summands_add_up_and_keep_their_multiples():
    graph = trace(lambda x: jnp.sum(x[0] ** 3 + TABLE) + 2 * (x @ x) + jnp.sin(x).sum(), (4,))
    parts = graph.select(list(Dependence(graph, np.arange(4)).summands(graph.outputs[0])))
    x = np.array([0.5, 1.5, 2.5, 3.5])
    assert len(parts.outputs) == 3
    assert sum(map(np.sum, parts.bind()(x))) == pytest.approx(graph.bind()(x)[0])


@pytest.mark.parametrize("name", APART | JOINED)
def test_a_narrowed_graph_agrees_to_float32(name):
    graph = trace(lambda x: jnp.sum(jnp.exp((APART | JOINED)[name](x) / 3000)), (4,), final=True)
    x = np.array([0.51, 1.52, 2.53, 3.54])
    exact, rounded = (jax.jit(g.bind())(x)[0] for g in (graph, narrowed(graph)))
    assert rounded.dtype == np.float64
    assert 0 < abs(rounded / exact - 1) < 1e-6
