"""`shard="rows"`: each process holds some rows, and all add up their likelihoods at each step."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

from credibly.compiler.simplify import trace
from credibly.errors import InputError, listed
from credibly.methods.callbacks import Callbacks
from credibly.methods.evaluator import Evaluate, Evaluator
from credibly.methods.losses import check_rows_stand_alone
from credibly.methods.numerics import Floats, cores, numerics
from credibly.methods.spread.processes import Processes, graph_fingerprint
from credibly.methods.spread.team import Team, current_team, working_in
from credibly.methods.starts import find_starts
from credibly.methods.target import Target
from credibly.modeling.likelihood import LikelihoodModel
from credibly.modeling.loss import LossModel
from credibly.modeling.protocols import (
    Differentiable,
    Evaluation,
    Predicting,
    Term,
    total,
)
from credibly.modeling.tempering import power_of
from credibly.modeling.tracing import tracing


class RowTeam(Team):
    """All processes evaluate the same positions in the same order, so each has one thread."""

    threads = 1

    def __init__(self, processes: Processes) -> None:
        # A program may wait for the rows on one of XLA's threads, and their program needs another.
        # XLA has as many as there are cores or CPU devices.
        if max(cores(), len(jax.local_devices(backend="cpu"))) < 2:
            raise InputError(
                "With shard='rows', JAX could hang on its one thread. Give each process two "
                "cores, or start the script with jax.config.update('jax_num_cpu_devices', 2)."
            )
        self.processes, self.is_first, self.callbacks = processes, processes.rank == 0, Callbacks()

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], pool: Executor | None = None
    ) -> list[Any]:
        return [function(item) for item in items]

    def guard(self) -> AbstractContextManager[None]:
        return self.callbacks.running(lenient=False)


class _Likelihood:
    """The terms that hold this process's data."""

    def __init__(self, model: Differentiable) -> None:
        self._model, self.layout, self.axes = model, model.layout, model.axes
        self.centre, self.log_jacobian = model.centre, model.log_jacobian
        self.is_stepped = getattr(model, "is_stepped", False)

    def evaluate(self, position: jax.Array) -> Evaluation:
        return Evaluation([t for t in self._model.evaluate(position).terms if t.observed], {})


class _Outline(NamedTuple):
    """The fingerprints of a model's parts, and the shape of each observed term.

    `factors` names the terms that are neither observed nor of a parameter.
    """

    prior: int
    terms: dict[str, int]
    variables: dict[str, int]
    shapes: list[tuple[int, ...]]
    factors: list[str]


def _outline(model: Differentiable) -> _Outline:
    observed, variables, factors = list[str](), list[str](), list[str]()

    def parts(position: jax.Array) -> list[Any]:
        terms, values = model.evaluate(position)
        observed[:], variables[:] = [t.name for t in terms if t.observed], values
        factors[:] = [t.name for t in terms if not (t.observed or t.name in model.layout.shapes)]
        prior = total(t for t in terms if not t.observed)
        return [prior, *(t.log_density for t in terms if t.observed), *values.values()]

    with tracing():
        graph = trace(parts, (model.layout.size,))
    prior, *marks = (graph_fingerprint(graph.select([output])) for output in graph.outputs)
    of_terms, of_variables = marks[: len(observed)], marks[len(observed) :]
    return _Outline(
        prior,
        dict(zip(observed, of_terms, strict=True)),
        dict(zip(variables, of_variables, strict=True)),
        [term.shape for term in graph.outputs[1 : 1 + len(observed)]],
        factors,
    )


def _refuse_effects_of_rows(model: Any, lengths: set[int], processes: Processes) -> None:
    """The processes would share each, though it belongs to another row in every one."""
    shapes = model.layout.shapes
    of_rows = [k.endswith("_unobserved") or not lengths.isdisjoint(s) for k, s in shapes.items()]
    found = processes.gathered("effects", of_rows)
    if names := [repr(k) for k, column in zip(shapes, found.T, strict=True) if column.all()]:
        raise InputError(
            f"{listed(names)} has an entry for each row or missing value, and with shard='rows' "
            "all processes share every parameter. Use shard='chains', or index one that covers "
            "all rows."
        )


def _refuse_unclear_factors(factors: list[str], sizes: list[int], processes: Processes) -> None:
    """Only one that stays the same for another number of rows is surely a prior."""
    found = processes.gathered("rows", sizes)
    if factors and (found == found[0]).all(axis=0).any():
        raise InputError(
            "All processes have equally many rows, so nothing shows whether "
            f"{listed(map(repr, factors))} counts once, as a prior, or for each row. Put a term of "
            "the rows into the observed distribution. For a prior, give one process a row more."
        )


def _refuse_linked_rows(model: Any, positions: Floats) -> None:
    """A mean over the rows, or a lag, would stop at the end of each process's own."""
    if isinstance(model, LikelihoodModel) and model.row_count:
        as_loss = LossModel(model._function, model._prior, model._data)
        with numerics():
            check_rows_stand_alone(Target(as_loss), positions, "shard='rows'")


def _shared_variables(model: Any, processes: Processes) -> list[str]:
    """Those that need no row. It raises unless the models differ in their rows alone."""
    if not (isinstance(model, Differentiable) and (outline := _outline(model)).terms):
        raise InputError(
            "shard='rows' needs a likelihood that JAX can trace, apart from priors that do not "
            "depend on the data, as from_likelihood, from_loss, from_numpyro and from_pymc give. "
            "For this model, give each process all rows, and use shard='chains'."
        )
    prior, terms, variables, shapes, factors = outline
    processes.agree(
        ([[name, shape] for name, shape in model.layout.shapes.items()], [*terms], [*variables]),
        "the names or the shapes of its variables",
        "Size each parameter by all rows, such as by the number of groups in the whole data.",
    )
    processes.agree(
        (prior, power_of(model)),
        "its priors, its factors or its learning rate",
        "With shard='rows' they must not depend on a process's own rows.",
    )
    marks = processes.gathered("terms", [*terms.values()])
    for name, column in zip(terms, marks.T, strict=True):
        if (column == column[0]).all():
            raise InputError(
                f"Every process has the same data in {name!r}, so they would count "
                f"{processes.count} times. Give each only its own rows, such as "
                "rows[jax.process_index()::jax.process_count()]."
            )
    _refuse_effects_of_rows(model, {max(s, default=1) for s in shapes} - {1}, processes)
    _refuse_unclear_factors(factors, [prod(s) for s in shapes], processes)
    marks = processes.gathered("variables", [*variables.values()])
    own = [k for k, column in zip(variables, marks.T, strict=True) if (column != column[0]).any()]
    if names := [repr(k) for k in own if k in model.layout.shapes]:
        raise InputError(
            f"The meaning of {listed(names)} depends on each process's own rows, as where Bambi "
            "centres the predictors. Give it center_predictors=False, or take any such centre or "
            "limit from all rows."
        )
    return [name for name in variables if name not in own]


class AllRows:
    """The model of every process's rows. It offers nothing that would read only this one's."""

    def __init__(self, model: Any, team: RowTeam) -> None:
        processes = team.processes
        self._model, self._team, self._shown = model, team, _shared_variables(model, processes)
        self.layout, self.axes, self.power = model.layout, model.axes, power_of(model)
        self.centre, self.log_jacobian = model.centre, model.log_jacobian
        if isinstance(model, Predicting):
            self.predict = model.predict
        own = Target(_Likelihood(model))
        self._own = Evaluator(own.gradient)
        with working_in():  # only this process can name a row of its own that is impossible
            starts = find_starts(model, self._own_levels, 2, np.random.default_rng(0))[0]
            _refuse_linked_rows(model, starts)
        traits = processes.gathered("work", [own.work, own.may_stall, not own.is_differentiable])
        processes.width = self.layout.size + 1
        self.work = float(traits[:, 0].sum())
        self.may_stall, self.is_stepped = bool(traits[:, 1].any()), bool(traits[:, 2].any())
        self._ready: dict[bytes, Floats] = {}

    def _own_levels(self, positions: Floats) -> tuple[Floats, Floats]:
        return self._own.unscreened(positions)[:, -1], np.zeros_like(positions)

    def _of_own_rows(self, positions: Floats) -> Floats:
        """Each gradient and then the log likelihood, which counts even if the gradient is NaN."""
        with working_in():
            return self._own.unscreened(positions).ravel()

    def _summed(self, position: Floats) -> tuple[Floats, Floats]:
        if (summed := self._ready.get(position.tobytes())) is None:
            summed = self._team.processes.meet(position, self._of_own_rows(position[None]))
        return summed[-1], summed[:-1]

    def in_batches(self, evaluate: Evaluate) -> Evaluate:
        def with_sums_ready(positions: Floats) -> tuple[Floats, Floats]:
            if len(positions) > 1:
                sums = self._team.processes.summed(positions, self._of_own_rows(positions))
                rows = sums.reshape(len(positions), -1)
                self._ready = {x.tobytes(): row for x, row in zip(positions, rows, strict=True)}
            try:
                return evaluate(positions)
            finally:
                self._ready = {}

        return with_sums_ready

    def evaluate(self, position: jax.Array) -> Evaluation:
        if current_team() is not self._team:
            raise InputError(
                "This posterior's rows lie in several processes, which only cb.fit can add up. "
                "Fit again with shard='rows'; method='auto' goes on until the verdict is good."
            )

        def with_gradient(x: jax.Array) -> list[jax.Array]:
            return self._team.callbacks.call(self._summed, [(), x.shape], x)

        def with_tangent(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
            level, gradient = with_gradient(*primals)
            return level, gradient @ tangents[0]

        log_likelihood = jax.custom_jvp(lambda x: with_gradient(x)[0])
        log_likelihood.defjvp(with_tangent)
        terms, values = self._model.evaluate(position)
        rows = Term("the rows of all processes", log_likelihood(position))
        priors = [term for term in terms if not term.observed]
        return Evaluation([*priors, rows], {name: values[name] for name in self._shown})
