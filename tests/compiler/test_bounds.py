import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from credibly import InputError
from credibly.compiler.simplify import trace

pytestmark = pytest.mark.usefixtures("x64")

CODES = np.array([0, 2, 1, 2])
LOOKUPS = {
    "scanned": lambda x, codes: lax.scan(lambda s, code: (s + x[code], None), 0.0, codes)[0],
    "from a table": lambda x, codes: x[
        jnp.asarray(codes.reshape(2, 2))[[0, 0, 1, 1], [0, 1, 0, 1]]
    ],
    "from rows": lambda x, codes: x[jnp.asarray(codes.reshape(2, 2))[np.array([1, 0])]],
}


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_an_indirect_index_is_checked(lookup):
    graph = trace(lambda x: jnp.sum(lookup(x, CODES)), (3,))
    assert graph.bind()(np.array([1.0, 10, 100])) == [211]
    with pytest.raises(InputError, match=r"Index 3 .*out of range"):
        trace(lambda x: lookup(x, CODES + 1), (3,))


def test_a_broadcast_may_permute_axes():
    x = np.arange(6.0).reshape(2, 3)
    graph = trace(lambda: lax.broadcast_in_dim(x, (3, 1, 2), (2, 0)))
    np.testing.assert_array_equal(graph.bind()()[0], x.T[:, None])
