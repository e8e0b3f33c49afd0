"""Which steps `"auto"` and `refine` take, by what a model offers."""

from typing import Any

from credibly.fitting.conjugate import ConjugateLadder
from credibly.fitting.escalation import Ladder
from credibly.fitting.generalised import GeneralisedLadder, is_generalised
from credibly.fitting.intractable import NoisyLadder, SimulationLadder
from credibly.fitting.sparse import SparseLadder
from credibly.modeling.protocols import Conjugate, Simulating, is_intractable
from credibly.modeling.shrinkage import Shrinking
from credibly.results.result import Result


def ladder_for(model: Any) -> type[Ladder]:
    if is_intractable(model):
        return SimulationLadder if isinstance(model, Simulating) else NoisyLadder
    if isinstance(model, Shrinking):
        return SparseLadder
    return ConjugateLadder if isinstance(model, Conjugate) else Ladder


def ladder_to_refine(model: Any, first: Result) -> type[Ladder]:
    return GeneralisedLadder if is_generalised(first) else ladder_for(model)
