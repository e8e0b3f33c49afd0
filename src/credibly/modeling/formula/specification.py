"""A regression as its user stated it: the formula, the rows, the family and the priors."""

from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from credibly.common.options import check_fraction
from credibly.errors import InputError, unknown
from credibly.modeling.formula.basis import orthogonalise
from credibly.modeling.formula.calibration import Calibration, calibrate
from credibly.modeling.formula.encoding import Rows, encode
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families import look_up, read_response
from credibly.modeling.formula.families.base import Family
from credibly.modeling.formula.families.levels import Categorical, Choice, Ordinal
from credibly.modeling.formula.families.normal import Gaussian
from credibly.modeling.formula.families.quantile import Quantile
from credibly.modeling.formula.habits import check_column
from credibly.modeling.formula.memory import Memory
from credibly.modeling.formula.priors import Priors
from credibly.modeling.formula.syntax import Call, parse
from credibly.modeling.formula.table import Table, as_table
from credibly.modeling.formula.terms.graphs import read_graphs
from credibly.modeling.formula.terms.learning import learn
from credibly.modeling.formula.terms.structure import Structure
from credibly.modeling.protocols import Axes
from credibly.modeling.tempering import raised


class Specification:
    """Checked, and encoded as arrays.

    Attributes:
        table: The columns that the formula uses, in the rows that miss no value.
        cautions: What the user should be warned of.
        first: If rows were added, the specification of those that set the priors and the coding.
        power: Of the likelihood.
    """

    first: "Specification | None" = None
    power = 1.0

    def __init__(
        self,
        text: str,
        data: Any,
        family: str,
        link: str | None,
        priors: Any,
        graphs: Any = None,
        quantile: float | None = None,
    ) -> None:
        kind, chosen_link = look_up(family, link)
        self.formula, self.text = parse(text), text
        if kind is Ordinal and () not in self.formula.terms:  # the cutpoints hold an intercept
            self.formula = replace(self.formula, terms=((), *self.formula.terms))
        self._check_calls(kind)
        self._check_quantile(kind, quantile)
        self.graphs = read_graphs(
            graphs, [c.graph for c in self.formula.calls if c.graph is not None]
        )
        table = as_table(data)
        for name in self.formula.mentioned:  # or a slip in `a * b - a:bb` would keep the term
            check_column(name, table, text)
        self.table, dropped = table.complete(self.formula.columns)
        self.memory = Memory()
        values = Values(self.table, self.memory)
        self.family = read_response(kind, chosen_link, self.formula.response, values)
        if isinstance(self.family, Quantile) and quantile is not None:
            self.family.quantile = float(quantile)
        self.rows = self.encode(values)
        self._check_groups()
        self.basis = orthogonalise(self.rows.design)
        self.priors = Priors(self.family, self.rows, self.basis, {} if priors is None else priors)
        self.cautions = [*dropped, *self.family.cautions, *self.rows.cautions]
        self.cautions += [caution for term in self.rows.structures for caution in term.cautions]

    def encode(self, values: Values) -> Rows:
        """With the groupings from the fewest levels in the fit to the most."""
        rows = encode(self.formula, values)
        sizes = self.memory.recall("sizes", lambda: {g.name: len(g.levels) for g in rows.groupings})
        terms = [
            self.memory.recall(call, partial(self._learn, call, rows, values)).place(values)
            for call in self.formula.calls
        ]
        groupings = sorted(rows.groupings, key=lambda g: sizes[g.name])
        return replace(rows, groupings=groupings, terms=terms)

    def _learn(self, call: Call, rows: Rows, values: Values) -> Structure:
        spread = self.family.extent(rows.offset, bool(rows.design.baseline.any()))[1]
        return learn(call, self.formula, values, self.graphs, spread)

    def _check_calls(self, kind: type[Family]) -> None:
        names = [call.name for call in self.formula.calls]
        if names and kind is Categorical:
            raise InputError(
                f"The categorical family has a linear predictor for each level, and {names[0]} "
                "needs a family with one. Use ordinal or bernoulli, or a spline or a group term."
            )
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"{twice[0]} is in the formula twice. To have both, give one a copy of the column."
            )

    def _check_quantile(self, kind: type[Family], quantile: float | None) -> None:
        if quantile is not None:
            if kind is not Quantile:
                raise InputError(f"quantile is only for the family quantile, not {kind.title}.")
            check_fraction("quantile", quantile)
        if kind is Quantile and (self.formula.groups or self.formula.calls):
            raise InputError(
                "The quantile family takes no group term and no term such as rw1() or gp(), as its "
                "rate cannot be calibrated for effects that share a prior. Write the groups as a "
                "factor, C(g), and a curve as a spline, ns(x, df=4)."
            )

    @property
    def quantile(self) -> float | None:
        return self.family.quantile if isinstance(self.family, Quantile) else None

    @cached_property
    def calibration(self) -> Calibration | None:
        if not isinstance(self.family, Quantile):
            return None
        return calibrate(self.family, self.basis, self.rows.offset)

    def tempered(self, alpha: float) -> "Specification":
        other = copy(self)
        other.power = raised(self.power, alpha)
        return other

    def of_rows(self, table: Table) -> "Specification":
        """The same priors and coding for a table that begins with these rows."""
        other, first = copy(self), self.first or self
        other.first, other.table = first, table
        # From the first rows' memory, so that a file restores the groups in the same order.
        with first.memory.extended() as other.memory:
            values = Values(table, other.memory)
            self._check_response_levels(values)
            kind, link = type(self.family), self.family.link
            other.family = read_response(kind, link, self.formula.response, values)
            other.rows = other.encode(values)
        return other

    def _check_response_levels(self, values: Values) -> None:
        family, response = self.family, self.formula.response
        if not isinstance(family, Choice):
            return
        labels = values.labels((response.arguments_of("ordered") or [response])[0])
        if new := [level for level in labels.levels if level not in family.levels]:
            raise InputError(
                f"The fit has no parameter for a new level of {family.name!r}. "
                f"{unknown('level', new[0], family.levels)} Or fit all the rows together."
            )

    def _check_groups(self) -> None:
        for grouping in self.rows.groupings:
            is_residual = len(grouping.levels) == len(grouping.index)
            if is_residual and isinstance(self.family, Gaussian) and grouping.design.baseline.any():
                raise InputError(
                    f"Each row has its own level of {grouping.name!r}, so its effects cannot be "
                    "told from the noise. Group by a column whose values repeat."
                )

    @property
    def coefficients(self) -> list[str]:
        return self.rows.design.names[isinstance(self.family, Ordinal) :]

    @property
    def reported(self) -> list[str]:
        """The variables, with the many group effects last."""
        effects = [name for grouping in self.rows.groupings for name in grouping.names]
        return [*self.priors.words, *effects, *(term.name for term in self.rows.structures)]

    @property
    def axes(self) -> Axes:
        dims: dict[str, list[str | None]] = {name: [] for name in self.reported}
        coords: dict[str, Any] = {}
        family = self.family
        for grouping in self.rows.groupings:
            coords[grouping.name] = grouping.levels
            dims |= {name: [grouping.name] for name in grouping.names}
            if pairs := [", ".join(grouping.effects[n] for n in pair) for pair in grouping.pairs]:
                dims[grouping.correlation_name] = [dim := f"{grouping.name}_pair"]
                coords[dim] = pairs
        for term in self.rows.structures:
            is_free = coords.get(term.axis, term.labels) == term.labels
            dims[term.name] = [dim := term.axis if is_free else term.name]
            coords[dim] = term.labels
        if isinstance(family, Ordinal):
            dims["cutpoints"] = ["cutpoint"]
            coords["cutpoint"] = list(map("|".join, pairwise(family.levels)))
        if isinstance(family, Categorical):
            dims = {name: [*axes, family.name] for name, axes in dims.items()}
            coords[family.name] = family.levels[1:]
        return Axes(dims, coords)

    @property
    def facts(self) -> str:
        family = self.family
        facts = [f"{family.title} family, {family.link.name} link, {len(family.y):,} rows"]
        facts += [f"{len(g.levels):,} levels of {g.name}" for g in self.rows.groupings]
        facts += [term.facts for term in self.rows.structures]
        tempered = f"the likelihood is raised to the power {self.power:.4g}"
        if calibration := self.calibration:
            facts.append(
                f"quantile {self.quantile:g}, at the calibrated rate {calibration.rate:.4g}"
            )
            tempered = f"the rate is multiplied by {self.power:.4g}"
        return "; ".join(filter(None, [*facts, family.meaning, tempered * (self.power != 1)]))

    def __str__(self) -> str:
        words = self.priors.words
        width = max(map(len, words))
        lines = [f"  {name:<{width}} ~ {prior}" for name, prior in words.items()]
        return "\n".join([" ".join(self.text.split()), self.facts, "Priors:", *lines])
