"""The method `"cavi"`."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import prod
from typing import Any, ClassVar

import numpy as np

from credibly.common.options import check_integer
from credibly.errors import InputError
from credibly.methods.cavi.ascent import Arrays, Ascent, Sweep, ascend, tolerance
from credibly.methods.cavi.field import FieldAscent
from credibly.methods.cavi.passing import draw, rounding_errors, sweep
from credibly.methods.cavi.starts import best_start, loosened
from credibly.methods.cavi.stochastic import ascend_by_batches
from credibly.methods.latent.nested import objection
from credibly.methods.method import Run
from credibly.methods.numerics import Stage, stream
from credibly.methods.target import Target, check_room
from credibly.methods.variational.approximation import record_of
from credibly.modeling.protocols import Conjugate, Density, LatentGaussian
from credibly.results.result import Result

_DRAWS, _FEWEST_DRAWS, _USUAL_NUMBERS = 4000, 100, 50_000_000
_MOST_STARTS = 1000
_MOST_ROUNDING = 0.05  # in sds


@dataclass(frozen=True, kw_only=True)
class CAVI:
    """Coordinate ascent over independent factors, for a model of nodes or a gaussian formula.

    Its `log_evidence` is the evidence lower bound, which lies below log p(data).

    Attributes:
        draws: By default 4,000; or fewer, if a model of nodes would need over 400 MB for them.
        batch_size: The rows, or documents, in each step of stochastic VI. By default, all.
        starts: How many race for the best optimum, if there are labels. By default up to 8.
        max_passes: Over the data.
    """

    name: ClassVar[str] = "cavi"
    needs: ClassVar[type] = Density

    draws: int | None = None
    batch_size: int | None = None
    starts: int | None = None
    max_passes: int = 1000

    def __post_init__(self) -> None:
        for name, most in (("draws", np.inf), ("batch_size", np.inf), ("starts", _MOST_STARTS)):
            if (value := getattr(self, name)) is not None:
                check_integer(name, value, 1, most)
        check_integer("max_passes", self.max_passes, 1)

    @staticmethod
    def _objection(model: Any) -> str | None:
        if isinstance(model, Conjugate):
            return None
        if not isinstance(model, LatentGaussian):
            return "it comes neither from from_nodes nor from a formula"
        if reason := objection(model):
            return reason
        if model.latent_field().has_normal_response:
            return None
        return "only the gaussian and lognormal families, with the identity link, are conjugate"

    def _solve(self, target: Target, run: Run) -> Result:
        run.refuse_checkpoint(self.name)
        try:
            if isinstance(target.model, Conjugate):
                return self._of_nodes(target.model, run)
            return self._of_field(target.model, run)
        except np.linalg.LinAlgError as error:
            raise InputError(
                f"'cavi' met a factor that rounding makes improper ({str(error).rstrip('.')}). "
                "Centre and scale the data, drop columns that repeat others, or tighten the priors."
            ) from error

    def _of_nodes(self, model: Conjugate, run: Run) -> Result:
        graph, rng, steps = model.graph, stream(run.seed, Stage.FITTING), count(1)
        numbers = sum(prod(graph.parameters[name].shape) for name in graph.shared)
        draws = self.draws or int(np.clip(_USUAL_NUMBERS // numbers, _FEWEST_DRAWS, _DRAWS))
        check_room(8 * draws * numbers)

        def on_step() -> None:
            run.progress("Passing messages", next(steps))

        def full_sweep(naturals: Arrays) -> Sweep:
            on_step()
            return sweep(graph, naturals)

        start = best_start(graph, self.starts, stream(run.seed, Stage.START), run)
        if self.batch_size and self.batch_size < graph.units:
            found = ascend_by_batches(graph, start, self.batch_size, self.max_passes, rng, on_step)
        else:
            start = loosened(graph, start, run)
            found = ascend(full_sweep, start, tolerance(graph.freedom), self.max_passes)
        for name, error in rounding_errors(graph, found.last).items():
            if error > _MOST_ROUNDING:
                raise InputError(
                    f"The terms in the mean of {name!r} are so much larger than its noise that "
                    "rounding hides the noise. Centre the design's columns, and subtract a rough "
                    "fit from the data."
                )
        shared = {name: found.last.before.naturals[name] for name in graph.shared}
        values = model.report(draw(graph, shared, draws, stream(run.seed, Stage.SAMPLING)))
        result = self._result(model, values, found, run, model.log_units)
        return replace(
            result.noting(evidence="conjugate"), mixture=found.last if run.check else None
        )

    def _of_field(self, model: Any, run: Run) -> Result:
        field, draws = model.latent_field(), self.draws or _DRAWS
        check_room(8 * draws * field.size)
        ascent = FieldAscent(field, partial(run.progress, "Passing messages"))
        found = ascent.run(self.max_passes)
        values = ascent.draw(found.last, draws, stream(run.seed, Stage.SAMPLING))
        result = self._result(model, values, found, run, 0.0).noting(evidence="latent")
        if not self.batch_size:
            return result
        remark = (
            "batch_size changed nothing: a formula's effects are solved for jointly, so each step "
            "used all rows, and ended where stochastic steps would tend to."
        )
        return result.noting(remarks=[remark])

    def _result(
        self, model: Any, draws: Arrays, found: Ascent, run: Run, log_units: float
    ) -> Result:
        if not np.isfinite(bound := found.last.bound.item() + log_units):
            raise np.linalg.LinAlgError("The bound is not finite.")
        unfinished = f"The bound was still rising after {found.passes:,} passes. Raise max_passes."
        notes = {"elbo": [value + log_units for value in found.trace], "passes": found.passes}
        return Result(
            self.name,
            {name: values[None] for name, values in draws.items()},
            model.axes,
            record=record_of(self, run, None if found.has_converged else unfinished) | notes,
            log_evidence=bound,
        )
