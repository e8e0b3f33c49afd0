"""What users can make of nodes: sums, multiples, products with a design, and entries by index."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from credibly.errors import InputError, listed
from credibly.modeling.arguments import finite
from credibly.modeling.nodes.factors import Factor
from credibly.modeling.nodes.families import Array, Discrete, Gaussian, MatrixGamma
from credibly.modeling.nodes.links import Constant, Dot, Link, Lookup, Rows, Scaled, Sum

OTHERWISE = "Write any other model for from_numpyro."


def whole_numbers(what: str, value: Any, limit: int) -> Rows:
    array = finite(what, value)
    if array.ndim > 1:
        raise InputError(f"{what} must have one number for each row, not the shape {array.shape}.")
    if len(wrong := np.flatnonzero((array < 0) | (array >= limit) | (array % 1 != 0))):
        raise InputError(
            f"{what} must be whole numbers from 0 to {limit - 1}, and row {wrong[0]} has "
            f"{array.flat[wrong[0]]:g}. Code labels with np.unique(..., return_inverse=True)."
        )
    return np.atleast_1d(array).astype(np.intp)


def common_size(what: str, *sizes: int) -> int:
    if len(distinct := sorted(set(sizes) - {1})) > 1:
        raise InputError(
            f"{what} joins parts with {listed(distinct)} entries. Give each part one entry or as "
            "many as the others, or choose an entry for each row with node[index]."
        )
    return max(sizes)


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A function of nodes that keeps their family.

    Attributes:
        size: The number of entries; 1 if it is the same for all rows of a component.
        nodes: Those that it reads.
        labels: The hidden categorical node that chooses its component.
    """

    link: Link
    family: Any
    size: int
    nodes: tuple["Node", ...] = ()
    labels: "Node | None" = None

    def __repr__(self) -> str:
        return listed(repr(node.factor.name) for node in self.nodes) or "a constant"

    def _refuse(self, action: str) -> NoReturn:
        raise InputError(
            f"{action} {self!r} is not conjugate. Normal nodes can be added, and multiplied by "
            f"numbers or by a design; gamma and Wishart nodes by positive numbers. {OTHERWISE}"
        )

    def __add__(self, other: Any) -> "Expression":
        if not isinstance(self.family, Gaussian):
            self._refuse("A sum with")
        if not isinstance(other, Expression):
            other = constant(f"What is added to {self!r}", other, self.family)
        if other.family != self.family:
            self._refuse(f"The sum of {other!r}, which is of another kind or length, and")
        size = common_size(f"The sum of {self!r} and {other!r}", self.size, other.size)
        link = Sum(self.link, other.link, self.family)
        return Expression(link, self.family, size, *merged(self, other))

    def __mul__(self, other: Any) -> "Expression":
        if isinstance(other, Expression):
            self._refuse(f"The product of {other!r} and")
        factors = np.atleast_1d(finite(f"The multiplier of {self!r}", other))
        is_scale = isinstance(self.family, MatrixGamma) and (factors > 0).all()
        if factors.ndim > 1 or not (is_scale or isinstance(self.family, Gaussian)):
            self._refuse("This multiple of")
        size = common_size(f"The multiple of {self!r}", self.size, len(factors))
        link = Scaled(self.link, self.family, factors)
        return Expression(link, self.family, size, self.nodes, self.labels)

    def __rmatmul__(self, other: Any) -> "Expression":
        if isinstance(other, Expression) or not isinstance(self.family, Gaussian):
            self._refuse("This matrix product with")
        design = finite(f"The design of {self!r}", other)
        if design.shape[1:] != (width := self.family.dimension,):
            raise InputError(
                f"The design of {self!r} must have the shape (rows, {width}), not {design.shape}. "
                "The coefficients of several columns are one MultivariateNormal node."
            )
        size = common_size(f"The product with {self!r}", self.size, len(design))
        link = Dot(self.link, np.broadcast_to(design, (size, width)), self.size == 1)
        return Expression(link, Gaussian(1), size, self.nodes, self.labels)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Expression":
        return self * -1

    def __sub__(self, other: Any) -> "Expression":
        return self + -(other if isinstance(other, Expression) else finite("A term", other))

    def __rsub__(self, other: Any) -> "Expression":
        return -self + other

    def __truediv__(self, other: Any) -> "Expression":
        if isinstance(other, Expression):
            other._refuse("Division by")
        with np.errstate(divide="ignore"):
            return self * (1 / finite(f"The divisor of {self!r}", other))

    def __rtruediv__(self, other: Any) -> NoReturn:
        self._refuse("Division by")

    def __pow__(self, other: Any) -> NoReturn:
        self._refuse("A power of")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"{self!r} is a node, not an array. If a DataFrame multiplies it, call .to_numpy() on "
            "that. Several entries are one node with size=."
        )

    def __array_ufunc__(self, ufunc: Any, _: str, *inputs: Any, **__: Any) -> "Expression":
        """An array on the left of an operator comes this way, and so does `np.exp`."""
        reflected: dict[Any, Callable[[Any], Expression]] = {
            np.add: self.__add__,
            np.subtract: self.__rsub__,
            np.multiply: self.__mul__,
            np.matmul: self.__rmatmul__,
        }
        if ufunc not in reflected or inputs[-1] is not self:
            self._refuse(f"np.{ufunc.__name__} of")
        return reflected[ufunc](inputs[0])

    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves operators to this


class Node(Expression):
    """A random variable.

    Attributes:
        parents: The nodes that its distribution reads, its labels among them.
        observed: Its values, as its family draws them; `None` if it is to be inferred.
    """

    def __init__(self, factor: Factor, parents: tuple["Node", ...], observed: Array) -> None:
        super().__init__(Lookup(factor.name, factor.size), factor.family, factor.size, (self,))
        self.factor, self.parents, self.observed = factor, parents, observed

    @property
    def is_labels(self) -> bool:
        return isinstance(self.family, Discrete) and self.observed is None

    def __iter__(self) -> NoReturn:
        raise TypeError(f"The node {self!r} is not iterable.")

    def __getitem__(self, index: Any) -> Expression:
        """The entry that each row takes: by an array of numbers, or by a categorical node."""
        lookup = Lookup(self.factor.name, self.size)
        if not isinstance(index, Expression):
            index = whole_numbers(f"The index of {self!r}", index, self.size)
            return Expression(replace(lookup, index=index), self.family, len(index), (self,))
        if not (isinstance(index, Node) and index.is_labels):
            raise InputError(
                f"{index!r} cannot index {self!r}. Use an array of whole numbers, or a Categorical "
                "node that is not observed."
            )
        if index.family.dimension != self.size:
            raise InputError(
                f"{index!r} has {index.family.dimension} categories, so {self!r} needs "
                f"size={index.family.dimension}, not {self.size}."
            )
        return Expression(replace(lookup, by_label=True), self.family, 1, (self,), index)


def merged(*parts: Expression) -> tuple[tuple[Node, ...], Node | None]:
    """The nodes that the parts read, and their labels."""
    nodes = tuple(node for part in parts for node in part.nodes)
    if twice := [node for node in nodes if nodes.count(node) > 1]:
        raise InputError(
            f"{twice[0]!r} enters one distribution twice, and its updates need it to enter once. "
            "Collect its terms, or make it a MultivariateNormal node with a design."
        )
    if len(labels := {part.labels for part in parts if part.labels}) > 1:
        raise too_many_labels(labels)
    return nodes, next(iter(labels), None)


def too_many_labels(labels: Any) -> InputError:
    return InputError(
        f"{listed(sorted(map(repr, labels)))} are each a Categorical node that is not observed, "
        f"and a model can have one. {OTHERWISE}"
    )


def vectors(what: str, value: Any, length: int) -> Array:
    """As `(entry, length)`. A number fills a vector."""
    array = finite(what, value)
    if array.ndim == 0 or (length == 1 and array.ndim == 1):
        return np.repeat(array.reshape(-1, 1), length, axis=1)
    if array.ndim > 2 or array.shape[-1] != length:
        wanted = "(rows,)" if length == 1 else f"({length},) or (rows, {length})"
        raise InputError(f"{what} must have the shape {wanted}, not {array.shape}.")
    return array.reshape(-1, length)


def matrices(what: str, value: Any, length: int) -> Array:
    """As `(entry, length, length)`, and positive definite. A number multiplies the identity."""
    array = finite(what, value)
    if array.ndim < 2:
        array = array.reshape(-1, 1, 1) * np.eye(length)
    if array.ndim > 3 or array.shape[-2:] != (length, length):
        raise InputError(f"{what} must be a number or {length} by {length}, not {array.shape}.")
    array = array.reshape(-1, length, length)
    if not (np.allclose(array, array.mT) and (np.linalg.eigvalsh(array) > 0).all()):
        wanted = "positive" if length == 1 else "symmetric and positive definite"
        raise InputError(f"{what} must be {wanted}.")
    return array


def constant(what: str, value: Any, family: Gaussian | MatrixGamma) -> Expression:
    read = vectors if isinstance(family, Gaussian) else matrices
    return fixed(family.statistics(read(what, value, family.dimension)), family)


def fixed(statistics: Array, family: Any = None) -> Expression:
    return Expression(Constant(statistics), family, len(statistics))
