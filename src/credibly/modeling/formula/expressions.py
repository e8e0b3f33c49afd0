"""Evaluate a factor by walking its tree. Only what is listed here can run."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from credibly.errors import InputError, listed, unknown
from credibly.modeling.formula.columns import (
    Array,
    Labels,
    as_labels,
    quote,
    read_column,
    read_labels,
)
from credibly.modeling.formula.syntax import Factor
from credibly.modeling.formula.table import Table


def _scale(x: Array) -> Array:
    return (x - np.mean(x)) / (np.std(x, ddof=1) if np.ptp(x) else 1.0)


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "abs": np.abs,
    "center": lambda x: x - np.mean(x),
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "scale": _scale,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
_CALLABLE = ["C", "I", *_FUNCTIONS]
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


def evaluate(factor: Factor, table: Table) -> Array | Labels:
    """The factor's value in each row. A comparison gives 0 or 1."""
    with np.errstate(all="ignore"):
        return _Walk(factor, table).value(factor.tree)


class _Walk:
    def __init__(self, factor: Factor, table: Table) -> None:
        self._factor, self._table = factor, table

    def value(self, node: ast.expr) -> Any:
        columns = self._factor.columns
        match node:
            case ast.Name(id=placeholder) if placeholder in columns:
                return read_column(self._table, columns[placeholder])
            case ast.Constant(value=int() | float() as number) if number < 1e308:
                return np.full(len(self._table.frame), float(number))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], left, right)
            case ast.Compare(left=left, ops=ops, comparators=others):
                return reduce(np.multiply, map(self._compare, ops, [left, *others], others))
            case ast.Call(func=ast.Name(id=function), args=arguments, keywords=keywords):
                if function not in _CALLABLE:
                    raise self._not_allowed()
                if len(arguments) != 1 or keywords:
                    raise InputError(f"In {self._factor.name}, give {function} one argument.")
                if function == "C":
                    return self._labels(arguments[0])
                if function == "I":
                    return self.value(arguments[0])
                return self._apply(_FUNCTIONS[function], arguments[0])
        raise self._not_allowed()

    def _labels(self, node: ast.expr) -> Labels:
        if isinstance(node, ast.Name) and node.id in self._factor.columns:
            return read_labels(self._table, self._factor.columns[node.id])
        value = self.value(node)
        return value if isinstance(value, Labels) else as_labels(value)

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
                    labels = self._labels(column)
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
            "with no prefix such as np. Compute anything else as a column."
        )
