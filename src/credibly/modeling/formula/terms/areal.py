"""Effects of regions, which are alike between neighbours.

In each connected part of the graph, the intrinsic field sums to 0 and the geometric mean of its
variances is 1. An island is standard normal (Freni-Sterrantino, Ventrucci and Rue 2018).
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from credibly.errors import InputError, listed, unknown
from credibly.modeling.formula.columns import Array, Labels
from credibly.modeling.formula.expressions import Values as Cells
from credibly.modeling.formula.syntax import Call, columns_of
from credibly.modeling.formula.terms.complexity import SpatialShare
from credibly.modeling.formula.terms.graphs import Graph, in_order, regions_of
from credibly.modeling.formula.terms.spectrum import spectrum
from credibly.modeling.formula.terms.structure import Parameter, Placed, Structure
from credibly.modeling.latent.blocks import Precision, Values
from credibly.modeling.latent.markov import markov_normal


def _strays(unseen: list[str], observed: list[str]) -> list[str]:
    """Those that are an observed region but for case and punctuation, or words among numbers."""

    def bare(label: str) -> str:
        return re.sub(r"\W", "", label.casefold())

    known, are_numbers = set(map(bare, observed)), all(map(str.isdigit, observed))
    return [x for x in unseen if bare(x) in known or (are_numbers and not x.isdigit())]


class Intrinsic(Structure):
    """The conditional autoregression of Besag, York and Mollie (1991)."""

    is_scale_family = True

    def __init__(self, call: Call, cells: Cells, spread: float, graph: Graph) -> None:
        from scipy.sparse.csgraph import connected_components  # slow to import

        super().__init__(call, spread)
        observed = self._regions(cells).levels
        self._check_match(observed, graph.regions)
        self.labels = in_order([*graph.regions, *observed])
        self._places, count = pd.Index(self.labels), len(self.labels)
        ends = self._places.get_indexer(pd.Index(graph.regions))[graph.edges]
        adjacency = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), (count, count))
        adjacency += adjacency.T
        parts = connected_components(adjacency, directed=False)[1]
        _, firsts, sizes = np.unique(parts, return_index=True, return_counts=True)
        members = sparse.csr_array((sizes[parts] ** -0.5, (parts, np.arange(count))))
        self.constraints, self.pins = members[sizes > 1], firsts[sizes > 1].tolist()
        self.mode_count = count - len(self.pins)
        self._scale(sparse.diags_array(adjacency.sum(axis=1)) - adjacency, parts, firsts, sizes)
        self.facts = f"{count:,} regions and {len(ends):,} edges in {self.name}"
        if len(sizes) > 1:
            self.facts += f" (connected parts: {len(self.pins):,}, islands: {sum(sizes == 1):,})"

    def _scale(self, laplacian: Any, parts: Any, firsts: Any, sizes: Any) -> None:
        """Pinning one region of each part leaves all differences as they are."""
        pins = np.zeros(len(parts))
        pins[firsts] = 1
        pinned, is_island = markov_normal(laplacian + sparse.diags_array(pins)), sizes[parts] == 1
        with_mean = pinned.solve(1 / sizes[parts])
        of_mean = np.bincount(parts, with_mean) / sizes
        variances = np.where(is_island, 1, pinned.variances - 2 * with_mean + of_mean[parts])
        log_scales = np.bincount(parts, np.log(variances)) / sizes
        scales = np.exp(log_scales)[parts]
        scaled = sparse.diags_array(scales) @ laplacian + sparse.diags_array(is_island * 1.0)
        self.matrices, self._total_variance = [sparse.csr_array(scaled)], sum(variances / scales)
        # By Kirchhoff's theorem, the pinned determinant counts the spanning trees.
        self.log_determinant = pinned.log_determinant + np.log(sizes).sum()
        self.log_determinant += (sizes - 1) @ log_scales

    def _regions(self, cells: Cells) -> Labels:
        return regions_of(cells.table.frame[columns_of(self.call.inputs)[0]])

    def _check_match(self, observed: list[str], regions: list[str]) -> None:
        graph = self.call.options["graph"]
        islands, unseen = in_order({*observed} - {*regions}), in_order({*regions} - {*observed})
        if len(islands) == len({*observed}):
            raise InputError(
                f"No region of {self.axis!r} is in the graph {graph!r}. The data have "
                f"{listed(map(repr, islands), 3)}, and the graph has "
                f"{listed(map(repr, regions), 3)}. Label the regions alike in both."
            )
        if islands and (unseen or 2 * len(islands) > len(observed)):
            besides = f", while its {listed(map(repr, unseen), 3)} have no data" if unseen else ""
            self.cautions.append(
                f"The graph {graph!r} lacks {len(islands):,} of the regions of {self.axis!r} "
                f"({listed(map(repr, islands), 3)}){besides}. They count as islands. Label the "
                "regions alike in both, or give each true island a row from itself to itself."
            )
        if not islands and (strays := _strays(unseen, observed)):
            self.cautions.append(
                f"The graph {graph!r} has regions without data that look like slips: "
                f"{listed(map(repr, strays), 3)}. Label the regions alike in both."
            )

    def place(self, cells: Cells) -> Placed:
        regions = self._regions(cells)
        index = self._places.get_indexer(pd.Index(regions.levels))[regions.codes]
        if (index < 0).any():
            row = int(index.argmin())
            raise InputError(
                f"{self.name} has no effect for {cells.table.row(row)}. "
                f"{unknown('region', regions.levels[regions.codes[row]], self.labels)} Fit with a "
                "graph that holds it, or for an average region say groups=False or --no-groups."
            )
        return Placed(self, index)


class Convolution(Intrinsic):
    """The intrinsic field mixed with independent effects (Riebler, Soerbye, Simpson and Rue 2016).

    The Markov field is the effects and then their intrinsic part, whose joint precision is sparse.
    """

    is_scale_family = False

    def __init__(self, call: Call, cells: Cells, spread: float, graph: Graph) -> None:
        super().__init__(call, cells, spread, graph)
        (matrix,), count, self._phi = self.matrices, len(self.labels), f"{self.name}_phi"
        known = len(self.pins), self.log_determinant, self._total_variance
        self.parameters[self._phi] = Parameter(SpatialShare(lambda: spectrum(matrix, *known)))
        same = sparse.eye_array(count)
        self.matrices = [
            sparse.kron(np.array(corner), part, "csr")
            for corner, part in (
                ([[0, 0], [0, 1]], matrix),
                ([[0, 0], [0, 1]], same),
                ([[0, 1], [1, 0]], same),
                ([[1, 0], [0, 0]], same),
            )
        ]
        self.constraints = sparse.kron(np.array([[0, 1]]), self.constraints, "csr")
        self.pins, self.mode_count = [count + pin for pin in self.pins], count

    def precision(self, values: Values, xp: Any) -> Precision:
        sd, phi = values[self.sd_name], values[self._phi]
        inverse = 1 / (sd**2 * (1 - phi))
        coefficients = xp.stack([1.0, phi / (1 - phi), -xp.sqrt(phi) * sd * inverse, inverse])
        return Precision(coefficients, self.log_determinant + len(self.labels) * xp.log(inverse))

    @property
    def modes(self) -> Array:
        return np.hstack([self._eigen[1], self.constraints[:, len(self.labels) :].toarray().T])

    def log_mode_sds(self, values: Values, xp: Any) -> Any:
        spatial, phi = np.append(1 / self._eigen[0], np.zeros(len(self.pins))), values[self._phi]
        return xp.log(values[self.sd_name]) + xp.log(1 - phi + phi * spatial) / 2
