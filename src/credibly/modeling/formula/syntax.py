"""From the text of a formula to its terms. Nothing here runs the text."""

import ast
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate
from typing import Any

from formulaic.errors import FormulaicError

from credibly.errors import InputError
from credibly.modeling.formula.bars import MISPLACED, QUOTED, Bar, take_bars
from credibly.modeling.formula.expansion import EXAMPLE, Budget, expand
from credibly.modeling.formula.masking import mask, unmask
from credibly.modeling.formula.terms.calls import SIGNATURES, read_arguments

MOST_CHARACTERS = 10_000
MOST_BRACKETS = 20
MOST_DEPTH = 100
MOST_GROUPINGS = 100  # with the terms such as rw1(): each is coupled to all before it


@dataclass(frozen=True)
class Factor:
    """A column, or an expression in columns.

    Attributes:
        name: As it appears in the names of parameters.
        tree: The expression, in which a placeholder stands for each column.
        columns: The column behind each placeholder.
    """

    name: str
    tree: ast.expr = field(compare=False)
    columns: Mapping[str, str] = field(compare=False)

    def arguments_of(self, *functions: str) -> list["Factor"] | None:
        """The arguments, if the whole factor is a call of one of `functions`."""
        match self.tree:
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in functions:
                return [_factor(ast.unparse(a), self.columns, constant=True) for a in arguments]
        return None


Term = tuple[Factor, ...]
"""A product of factors. The intercept is the empty product."""


@dataclass(frozen=True)
class GroupTerm:
    """`(terms | by)`."""

    terms: tuple[Term, ...]
    by: Term
    correlated: bool


@dataclass(frozen=True)
class Call:
    """A term with effects of its own, such as `rw2(time, cyclic=True)`."""

    function: str
    inputs: tuple[Factor, ...]
    options: Mapping[str, Any] = field(compare=False)

    @property
    def name(self) -> str:
        return f"{self.function}({','.join(factor.name for factor in self.inputs)})"

    @property
    def graph(self) -> str | None:
        return self.options.get("graph")


@dataclass(frozen=True)
class Formula:
    """A response and its predictors.

    Attributes:
        mentioned: Every column in the text, also one whose terms were all subtracted.
    """

    response: Factor
    terms: tuple[Term, ...]
    offsets: tuple[Factor, ...]
    groups: tuple[GroupTerm, ...]
    mentioned: tuple[str, ...]
    calls: tuple[Call, ...] = ()

    @property
    def factors(self) -> list[Factor]:
        """Those that have coefficients."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        return list(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def curves(self) -> list[Factor]:
        """The times and inputs of the calls, which are numbers."""
        return [factor for call in self.calls if call.graph is None for factor in call.inputs]

    @property
    def predictors(self) -> list[str]:
        """The columns right of `~`."""
        groups = (factor for group in self.groups for factor in group.by)
        inputs = (factor for call in self.calls for factor in call.inputs)
        return columns_of([*self.factors, *self.offsets, *groups, *inputs])

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*columns_of([self.response]), *self.predictors]))


def columns_of(factors: Iterable[Factor]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in factor.columns.values()))


def parse(text: str) -> Formula:
    if not isinstance(text, str):
        raise InputError(f"The formula comes first, as text, not {type(text).__name__}. {EXAMPLE}")
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"The formula has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Shorten the names of the columns, or use from_likelihood."
        )
    masked, columns = mask(unicodedata.normalize("NFC", text))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="<unknown>")  # remarks on the text as code
            return _formula(masked, columns)
    except InputError:
        raise
    except (RecursionError, MemoryError):  # Python's parser raises either on a deep expression
        raise _too_deep() from None
    except (FormulaicError, SyntaxError, ValueError, StopIteration) as error:
        cause = str(getattr(error, "msg", error)).split("\n")[0].split(". Perhaps")[0]
        if {"and", "or"} & set(columns.values()):
            cause = "write & for and, and | for or, as in I((x > 0) & (z > 0))"
        raise InputError(
            f"Cannot read the formula {text!r}: {unmask(cause.rstrip('.'), columns)}. {EXAMPLE}"
        ) from None


def _formula(masked: str, columns: Mapping[str, str]) -> Formula:
    response, terms, groups = _sides(masked, columns)
    offsets = {t: a[0] for t in terms if len(t) == 1 == len(a := t[0].arguments_of("offset") or [])}
    calls = {t: call for t in terms if len(t) == 1 and (call := _call(t[0], columns))}
    terms = tuple(term for term in terms if term not in offsets and term not in calls)
    if calls and not terms:
        raise InputError(f"{next(iter(calls.values())).name} needs an intercept. Take out the 0.")
    if groups and not terms:
        raise InputError("A group term needs an intercept or another coefficient. Take out the 0.")
    if not terms:
        raise InputError("The formula has no term. Write y ~ 1 for an intercept alone.")
    graphs = {call.graph for call in calls.values()}
    mentioned = tuple(name for name in columns.values() if name not in graphs)
    formula = Formula(
        response, terms, tuple(offsets.values()), tuple(groups), mentioned, tuple(calls.values())
    )
    others = [*(group.by for group in groups), *(call.inputs for call in formula.calls)]
    if response in formula.factors or any(response in factors for factors in others):
        raise InputError(f"{response.name!r} is on both sides of ~. Remove it from the right.")
    if (count := len({frozenset(group.by) for group in groups}) + len(calls)) > MOST_GROUPINGS:
        raise InputError(
            f"The formula has {count:,} groupings and terms such as rw1(), and the limit is "
            f"{MOST_GROUPINGS}. Keep those that you need: (1 | a*b) stands for three."
        )
    return formula


def _sides(
    masked: str, columns: Mapping[str, str]
) -> tuple[Factor, tuple[Term, ...], list[GroupTerm]]:
    _check_brackets(masked)
    fixed, bars = take_bars(masked)
    budget = Budget()
    left, right = expand(fixed, budget)
    if any([name] not in right for name in bars) or any(
        bars.keys() & term for term in left + [t for t in right if len(t) > 1]
    ):
        raise InputError(MISPLACED)
    if len(left) != 1 or len(left[0]) != 1:
        raise InputError(
            "The left of ~ must be one column or one expression, such as log(y) or I(a - b)."
        )
    terms = _terms([term for term in right if not bars.keys() & term], columns)
    groups = [group for bar in bars.values() for group in _groups(bar, columns, budget)]
    return _factor(left[0][0], columns), terms, groups


def _call(factor: Factor, columns: Mapping[str, str]) -> Call | None:
    match factor.tree:
        case ast.Call(func=ast.Name(id=function)) if function in SIGNATURES:
            nodes, options = read_arguments(function, factor.tree, factor.name, columns)
            inputs = (_factor(ast.unparse(node), columns) for node in nodes)
            return Call(function, tuple(inputs), options)
    return None


def _terms(codes: list[list[str]], columns: Mapping[str, str]) -> tuple[Term, ...]:
    factor = cache(partial(_factor, columns=columns))
    return tuple(tuple(map(factor, term)) for term in sorted(codes, key=len))


def _groups(bar: Bar, columns: Mapping[str, str], budget: Budget) -> list[GroupTerm]:
    """`(x | a/b)` is `(x | a) + (x | a:b)`."""
    terms, groupings = (
        _terms(expand(f"_ ~ {side}", budget)[1], columns)
        for side in (bar.effects, f"0 + {bar.groups}")
    )
    if not terms or not groupings or () in groupings:
        raise InputError("A group term needs an effect and a column of groups, as in (1 | g).")
    return [GroupTerm(terms, by, bar.correlated) for by in groupings]


def _check_brackets(masked: str) -> None:
    bare = re.sub(QUOTED, "", masked)
    if max(accumulate((c in "([{") - (c in ")]}") for c in bare), default=0) > MOST_BRACKETS:
        raise _too_deep()


def _factor(code: str, columns: Mapping[str, str], *, constant: bool = False) -> Factor:
    tree = ast.parse(code, mode="eval").body
    used: dict[str, str] = {}
    level = [tree]
    for _ in range(MOST_DEPTH):
        used |= {n.id: columns[n.id] for n in level if isinstance(n, ast.Name) and n.id in columns}
        level = [c for n in level for c in ast.iter_child_nodes(n) if isinstance(c, ast.expr)]
    if level:
        raise _too_deep()
    if code in columns:
        return Factor(columns[code], tree, used)
    name = unmask(re.sub(rf"({QUOTED})|\s", lambda piece: piece[1] or "", code), columns)
    if not (used or constant):
        raise InputError(f"{name} uses no column. {EXAMPLE}")
    return Factor(name, tree, used)


def _too_deep() -> InputError:
    return InputError(
        f"The formula is nested too deeply: the limits are {MOST_BRACKETS} open brackets and "
        f"{MOST_DEPTH} operations in a row inside a function. Compute that part as a column."
    )
