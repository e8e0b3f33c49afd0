"""The kinds of node, and which parents are conjugate to each."""

from typing import Any

import numpy as np

from credibly.common.options import check_integer
from credibly.errors import InputError
from credibly.modeling.arguments import finite
from credibly.modeling.nodes.expressions import (
    OTHERWISE,
    Expression,
    Node,
    common_size,
    constant,
    fixed,
    matrices,
    merged,
    vectors,
    whole_numbers,
)
from credibly.modeling.nodes.factors import Factor
from credibly.modeling.nodes.families import Array, Discrete, Gaussian, MatrixGamma, Simplex
from credibly.modeling.nodes.links import Isotropic

_PROBED_ROWS = 10_000
_FARTHEST = 1e5  # of data from 0, in their sds; beyond it, their squares lose the spread


def _not_conjugate(what: str, given: Expression, allowed: str) -> InputError:
    return InputError(f"{what} cannot be {given!r}: only {allowed} is conjugate. {OTHERWISE}")


def _parent(what: str, given: Any, family: Gaussian | MatrixGamma) -> Expression:
    if not isinstance(given, Expression):
        return constant(what, given, family)
    if given.family == family:
        return given
    size = family.dimension
    if isinstance(family, Gaussian):
        allowed = "Normal node" if size == 1 else f"MultivariateNormal node of length {size}"
    elif given.family == MatrixGamma(1):
        return Expression(Isotropic(given.link, size), family, given.size, *merged(given))
    else:
        allowed = "Gamma node" if size == 1 else f"Gamma node or a Wishart node of {size} by {size}"
    raise _not_conjugate(what, given, f"a constant or a {allowed}")


def _positive(what: str, given: Any, least: float = 0.0) -> Array:
    if isinstance(given, Expression):
        raise _not_conjugate(what, given, "a constant")
    if not ((array := finite(what, given)) > least).all():
        raise InputError(f"{what} must be above {least:g}, and has {array.min():g}.")
    return array


def _length(*given: Any) -> int:
    """Of the last axis of the first that has any."""
    for part in given:
        if isinstance(part, Expression):
            if part.family != MatrixGamma(1):
                return part.family.dimension
        elif part is not None and np.ndim(part):
            return np.shape(part)[-1]
    return 0


def _condensed(parent: Expression) -> Expression:
    """A constant that repeats one entry as that entry, so that equal priors are seen to be so."""
    if parent.nodes or parent.size == 1:
        return parent
    statistics = parent.link.forward({})[0, 0]
    return parent if np.ptp(statistics, axis=0).any() else fixed(statistics[:1], parent.family)


def _node(
    name: str,
    family: Any,
    event: tuple[int, ...],
    parents: tuple[Expression, ...],
    size: int | None,
    observed: Array = None,
) -> tuple[Factor, tuple[Node, ...], Array]:
    if not isinstance(name, str) or not name:
        raise InputError(f"A node's first argument is its name, such as 'mu', not {name!r}.")
    if size is not None:
        check_integer("size", size, 1)
    nodes, labels = merged(*parents)
    for node in nodes:
        if node.observed is not None:
            raise InputError(f"{node!r} is observed, so give {name!r} its values, not the node.")
    if labels and observed is None:
        raise InputError(f"{labels!r} can choose the parents only of an observed node. {OTHERWISE}")
    exact = [n for n in (size, labels and labels.size) if n]
    exact += [] if observed is None else [len(observed)]
    count = common_size(f"The node {name!r}", *exact, *(parent.size for parent in parents))
    if count > min(exact, default=count):
        raise InputError(f"{name!r} has {count} entries, and its size, data or labels have one.")
    shape = event if size is None and count == 1 else (count, *event)
    parents = tuple(map(_condensed, parents))
    links, is_uniform = tuple(p.link for p in parents), all(p.size == 1 for p in parents)
    factor = Factor(name, family, count, links, shape, is_uniform)
    return factor, (*nodes, labels) if labels else nodes, observed


def _normal(
    name: str, event: tuple[int, ...], mean: Any, precision: Any, size: int | None, observed: Any
) -> tuple[Factor, tuple[Node, ...], Array]:
    length = event[0] if event else 1
    parents = (
        _parent(f"The mean of {name!r}", mean, Gaussian(length)),
        _parent(f"The precision of {name!r}", precision, MatrixGamma(length)),
    )
    if observed is not None:
        observed = vectors(f"The data of {name!r}", observed, length)
        sample = observed[:: 1 + len(observed) // _PROBED_ROWS]
        if ((np.ptp(sample, axis=0) > 0) & (abs(sample.mean(0)) > _FARTHEST * sample.std(0))).any():
            raise InputError(
                f"The data of {name!r} lie over {_FARTHEST:,.0f} sds from 0, where rounding hides "
                "their spread. Subtract their mean."
            )
    return _node(name, Gaussian(length), event, parents, size, observed)


class Normal(Node):
    """A normal variable.

    Nodes combine where that stays conjugate: `a + 2 * b`, `design @ weights`, `effects[index]`,
    and `means[labels]` for a mixture.

    Args:
        name: The variable's name in the posterior.
        mean: Numbers, or an expression of normal nodes.
        precision: 1 over the variance: positive numbers, or a multiple of a `Gamma` node.
        size: The number of independent entries. By default, as the parents or the data have.
        observed: The data, with a number for each row.
    """

    def __init__(
        self, name: str, mean: Any, *, precision: Any, size: int | None = None, observed: Any = None
    ) -> None:
        super().__init__(*_normal(name, (), mean, precision, size, observed))


class MultivariateNormal(Node):
    """A normal vector.

    Args:
        name: The variable's name in the posterior.
        mean: A vector, one for each entry, or an expression of `MultivariateNormal` nodes.
        precision: A matrix or a `Wishart` node. A number or a `Gamma` node multiplies the
            identity. A vector is such a number for each entry, and not a diagonal.
        size: The number of independent entries. By default, as the parents or the data have.
        observed: The data, as `(rows, length)`.
    """

    def __init__(
        self, name: str, mean: Any, *, precision: Any, size: int | None = None, observed: Any = None
    ) -> None:
        if not (length := _length(observed, mean, precision)):
            raise InputError(f"Give {name!r} a vector as its mean, such as np.zeros(3).")
        super().__init__(*_normal(name, (length,), mean, precision, size, observed))


class Gamma(Node):
    """A positive variable with the mean `shape / rate`.

    Args:
        name: The variable's name in the posterior.
        shape: Positive numbers.
        rate: Positive numbers, or a multiple of a `Gamma` node.
        size: The number of independent entries. By default, as the parents or the data have.
        observed: The data, with a positive number for each row.
    """

    def __init__(
        self, name: str, shape: Any, *, rate: Any, size: int | None = None, observed: Any = None
    ) -> None:
        what, family = f"The shape of {name!r}", MatrixGamma(1)
        shapes = fixed(vectors(what, _positive(what, shape), 1))
        rates = _parent(f"The rate of {name!r}", rate, family)
        if observed is not None:
            observed = matrices(f"The data of {name!r}", observed, 1)
        super().__init__(*_node(name, family, (), (shapes, rates), size, observed))


class Wishart(Node):
    """A precision matrix with the mean `degrees * inv(inverse_scale)`.

    Args:
        name: The variable's name in the posterior.
        degrees: Above the number of the matrix's rows less 1.
        inverse_scale: A positive definite matrix, or a `Wishart` node.
        size: The number of independent matrices. By default, as the arguments have.
    """

    def __init__(
        self, name: str, degrees: Any, *, inverse_scale: Any, size: int | None = None
    ) -> None:
        if not (length := _length(inverse_scale)):
            raise InputError(f"Give {name!r} a matrix as its inverse scale, such as np.eye(3).")
        what, family = f"The degrees of {name!r}", MatrixGamma(length)
        shapes = fixed(vectors(what, _positive(what, degrees, length - 1), 1) / 2)
        rates = _parent(f"The inverse scale of {name!r}", inverse_scale, family) / 2
        super().__init__(*_node(name, family, (length, length), (shapes, rates), size))


def _rows_of(what: str, given: Any) -> Array:
    if (array := _positive(what, given)).ndim not in (1, 2):
        raise InputError(f"{what} must have a number for each category, not shape {array.shape}.")
    return np.atleast_2d(array)


class Dirichlet(Node):
    """Probabilities that sum to 1.

    Args:
        name: The variable's name in the posterior.
        concentration: A positive number for each category, or a row of them for each entry.
        size: The number of independent entries. By default, one for each row of `concentration`.
    """

    def __init__(self, name: str, concentration: Any, *, size: int | None = None) -> None:
        table = _rows_of(f"The concentration of {name!r}", concentration)
        super().__init__(
            *_node(name, Simplex(table.shape[1]), table.shape[1:], (fixed(table),), size)
        )


class Categorical(Node):
    """A category, counted from 0.

    Unless observed, it is each row's hidden label: `means[labels]` then makes a mixture. A model
    can have one such node.

    Args:
        name: The variable's name in the posterior.
        probabilities: A vector that sums to 1, or a `Dirichlet` node.
        size: The number of independent entries. By default, as the parents or the data have.
        observed: The data, with a whole number for each row.
    """

    def __init__(
        self, name: str, probabilities: Any, *, size: int | None = None, observed: Any = None
    ) -> None:
        what = f"The probabilities of {name!r}"
        if not isinstance(probabilities, Expression):
            if not np.allclose((table := _rows_of(what, probabilities)).sum(axis=1), 1):
                raise InputError(f"{what} must sum to 1.")
            probabilities = fixed(np.log(table), Simplex(table.shape[1]))
        if not isinstance(probabilities.family, Simplex):
            raise _not_conjugate(what, probabilities, "a constant or a Dirichlet node")
        family = Discrete(probabilities.family.dimension)
        if observed is not None:
            observed = whole_numbers(f"The data of {name!r}", observed, family.dimension)
        super().__init__(*_node(name, family, (), (probabilities,), size, observed))
