"""Latent Dirichlet allocation (Blei, Ng and Jordan 2003)."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from credibly.common.options import check_integer
from credibly.errors import InputError
from credibly.methods.cavi.ascent import Factors
from credibly.methods.cavi.passing import settled
from credibly.modeling.arguments import as_numbers
from credibly.modeling.nodes.distributions import Categorical, Dirichlet
from credibly.modeling.nodes.families import Array, inner
from credibly.modeling.nodes.graph import Graph
from credibly.modeling.nodes.model import NodeModel, graph_of
from credibly.modeling.protocols import Axes, Draws
from credibly.models.columns import check_width, in_order, labels_of

_OF_WORDS = 0.1  # the concentration
_MOST_NUMBERS = 2e8


def _counts(what: str, given: Any) -> Any:
    table = given if sparse.issparse(given) else as_numbers(what, given)
    if table.ndim != 2:
        raise InputError(f"{what} must have the shape (documents, words), not {table.shape}.")
    table = sparse.csr_array(table, dtype=np.float64, copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    is_count = np.isfinite(table.data) & (table.data > 0) & (table.data == table.data.round())
    if len(wrong := np.flatnonzero(~is_count)):
        document = np.searchsorted(table.indptr, wrong[0], side="right") - 1
        raise InputError(
            f"{what} must be whole numbers from 0 up, and row {document}, column "
            f"{table.indices[wrong[0]]} has {table.data[wrong[0]]:g}. Give raw counts, not tf-idf."
        )
    if not table.nnz:
        raise InputError(f"{what} has no word in any document.")
    return table


class Topics(NodeModel):
    """A row of its graph is one word in one document. An empty document has none."""

    def __init__(self, counts: Any, topics: int) -> None:
        self._words, self._table = labels_of(counts), _counts("counts", counts)
        check_integer("topics", topics, 1)
        self._topics = topics
        axes = Axes({"topics": ["topic", "word"]}, {"word": self._words} if self._words else {})
        super().__init__(self._nodes(self._table), axes)

    def _nodes(self, table: Any) -> Graph:
        count, lengths = self._topics, np.diff(table.indptr)
        if count * max(table.nnz, table.shape[1]) > _MOST_NUMBERS:
            raise InputError(
                f"{count:,} topics for {table.nnz:,} counts of {table.shape[1]:,} words are too "
                f"many: topics times either may be {_MOST_NUMBERS:.0e}. Drop rare and very common "
                "words, or fit a sample of the documents."
            )
        lengths = lengths[lengths > 0]
        shares = Dirichlet("shares", np.full(count, 1 / count), size=len(lengths))
        labels = Categorical("labels", shares[np.repeat(np.arange(len(lengths)), lengths)])
        topics = Dirichlet("topics", np.full(table.shape[1], _OF_WORDS), size=count)
        words = Categorical("words", topics[labels], observed=table.indices)
        return replace(graph_of(words), counts=table.data, local="shares")

    def _fitted(self, draws: Draws, new_data: Any) -> tuple[Graph, Factors, Array]:
        """The documents' shares given the mean topics; and which documents have any word."""
        table, graph = self._table, replace(self.graph, power=1.0)
        if new_data is not None:
            table = _counts("new_data", in_order(new_data, self._words))
            check_width(table.shape[1], self._table.shape[1])
            graph = self._nodes(table)
        moments = graph.statistics({"topics": draws["topics"].mean(axis=0, keepdims=True)})
        return graph, settled(graph, Factors({}, moments)), np.diff(table.indptr) > 0

    def responsibilities(self, draws: Draws, new_data: Any) -> Array:
        _, factors, has_words = self._fitted(draws, new_data)
        found = np.ones((len(has_words), self._topics))
        found[has_words] = factors.naturals["shares"][0] + 1
        return found / found.sum(axis=1, keepdims=True)

    def log_predictive(self, draws: Draws, new_data: Any) -> Array:
        graph, (naturals, moments), has_words = self._fitted(draws, new_data)
        shares, found = graph.parameters["shares"], np.zeros(len(has_words))
        (prior, rest), entropies = (
            shares.given(moments),
            shares.family.expected(naturals["shares"])[1],
        )
        found[has_words] = (inner(prior[0], moments["shares"]) + rest[0] + entropies)[0]
        found[has_words] += np.bincount(graph.owners, graph.counts * graph.assign(moments)[1][0])
        return found

    def __repr__(self) -> str:
        documents, words = self._table.shape
        return f"<{self._topics} topics, given {documents:,} documents over {words:,} words>"


def topics(counts: Any, topics: int) -> Topics:
    """Latent Dirichlet allocation. Its variable `topics` has each topic's probability of each word.

    The posterior's `responsibilities` gives each document's shares of the topics. The cost is
    linear in the number of counts that are not 0.

    Args:
        counts: Documents by words: an array, a SciPy sparse matrix, or a DataFrame whose columns
            name the words. It is copied.
        topics: The number of topics.
    """
    return Topics(counts, topics)
