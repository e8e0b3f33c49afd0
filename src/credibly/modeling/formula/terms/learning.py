"""From a term in a formula to its structure, which the fitted rows settle."""

from collections.abc import Mapping

from credibly.modeling.formula.expressions import Values as Cells
from credibly.modeling.formula.priors import WIDTH
from credibly.modeling.formula.syntax import Call, Formula
from credibly.modeling.formula.terms.areal import Convolution, Intrinsic
from credibly.modeling.formula.terms.autoregression import Autoregression
from credibly.modeling.formula.terms.graphs import Graph
from credibly.modeling.formula.terms.process import Process
from credibly.modeling.formula.terms.structure import Structure
from credibly.modeling.formula.terms.walks import Walk


def learn(
    call: Call, formula: Formula, cells: Cells, graphs: Mapping[str, Graph], spread: float
) -> Structure:
    if call.graph is not None:
        kind = Intrinsic if call.function == "icar" else Convolution
        return kind(call, cells, spread, graphs[call.graph])
    if call.function in ("rw1", "rw2"):
        return Walk(call, cells, spread, None if call.inputs in formula.terms else WIDTH * spread)
    return (Autoregression if call.function == "ar1" else Process)(call, cells, spread)
