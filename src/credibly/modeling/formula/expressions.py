"""Evaluate a factor by walking its tree. Only what is listed here can run."""

import ast
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from credibly.errors import InputError, listed, unknown
from credibly.modeling.formula import splines
from credibly.modeling.formula.columns import Array, Labels, as_labels, look_alikes, quote
from credibly.modeling.formula.memory import Memory
from credibly.modeling.formula.syntax import Factor
from credibly.modeling.formula.table import Table
from credibly.modeling.formula.terms.calls import SIGNATURES

MOST_DEGREES = 100

_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
# Each with its options after the first argument, and their defaults.
_BASES: dict[str, tuple[Callable[..., splines.Basis], dict[str, int | None]]] = {
    "bs": (splines.b_spline, {"df": None, "degree": 3}),
    "ns": (splines.natural_spline, {"df": None}),
    "poly": (splines.polynomial, {"degree": None}),
}
_CALLABLE = ["C", "I", *sorted([*_FUNCTIONS, *_BASES, "center", "scale"])]
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


class Values:
    """The factors' values in each row of a table. A comparison gives 0 or 1."""

    def __init__(self, table: Table, memory: Memory) -> None:
        self.table, self.memory = table, memory
        self.cautions: list[str] = []

    def of(self, factor: Factor) -> Array | Labels:
        """A spline has a second axis."""
        with np.errstate(all="ignore"):
            return _Walk(factor, self).value(factor.tree)

    def labels(self, factor: Factor) -> Labels:
        with np.errstate(all="ignore"):
            return _Walk(factor, self).labels(factor.tree)

    def numbers(self, factor: Factor, needed_by: str, advice: str = "Give numbers.") -> Array:
        value = self.of(factor)
        if isinstance(value, Labels):
            raise InputError(
                f"{needed_by} needs numbers, but {factor.name!r} holds labels, such as "
                f"{value.levels[value.codes[0]]!r} in {self.table.row(0)}. {advice}"
            )
        return _one_column(value, factor)


def spline_width(factor: Factor) -> int | None:
    """The number of its columns, if the whole factor is a spline or a polynomial."""
    match factor.tree:
        case ast.Call(func=ast.Name(id=function), args=[_, *_]) if function in _BASES:
            return _basis_options(function, factor.tree, factor)[1]
    return None


def _basis_options(function: str, call: ast.Call, factor: Factor) -> tuple[dict[str, Any], int]:
    """Also the number of columns."""
    defaults = _BASES[function][1]
    given = [*zip(defaults, call.args[1:], strict=False)]
    given += [(str(keyword.arg), keyword.value) for keyword in call.keywords]
    options = defaults | {name: getattr(node, "value", None) for name, node in given}
    if (
        len(dict(given)) != len(call.args) - 1 + len(call.keywords)
        or options.keys() != defaults.keys()
        or not all(type(n) is int and 1 <= n <= MOST_DEGREES for n in options.values())
        or (width := next(iter(options.values())) or 0) < (options.get("degree") or 0)
    ):
        raise InputError(
            f"Cannot read {factor.name}. Write bs(x, df=5), bs(x, df=5, degree=2), ns(x, df=4) or "
            f"poly(x, 2), with whole numbers from 1 to {MOST_DEGREES} and a df of at least the "
            "degree."
        )
    return options, width


def _one_column(value: Array, factor: Factor) -> Array:
    if value.ndim > 1:
        raise InputError(f"In {factor.name}, a spline or poly can only be a predictor by itself.")
    return value


class _Walk:
    def __init__(self, factor: Factor, values: Values) -> None:
        self._factor, self._table, self._memory = factor, values.table, values.memory
        self._cautions = values.cautions
        # `a < b < c` reads `b` twice, which would double the work at each level of nesting.
        self._middles: dict[ast.expr, Any] = {}

    def value(self, node: ast.expr) -> Any:
        if node not in self._middles:
            return self._value(node)
        if self._middles[node] is None:
            self._middles[node] = self._value(node)
        return self._middles[node]

    def _value(self, node: ast.expr) -> Any:
        columns = self._factor.columns
        match node:
            case ast.Name(id=placeholder) if placeholder in columns:
                return self._memory.column(self._table, columns[placeholder])
            case ast.Constant(value=int() | float() as number) if number < 1e308:
                return np.full(len(self._table.frame), float(number))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], left, right)
            case ast.Compare(left=left, ops=ops, comparators=others):
                self._middles |= dict.fromkeys(others[:-1])
                return reduce(np.multiply, map(self._compare, ops, [left, *others], others))
            case ast.Call(func=ast.Name(id=function), args=arguments, keywords=keywords):
                if function == "offset":
                    raise InputError("Add an offset as a term by itself: y ~ x + offset(log(t)).")
                if function in SIGNATURES:
                    raise InputError(
                        f"Add {function} as a term by itself, outside any interaction, group term "
                        f"or function: {SIGNATURES[function].usage}."
                    )
                if function not in _CALLABLE:
                    raise self._not_allowed()
                if function in _BASES and arguments:
                    return self._basis(function, node)
                if function == "C" and len(arguments) == 1 and keywords:
                    return self._with_reference(self.labels(arguments[0]), keywords)
                if len(arguments) != 1 or keywords:
                    raise InputError(f"In {self._factor.name}, give {function} one argument.")
                if function == "C":
                    return self.labels(arguments[0])
                if function == "I":
                    return self.value(arguments[0])
                if function in _FUNCTIONS:
                    return self._apply(_FUNCTIONS[function], arguments[0])
                return self._apply(partial(self._standardised, function, node), arguments[0])
        raise self._not_allowed()

    def _standardised(self, function: str, node: ast.expr, x: Array) -> Array:
        def moments() -> tuple[Any, Any]:
            return np.mean(x), np.std(x, ddof=1) if function == "scale" and np.ptp(x) else 1.0

        mean, sd = self._memory.recall(ast.dump(node), moments)
        return (x - mean) / sd

    def _basis(self, function: str, call: ast.Call) -> Array:
        options, width = _basis_options(function, call, self._factor)
        x = self._apply(np.asarray, call.args[0])

        def basis() -> splines.Basis:
            if (distinct := len(np.unique(x))) <= width:
                raise InputError(
                    f"{self._factor.name} needs over {width} distinct values, and has {distinct}. "
                    "Ask for fewer degrees of freedom."
                )
            return _BASES[function][0](x, **options)

        low, high = self._memory.recall(("range", ast.dump(call)), lambda: (x.min(), x.max()))
        if function == "bs" and (outside := (x < low) | (x > high)).any():
            self._cautions.append(
                f"{self._factor.name} was fitted from {low:g} to {high:g}, and runs wild beyond, "
                f"as in {self._table.row(int(outside.argmax()))}. ns() goes on straight."
            )
        return self._memory.recall(ast.dump(call), basis)(x)

    def labels(self, node: ast.expr) -> Labels:
        if isinstance(node, ast.Name) and node.id in self._factor.columns:
            return self._memory.labels(self._table, self._factor.columns[node.id])
        value = self.value(node)
        if isinstance(value, Labels):
            return value
        return self._memory.aligned((ast.dump(node),), as_labels(_one_column(value, self._factor)))

    def _with_reference(self, labels: Labels, keywords: list[ast.keyword]) -> Labels:
        match keywords:
            case [ast.keyword(arg="ref", value=ast.Constant(value=str() | int() | float() as ref))]:
                level = as_labels([ref]).levels[0]
            case _:
                raise InputError(
                    f"Cannot read {self._factor.name}. Write C(colour, ref='red'), with the "
                    "reference level in quotes."
                )
        if level not in labels.levels:
            raise unknown(f"level in {self._factor.name}:", level, labels.levels)
        return labels.in_order(list(dict.fromkeys([level, *labels.levels])))

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Array:
        if type(op) not in _OPERATORS:
            raise self._not_allowed()
        # `x > 0 & z > 1` parses as `x > (0 & z) > 1`, which nobody means.
        if any(isinstance(getattr(s, "op", None), ast.BitAnd | ast.BitOr) for s in (left, right)):
            raise InputError(
                f"In {self._factor.name}, put each comparison in brackets, as in "
                "I((x > 0) & (z > 0))."
            )
        for column, label in ((left, right), (right, left)):
            match label, op:
                case ast.Constant(value=str(level)), ast.Eq() | ast.NotEq():
                    labels = self.labels(column)
                    self._cautions += look_alikes(self._factor.name, labels)
                    if level not in labels.levels:
                        raise unknown(f"level in {self._factor.name}:", level, labels.levels)
                    return _OPERATORS[type(op)](labels.codes, labels.levels.index(level)) * 1.0
        return self._apply(_OPERATORS[type(op)], left, right)

    def _apply(self, function: Callable[..., Any], *nodes: ast.expr) -> Array:
        values = [self.value(node) for node in nodes]
        for value in values:
            if isinstance(value, Labels):
                raise InputError(
                    f"{self._factor.name} does arithmetic on labels such as "
                    f"{value.levels[0]!r}. Use a column of numbers, or compare with a label in "
                    "quotes, as in I(colour == 'red')."
                )
            _one_column(value, self._factor)
        result = np.asarray(function(*values), np.float64)
        # Checked at each step, or a comparison would hide a NaN and `scale` would spread it.
        if (broken := ~np.isfinite(result)).any():
            names, position = self._factor.columns.values(), int(broken.argmax())
            cells = listed(f"{name} is {quote(self._table, name, position)}" for name in names)
            raise InputError(
                f"{self._factor.name} is not finite in {broken.sum()} of {broken.size} rows, "
                f"first where {cells}. Correct or drop those rows, or use a function that "
                "allows them."
            )
        return result

    def _not_allowed(self) -> InputError:
        return InputError(
            f"{self._factor.name} is not allowed. A formula may hold columns, numbers, "
            f"arithmetic, comparisons, and the functions {listed(_CALLABLE, len(_CALLABLE))}, "
            f"with no prefix such as np, and the terms {listed(SIGNATURES, len(SIGNATURES))}. "
            "Compute anything else as a column."
        )
