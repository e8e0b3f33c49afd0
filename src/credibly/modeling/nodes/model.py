"""A model from conjugate nodes. With its labels summed out, it is also a density for JAX."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro.distributions import constraints
from scipy import special

from credibly.errors import InputError, listed
from credibly.modeling.nodes.expressions import Node, too_many_labels
from credibly.modeling.nodes.factors import Observed
from credibly.modeling.nodes.families import (
    Array,
    Discrete,
    Gaussian,
    InvertedGamma,
    MatrixGamma,
    Simplex,
)
from credibly.modeling.nodes.graph import Graph
from credibly.modeling.protocols import (
    Axes,
    Draws,
    Evaluation,
    Layout,
    Observations,
    Term,
    one_number_per_row,
    total,
)
from credibly.modeling.supports import constrain_all
from credibly.modeling.tempering import check_power, power_in_words, raised

_BATCH_NUMBERS = 2_000_000


def graph_of(*observed: Node) -> Graph:
    nodes: dict[str, Node] = {}

    def visit(node: Node) -> None:
        if nodes.get(node.factor.name) is not node:
            for parent in node.parents:
                visit(parent)
            if nodes.setdefault(node.factor.name, node) is not node:
                raise InputError(f"Two nodes are named {node!r}. Give each a name of its own.")

    if not observed or not all(isinstance(x, Node) and x.observed is not None for x in observed):
        raise InputError(
            "from_nodes takes the observed nodes, such as cb.nodes.Normal('y', mu, precision=tau, "
            "observed=y), and finds the others from them."
        )
    for node in observed:
        visit(node)
    if len({node.size for node in observed}) > 1:
        raise InputError(
            f"The observed nodes must have the same rows: "
            f"{listed(f'{node!r} has {node.size}' for node in observed)}. Join samples into one "
            "node, and choose each row's parents with node[index]."
        )
    if len(labels := [node for node in nodes.values() if node.is_labels]) > 1:
        raise too_many_labels(labels)
    return Graph(
        {k: x.factor for k, x in nodes.items() if x.observed is None and not x.is_labels},
        tuple(Observed(x.factor, x.observed) for x in nodes.values() if x.observed is not None),
        labels[0].factor if labels else None,
    )


def _event(family: Any) -> tuple[int, ...]:
    return (family.dimension,) * (1 + isinstance(family, MatrixGamma))


class NodeModel:
    """Methods see each parameter as `(draw, plate, ...)`, and `report` gives what users see."""

    def __init__(self, graph: Graph, axes: Axes | None = None, log_units: float = 0.0) -> None:
        self.graph, self.axes, self.log_units = graph, axes or Axes(), log_units
        self.layout = Layout({k: (f.size, f.family.freedom) for k, f in graph.parameters.items()})

    @property
    def power(self) -> float:
        return self.graph.power

    def tempered(self, alpha: float) -> Self:
        """This model with each row's likelihood, its label summed out, to the power `alpha`."""
        other, alpha = copy(self), check_power(alpha)
        other.graph = replace(self.graph, power=raised(self.power, alpha))
        other.log_units = alpha * self.log_units
        return other

    def report(self, values: Mapping[str, Array]) -> dict[str, Array]:
        shapes = {name: self.graph.parameters[name].shape for name in self.graph.shared}
        return {k: values[k].reshape(len(values[k]), *shape) for k, shape in shapes.items()}

    def recover(self, draws: Draws) -> dict[str, Array]:
        """The inverse of `report`."""
        factors = (self.graph.parameters[name] for name in self.graph.shared)
        return {f.name: draws[f.name].reshape(-1, f.size, *_event(f.family)) for f in factors}

    def centre(self) -> Any:
        return np.zeros(self.layout.size)

    def _constrained(self, position: jax.Array) -> Evaluation:
        kinds = {
            Gaussian: constraints.real_vector,
            MatrixGamma: constraints.positive_definite,
            InvertedGamma: constraints.positive_definite,
            Simplex: constraints.simplex,
        }
        supports = {name: kinds[type(f.family)] for name, f in self.graph.parameters.items()}
        found = constrain_all(self.layout, supports, position)
        for name, factor in self.graph.parameters.items():
            if isinstance(factor.family, InvertedGamma):  # its density is that of the precision
                found.values[name] = jnp.linalg.inv(found.values[name])
        return found

    def log_jacobian(self, position: jax.Array) -> Any:
        return total(self._constrained(position).terms)

    def evaluate(self, position: jax.Array) -> Evaluation:
        terms, values = self._constrained(position)
        graph, values = self.graph, {name: x[None] for name, x in values.items()}
        moments = graph.statistics(values)
        rows = jax.nn.logsumexp(jnp.asarray(graph.logits(moments)), axis=1)
        terms.append(Term("the nodes", graph.total(moments, rows, {}) + self.log_units))
        return Evaluation(terms, {name: x[0] for name, x in self.report(values).items()})

    def __repr__(self) -> str:
        graph = self.graph
        return f"<model of {listed(graph.shared)}, given {graph.units:,} rows>"

    def __str__(self) -> str:
        return f"{self!r}{power_in_words(self.power)}"


class IndependentRows(NodeModel):
    """One whose rows are independent given the variables that it reports."""

    def observations(self) -> Observations:
        graph = self.graph
        table = np.hstack([node.values.reshape(graph.rows, -1) for node in graph.observed])
        return Observations(
            listed(node.factor.name for node in graph.observed),
            one_number_per_row(table, graph.rows),
            all(isinstance(node.factor.family, Discrete) for node in graph.observed),
        )

    def _graph_of(self, new_data: Any) -> Graph:
        if not (isinstance(new_data, IndependentRows) and new_data.layout == self.layout):
            raise InputError(
                "Give new rows as a model: build the same nodes on them, and call from_nodes."
            )
        return new_data.graph

    def _assigned(self, graph: Graph, draws: Draws) -> Iterator[tuple[Array, Array]]:
        """For a few draws at a time: each label's probability, and each row's log likelihood."""
        values, step = self.recover(draws), max(1, _BATCH_NUMBERS // graph.breadth)
        for start in range(0, len(next(iter(values.values()))), step):
            some = {name: x[start : start + step] for name, x in values.items()}
            shares, of_rows = graph.assign(graph.statistics(some))
            yield shares, of_rows + self.log_units / (self.power * self.graph.rows)

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> Array:
        return np.vstack([found for _, found in self._assigned(self.graph.part(rows), draws)])

    def log_predictive(self, draws: Draws, new_data: Any) -> Array:
        graph = self.graph if new_data is None else self._graph_of(new_data)
        found, count = np.full(graph.rows, -np.inf), 0
        for _, of_rows in self._assigned(graph, draws):
            found = np.logaddexp(found, special.logsumexp(of_rows, axis=0))
            count += len(of_rows)
        return found - np.log(count)

    def responsibilities(self, draws: Draws, new_data: Any) -> Array:
        if not self.graph.labels:
            raise InputError("This model has no hidden Categorical node, so no responsibilities.")
        graph = self.graph if new_data is None else self._graph_of(new_data)
        sums: Array = sum(shares.sum(axis=0) for shares, _ in self._assigned(graph, draws))
        return (sums / sums.sum(axis=0)).T


def from_nodes(*observed: Node) -> IndependentRows:
    """A model from the nodes of `credibly.nodes`, which `"cavi"` fits with no update to derive.

    Args:
        *observed: The nodes that hold data, all with the same rows. Their ancestors are found
            from them. The data were copied when the nodes were made.
    """
    return IndependentRows(graph_of(*observed))
