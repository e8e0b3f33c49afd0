"""The answer that `fit` returns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from credibly.common.atomic import check_writable
from credibly.common.options import as_path, check_integer
from credibly.errors import InputError, unknown
from credibly.fitting.compress import compress
from credibly.fitting.display import display, log_evidence_error, table
from credibly.fitting.draws import ReadOnlyDraws
from credibly.fitting.escalation import refine
from credibly.fitting.ladders import ladder_to_refine
from credibly.fitting.matching import matched
from credibly.fitting.solver import Outcome, solver_for
from credibly.fitting.summary import summarise
from credibly.fitting.update import update
from credibly.modeling.protocols import Borrowing, Density, Predicting, Scoring
from credibly.modeling.tempering import power_of
from credibly.results import axes, storage
from credibly.results.compression import Compressed
from credibly.results.datatree import to_datatree
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.critique import can_criticise, critique
from credibly.verdict import Verdict

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.figure import Figure

PREDICTION_KINDS = ("response", "mean")
_DRAWS_TO_SCORE = 256


class Posterior:
    """Draws from a posterior, with a verdict on how far to trust them.

    Get one from `fit` or `load`, and print it for the summary table and the verdict. It never
    changes: `refine` and `update` return a new one.

    A method that needs the model raises `InputError` if the model's data have changed since the
    fit, or if the posterior was loaded without it. A file holds the model only of a formula.
    """

    def __init__(self, result: Result, verdict: Verdict, model: Any = None) -> None:
        self._result = replace(result, axes=axes.complete(result))
        self._verdict = verdict
        self._model = model
        self._checksum = model.checksum() if isinstance(model, Borrowing) else None

    @property
    def _fit(self) -> Any:
        """The model, as given or else as the file held it; `None` if there is neither.

        Each read checksums borrowed data, so a method reads it once.
        """
        if self._model is None and self._result.recipe:
            from credibly.modeling.formula.model import FormulaFit  # pandas is slow to import

            self._model = FormulaFit.from_recipe(self._result.recipe)
        if self._checksum is not None and self._model.checksum() != self._checksum:
            raise InputError(
                "The model's data have changed since this fit, in place or by pm.set_data. Put "
                "the fitted data back, or fit again."
            )
        return self._model

    def _fitted(self, purpose: str) -> Any:
        if (model := self._fit) is None:
            raise InputError(
                f"{purpose} needs the model, and a file holds only that of a formula. Load it with "
                "cb.load(path, model)."
            )
        return model

    @cached_property
    def _with_recipe(self) -> Result:
        recipe = self._result.recipe or getattr(self._model, "recipe", None)
        if not recipe and (power := power_of(self._model)) != 1:  # for `load` to check a model by
            return self._result.noting(power=power)
        return replace(self._result, recipe=recipe)

    @cached_property
    def _critique(self) -> list[str] | None:
        model = self._fit
        return critique(model, self._result) if can_criticise(model, self._result) else None

    @property
    def draws(self) -> Mapping[str, NDArray[Any]]:
        """Each variable as a read-only array `(chain, draw, ...)`, on its natural scale."""
        return ReadOnlyDraws(self._result.draws)

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        """The names of each variable's axes, starting with `chain` and `draw`."""
        return axes.dims_of(self._result)

    @property
    def coords(self) -> Mapping[str, NDArray[Any]]:
        """The labels along each axis. They count from 0 where the model gives none."""
        return axes.coords_of(self._result)

    @property
    def verdict(self) -> Verdict:
        """How far to trust the computation: its `level`, its `reasons` and the estimated `error`.

        The level is `"good"`, `"doubtful"`, `"bad"` or `"unchecked"`. It says nothing of whether
        the model suits the data, which is for `critique`.
        """
        return self._verdict

    @property
    def method(self) -> str:
        """The name of the method that made these draws, such as `"nuts"`. It is never `"auto"`."""
        return self._result.method

    @property
    def route(self) -> tuple[str, ...]:
        """Each step that led here, such as `("laplace", "nuts")`."""
        return self._result.route

    @property
    def log_evidence(self) -> float | None:
        """The method's estimate of log p(data), or `None` if it has none.

        From `"vi"` and `"cavi"` it is a bound, which by default lies below the true value.
        """
        return self._result.log_evidence

    @property
    def log_evidence_error(self) -> float | None:
        """The Monte Carlo standard error of `log_evidence`, or `None` if the method has none."""
        return log_evidence_error(self._result)

    def summary(self) -> "pandas.DataFrame":
        """A table with a row for each scalar entry, such as `beta[0]` or `1|g[level]`.

        Returns:
            The columns `mean` and `sd`; `q2.5` and `q97.5`, which are the ends of the central 95%
                interval; and `ess_bulk`, `ess_tail` and `r_hat`, which are NaN for an
                approximation.
        """
        return summarise(Scalars(self._result))

    def predict(
        self, new_data: Any = None, *, kind: str = "response", groups: bool = True, seed: int = 0
    ) -> Any:
        """Draws `(chain, draw, row)` of the response, or with `kind="mean"` of its expectation.

        Args:
            new_data: For a formula, a table or a file's path; a group that the fit never saw gets
                new effects. For a NumPyro or PyMC model, a dict of the arguments or data that
                change. Without it, the fitted rows are predicted, or a simulator's data. For a
                state-space model, the number of steps ahead, or a dict such as
                `{"steps": 10, "states": True}`.
            kind: The mean of an ordinal or categorical response has a last axis: the probability
                of each level. The quantile family gives draws of the quantile, for either kind.
            groups: Without them, a formula predicts for an average group, and needs no column of
                groups.
            seed: The same seed gives the same draws.

        Returns:
            An array, or for a NumPyro model with several observed sites a dict of arrays.

        Raises:
            InputError: If the model cannot simulate its response, as one from `from_likelihood`
                or `from_density` cannot, or if `new_data` does not suit it.
        """
        if kind not in PREDICTION_KINDS:
            raise unknown("kind", kind, PREDICTION_KINDS)
        check_integer("seed", seed, 0)
        if not isinstance(model := self._fitted("predict"), Predicting):
            hint = " Try responsibilities or log_predictive." * isinstance(model, Scoring)
            raise InputError(
                "Only a model from from_formula or from_numpyro can predict, besides a PyMC model, "
                f"a simulator, a state-space model and a sparse regression.{hint}"
            )
        if not groups:
            if not hasattr(model, "without_groups"):
                raise InputError("groups=False is only for a model from from_formula.")
            model = model.without_groups()
        rng, leading = np.random.default_rng(seed), next(iter(self.draws.values())).shape[:2]
        found = model.predict(self._result.pooled(), new_data, kind == "mean", rng)
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), found)

    def _scoring(self, purpose: str) -> Scoring:
        if not isinstance(model := self._fitted(purpose), Scoring):
            raise InputError(f"{purpose} is only for a model from from_nodes or credibly.models.")
        return model

    def responsibilities(self, new_data: Any = None) -> NDArray[np.float64]:
        """The probability `(row, component)` of each row's hidden label, for a model of nodes.

        For `models.topics`, it is each document's expected shares of the topics.

        Args:
            new_data: Rows as the model's maker took them; for `from_nodes`, a model of the same
                nodes on the new rows. Without it, the fitted rows.

        Returns:
            An array whose rows each sum to 1.
        """
        draws = self._result.pooled(_DRAWS_TO_SCORE)
        return self._scoring("responsibilities").responsibilities(draws, new_data)

    def log_predictive(self, new_data: Any = None) -> NDArray[np.float64]:
        """The log of each row's posterior predictive density, for a model of nodes.

        For `models.topics`, it is a lower bound for each document, given the mean topics.

        Args:
            new_data: As for `responsibilities`.

        Returns:
            An array with one value for each row or document.
        """
        draws = self._result.pooled(_DRAWS_TO_SCORE)
        return self._scoring("log_predictive").log_predictive(draws, new_data)

    def refine(self, *, budget: float | None = None, progress: bool | None = None) -> "Posterior":
        """A posterior with a good verdict, by the cheapest `route`; this one if it has that.

        It resamples an approximation by importance where that suffices, and else starts chains
        from it. A model that only one method fits gets a longer run of that method, and `"abc"`
        uses the fit's executor if that is still open. It warns if the verdict is still not good.

        Args:
            budget: The seconds after which to stop, with the best result so far.
            progress: Whether to show a bar. By default it is shown on a terminal.

        Returns:
            The best posterior that it found, whose `route` lists the steps that led there.
        """
        if self._verdict.level == "good":
            return self
        model, seed = self._fitted("refine"), self._result.record.get("seed", 0)
        if not isinstance(model, Density):
            from credibly.modeling.formula.extension import with_density  # pandas is slow to import

            model = with_density(model)
        with solver_for(model, seed, True, progress, None) as solver:
            first = Outcome(self._result, self._verdict)
            outcome = refine(ladder_to_refine(model, self._result), solver, first, budget)
        outcome.warn()
        return Posterior(*outcome, model)

    def update(self, new_rows: Any, *, seed: int = 0, progress: bool | None = None) -> "Posterior":
        """The posterior of the fitted rows and `new_rows` together, with a verdict of its own.

        These draws are reweighted and moved by `"smc"`, and their evidence is carried forward.
        This posterior and its data stay as they are.

        Args:
            new_rows: For a formula, a table or a file's path; the priors and the coding stay those
                of the first rows, and groups may be new. For `from_likelihood`, a dict or a
                DataFrame. For a NumPyro model, a dict of the arguments that have new rows.
            seed: The same seed gives the same draws.
            progress: Whether to show a bar. By default it is shown on a terminal.

        Returns:
            A new posterior, which can be updated in its turn. Where the old draws cannot be moved,
                all the rows are fitted afresh, and the verdict says why.

        Raises:
            InputError: If the model has no rows to add to, or `new_rows` are unlike the old ones.
        """
        check_integer("seed", seed, 0)
        first = Outcome(self._result, self._verdict)
        outcome, model = update(self._fitted("update"), first, new_rows, int(seed), progress)
        outcome.warn()
        return Posterior(*outcome, model)

    def compress(self, n: int, method: str = "support_points", *, seed: int = 0) -> Compressed:
        """`n` points that stand for the draws, for a computation that can run only `n` times.

        Args:
            n: The number of points: no more than there are draws, and at most 5,000.
            method: `"support_points"`, `"stein_thinning"`, `"stein_points"` or `"wasserstein"`.
            seed: The same seed gives the same points.

        Returns:
            The `points` of each variable, their `weights`, and the `discrepancy` that is left.

        Raises:
            InputError: If a Stein method lacks the model's density or the sampler's own
                coordinates, as it does after `load`.
        """
        return compress(self._result, lambda: self._fitted("compress"), n, method, seed)

    def critique(self) -> list[str]:
        """Sentences on where the model misfits the data or leans on its priors.

        It compares the data with replicates drawn from the posterior, and measures how far each
        parameter moves as the priors are strengthened.

        Returns:
            A sentence for each finding. The list is empty if there is none.

        Raises:
            InputError: If there are fewer than 200 draws, or the model neither simulates its data
                nor has priors apart from its likelihood.
        """
        if (findings := self._critique) is not None:
            return [*findings]
        if isinstance(model := self._fitted("critique"), Scoring):
            raise InputError(
                "A model of nodes, such as a mixture or a topic model, has no critique. To judge "
                "it, compare log_predictive on held-out rows with that of another model, such as "
                "one with more components."
            )
        return critique(model, self._result)

    def plot(self, kind: str | None = None) -> "Figure":
        """A matplotlib figure of all plots that the model allows, or of one `kind`.

        Args:
            kind: `"intervals"` of the parameters; `"ranks"` of the chains; `"predictive"`, which
                sets the data beside replicates; and for a formula, the `"effects"` of its
                predictors, or its `"priors"` beside the posterior.

        Raises:
            InputError: If this posterior has no plot of that kind.
        """
        from credibly.common.panel import as_figure  # matplotlib is slow to import
        from credibly.report.sections import sections

        return as_figure(sections(self._fit, self._result, kind))

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML page that needs no network: verdict, critique, table and plots.

        Args:
            path: The file, such as `"page.html"`. One that exists is replaced.
        """
        from credibly.common import html
        from credibly.report.page import page

        check_writable(path := as_path(path, "page.html"))
        result = self._with_recipe
        html.write(path, page(self._fit, result, self._verdict, table(result), self._critique))

    def to_datatree(self) -> "xarray.DataTree":
        """The draws and the sampler's statistics in ArviZ's layout, as a copy free to change.

        Returns:
            A tree with the group `posterior`, and for a sampler also `sample_stats`.
        """
        return to_datatree(self._with_recipe).copy(deep=True)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NetCDF file for `load` or ArviZ. A failed write leaves an old file whole.

        It holds the draws, the verdict and the record of the run. Of a formula it also holds the
        model, with the data that were fitted.

        Args:
            path: The file, such as `"post.nc"`. One that exists is replaced.
        """
        storage.write(as_path(path, "post.nc"), self._with_recipe, self._verdict)

    def __repr__(self) -> str:
        return display(self._result, self._verdict)

    def _repr_html_(self) -> str:
        from credibly.report.page import fragment

        return fragment(self._verdict, table(self._result))


def load(path: str | PathLike[str], model: Any = None) -> Posterior:
    """The posterior that `Posterior.save` wrote. Loading runs no code from the file.

    Args:
        path: The file.
        model: The model that was fitted, which a file holds only if it is a formula. One whose
            variables have other names or shapes, or a formula's with other data, is refused.

    Raises:
        InputError: If the file is damaged, of another program or of a newer version, or if `model`
            is not the one that was fitted.
    """
    path = as_path(path, "post.nc")
    result, verdict = storage.read(path)
    return Posterior(result, verdict, None if model is None else matched(model, result, path))
