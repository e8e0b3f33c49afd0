"""A result in ArviZ's layout."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from credibly.results.axes import SAMPLE_DIMS, coords_of, dims_of
from credibly.results.names import legal_label, legal_names
from credibly.results.result import Result

if TYPE_CHECKING:
    import xarray

_ROW = "observation"


def group_names(result: Result) -> dict[str, dict[str, str]]:
    """By group, the name in the tree of each variable and each statistic."""
    return {
        "posterior": legal_names(result.draws, _dim_names(result).values()),
        "sample_stats": legal_names(result.statistics, SAMPLE_DIMS),
        "constant_data": legal_names(result.recipe.arrays if result.recipe else (), [_ROW]),
    }


def _dim_names(result: Result) -> dict[str, str]:
    dims = dict.fromkeys(dim for dims in dims_of(result).values() for dim in dims)
    return legal_names(dims, result.draws.keys() - set(SAMPLE_DIMS))


def _labels(labels: NDArray[Any]) -> NDArray[Any]:
    return np.array([legal_label(x) for x in labels], str) if labels.dtype.kind == "U" else labels


def to_datatree(result: Result) -> "xarray.DataTree":
    """The tree of a result whose axes are complete. It shares the result's arrays."""
    import xarray  # slow to import, and most fits never need it

    names, dim_names = group_names(result), _dim_names(result)
    coords = coords_of(result)

    def dataset(group: str, arrays: Mapping[str, Any], dims: Mapping[str, Any]) -> xarray.Dataset:
        return xarray.Dataset(
            {names[group][k]: ([dim_names[d] for d in dims[k]], v) for k, v in arrays.items()},
            {dim_names[d]: _labels(coords[d]) for name in arrays for d in dims[name]},
            {"inference_library": "credibly", "inference_library_version": version("credibly")},
        )

    groups = {"posterior": dataset("posterior", result.draws, dims_of(result))}
    if result.statistics:
        dims = dict.fromkeys(result.statistics, SAMPLE_DIMS)
        groups["sample_stats"] = dataset("sample_stats", result.statistics, dims)
    if result.recipe:
        columns = {names["constant_data"][k]: (_ROW, v) for k, v in result.recipe.arrays.items()}
        groups["constant_data"] = xarray.Dataset(columns)
    return xarray.DataTree.from_dict(groups)
