import numpy as np

from credibly.results import scalars
from credibly.results.result import Result


def test_blocks_give_each_entry_once_and_in_the_order_of_the_names(rng, monkeypatch):
    monkeypatch.setattr(scalars, "_BLOCK_NUMBERS", 12)
    matrix, last = rng.normal(size=(2, 3, 2, 2)), rng.normal(size=(2, 3))
    entries = scalars.Scalars(Result("nuts", {"m": matrix, "none": np.ones((2, 3, 0)), "z": last}))
    expected = {f"m[{i}, {j}]": matrix[..., i, j] for i, j in np.ndindex(2, 2)} | {"z": last}
    blocks = list(entries.blocks())
    assert [len(block) for block in blocks] == [2, 2, 1]
    assert [entries.name(n) for n in range(len(entries))] == list(expected)
    np.testing.assert_array_equal(np.concatenate(blocks), list(expected.values()))
