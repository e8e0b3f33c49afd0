"""A mixture of normal distributions with full covariances."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from credibly.common.options import check_integer
from credibly.errors import InputError
from credibly.modeling.nodes.distributions import (
    Categorical,
    Dirichlet,
    MultivariateNormal,
    Wishart,
)
from credibly.modeling.nodes.families import Array, InvertedGamma
from credibly.modeling.nodes.graph import Graph
from credibly.modeling.nodes.model import IndependentRows, graph_of
from credibly.modeling.protocols import Axes, Draws, Observations, one_number_per_row
from credibly.models.columns import check_width, in_order, labels_of, table_of

# The second is small, so that it does not inflate clusters that are tight beside their distances.
_SD_OF_MEANS, _PRIOR_VARIANCE = 3.0, 0.02
_MOST_STATISTICS, _MOST_COLUMNS = 1e9, 200


def _table(what: str, x: Any) -> Array:
    rows, columns = (table := table_of(what, x)).shape
    if columns > _MOST_COLUMNS or rows * columns**2 / 2 > _MOST_STATISTICS:
        raise InputError(
            f"{what} has {rows:,} rows of {columns:,} columns. Full covariances allow "
            f"{_MOST_COLUMNS} columns, and rows × columns² up to {2 * _MOST_STATISTICS:.0e}. Keep "
            "the leading principal components, or a sample of the rows."
        )
    return table


class GaussianMixture(IndependentRows):
    """Its nodes see each column centred and scaled, so the priors follow the data's units."""

    def __init__(self, x: Any, components: int) -> None:
        self._x, self._columns, self._is_flat = _table("x", x), labels_of(x), np.ndim(x) == 1
        check_integer("components", components, 1, len(self._x))
        columns = self._x.T
        if len(level := np.flatnonzero(np.ptp(columns, axis=1) == 0)):
            name = repr(self._columns[level[0]]) if self._columns else level[0]
            raise InputError(f"Column {name} of x has one value in all rows. Drop it.")
        with np.errstate(all="ignore"):
            self._centre, self._scale = columns.mean(axis=1), columns.std(axis=1)
        if not ((self._scale > 1e-100) & (self._scale < 1e100)).all():
            raise InputError("A column of x has an sd beyond 1e-100 to 1e100. Rescale it.")
        self._components, event = components, [] if self._is_flat else ["feature"]
        dims = {"weights": ["component"], "means": ["component", *event]}
        dims["covariances"] = ["component", *event, *event]
        axes = Axes(dims, {"feature": self._columns} if self._columns else {})
        log_units = -len(self._x) * float(np.log(self._scale).sum())
        super().__init__(self._nodes(self._x), axes, log_units)

    def _nodes(self, table: Array) -> Graph:
        count, (rows, width) = self._components, table.shape
        weights = Dirichlet("weights", np.ones(count))
        labels = Categorical("labels", weights, size=rows)
        means = MultivariateNormal("means", np.zeros(width), precision=_SD_OF_MEANS**-2, size=count)
        inverse_scale = _PRIOR_VARIANCE * np.eye(width)
        precisions = Wishart("covariances", width + 2, inverse_scale=inverse_scale, size=count)
        # The rows join afterwards, as a node would refuse new ones that lie very close together.
        x = np.zeros_like(table)
        node = MultivariateNormal("x", means[labels], precision=precisions[labels], observed=x)
        np.subtract(table, self._centre, out=node.observed)
        node.observed /= self._scale
        graph, inverted = graph_of(node), replace(precisions.factor, family=InvertedGamma(width))
        return replace(graph, parameters={**graph.parameters, "covariances": inverted})

    def _graph_of(self, new_data: Any) -> Graph:
        table = _table("new_data", in_order(new_data, self._columns))
        check_width(table.shape[1], len(self._scale))
        return self._nodes(table)

    def report(self, values: Mapping[str, Array]) -> dict[str, Array]:
        means = self._centre + self._scale * values["means"]
        covariances = values["covariances"] * np.outer(self._scale, self._scale)
        if self._is_flat:
            means, covariances = means[..., 0], covariances[..., 0, 0]
        return {"weights": values["weights"][:, 0], "means": means, "covariances": covariances}

    def recover(self, draws: Draws) -> dict[str, Array]:
        shape, width = (-1, self._components, len(self._scale)), len(self._scale)
        covariances = draws["covariances"].reshape(*shape, width)
        return {
            "weights": draws["weights"][:, None],
            "means": (draws["means"].reshape(shape) - self._centre) / self._scale,
            "covariances": covariances / np.outer(self._scale, self._scale),
        }

    def observations(self) -> Observations:
        return Observations("x", one_number_per_row(self._x, len(self._x)), False)

    def __repr__(self) -> str:
        rows, width = self._x.shape
        return f"<mixture of {self._components} normals, given {rows:,} rows of {width}>"


def gaussian_mixture(x: Any, components: int) -> GaussianMixture:
    """A mixture of normals, with the variables `weights`, `means` and `covariances`.

    Its priors are weak, and scale with the data. The posterior's `responsibilities` gives each
    row's cluster, and its `log_predictive` scores new rows.

    Args:
        x: An array `(rows,)` or `(rows, columns)`, or a DataFrame of numbers. It is copied.
        components: Their number. Those that the data do not need get weights near 0.
    """
    return GaussianMixture(x, components)
