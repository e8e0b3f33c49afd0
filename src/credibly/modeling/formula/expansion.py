"""Multiply out the operators between terms. Formulaic does it, and is never shown any code."""

import ast
import re
from math import comb
from typing import Any, NamedTuple

from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode

from credibly.errors import InputError
from credibly.modeling.formula.bars import QUOTED

MOST_TERMS = 5_000
MOST_MULTIPLICATIONS = 1_000_000
EXAMPLE = 'A formula looks like "y ~ x + colour", with `backticks` around an awkward name.'


class _Size(NamedTuple):
    """Upper bounds for a part of a formula.

    Attributes:
        order: The factors in its longest term.
        factors: The different factors in all its terms.
    """

    terms: int = 1
    order: int = 1
    factors: int = 1


class Budget:
    """Counts the work before it is done: thirty names joined by `*` would make a billion terms.

    All the parts of one formula share one.
    """

    def __init__(self) -> None:
        self._multiplications = 0

    def spend(self, root: Any) -> None:
        nodes = [root]
        for node in nodes:
            nodes.extend(node.args if isinstance(node, ASTNode) else ())
        sizes: dict[int, _Size] = {}
        for node in reversed(nodes):
            size, multiplications = _Size(), 0
            if isinstance(node, ASTNode):
                size, multiplications = _measure(node, [sizes[id(part)] for part in node.args])
            self._multiplications += multiplications
            if size.terms > MOST_TERMS or self._multiplications > MOST_MULTIPLICATIONS:
                raise InputError(
                    f"The formula expands to over {MOST_TERMS:,} terms, or takes over "
                    f"{MOST_MULTIPLICATIONS:,} multiplications to expand, which are the limits. "
                    "Join predictors with +, and keep * and powers for the interactions that you "
                    "need."
                )
            sizes[id(node)] = size


def _measure(node: Any, parts: list[_Size]) -> tuple[_Size, int]:
    """The size of an operator's result, and the multiplications of factors that make it."""
    symbol = node.operator.symbol
    terms, factors = sum(part.terms for part in parts), sum(part.factors for part in parts)
    if symbol in ("*", ":"):
        products, order = parts[0].terms * parts[1].terms, parts[0].order + parts[1].order
        return _Size(products + terms * (symbol == "*"), order, factors), products * order
    if symbol in ("/", "in"):
        outer, inner = parts if symbol == "/" else parts[::-1]
        order = outer.factors + inner.order
        return _Size(terms, order, factors), terms * order
    if symbol == "**":
        base, power = parts[0], _power(node, parts[0])
        terms = sum(comb(base.terms, n) for n in range(1, power + 1))
        order = min(base.order * power, base.factors)
        return _Size(terms, order, base.factors), base.terms**power * base.order * power
    return _Size(terms, max((part.order for part in parts), default=1), factors), 0


def _power(node: Any, base: _Size) -> int:
    power = getattr(node.args[1], "token", "")
    if base.terms == 1 or not re.fullmatch("[1-9][0-9]?", power):
        raise InputError(
            "Write I(x**2) for a square. Outside I(), a power makes interactions, as in "
            "(a + b + c)**2, and must be a small whole number."
        )
    return int(power)


def expand(masked: str, budget: Budget) -> list[list[list[str]]]:
    """The code of each factor of each term on each side."""
    bare = re.sub(QUOTED, "", masked)
    if "`" in bare:
        raise SyntaxError("a backtick is not closed")
    left, _, right = bare.partition("~")
    if not (left.strip() and right.strip()):
        raise InputError(f"The formula needs a response, then ~, then predictors. {EXAMPLE}")
    for token in tokenize(masked):
        if token.token in ("[", "]"):
            raise SyntaxError("only round brackets can group terms")
        if token.token == ".":
            raise InputError("A dot for all other columns is not supported. Name each predictor.")
    parser = DefaultFormulaParser(feature_flags={"twosided"})
    inert = _without_code(masked)
    budget.spend(parser.get_ast(inert))
    try:
        sides = parser.get_terms(inert)
    except TypeError:
        raise SyntaxError("an operator has no term on one side") from None
    if not hasattr(sides, "lhs"):
        raise SyntaxError("~ must stand between the response and the predictors")
    return [[_codes(term) for term in side] for side in (sides.lhs, sides.rhs)]


def _without_code(masked: str) -> str:
    """Quote each expression as a name: formulaic's parser runs calls that it finds left of `~`."""

    def inert(token: Any) -> str:
        if token.kind.value == "python":
            code = ast.unparse(ast.parse(token.token.strip(), mode="eval"))
            return "`" + code.replace("`", r"\x60") + "`"
        is_word = token.kind.value == "operator" and re.search(r"\w", token.token)
        return f"%{token.token}%" if is_word else token.token

    text = " ".join(map(inert, tokenize(masked)))
    if any(token.kind.value == "python" for token in tokenize(text)):
        raise SyntaxError("its quotes or brackets do not match")
    return text


def _codes(term: Any) -> list[str]:
    codes = [factor.expr for factor in term.factors if factor.expr != "1"]
    if any(f.eval_method.value == "literal" and f.expr != "1" for f in term.factors):
        raise InputError("A number cannot be a term or part of one. Put arithmetic in I(2 * x).")
    return codes
