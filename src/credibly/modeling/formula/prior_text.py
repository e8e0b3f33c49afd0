"""Priors as text, such as `Normal(0, 1)`, for the command and for files. The text is never run."""

import ast
import warnings
from inspect import signature
from typing import Any

import jax
import numpy as np
from numpyro import distributions as dist

from credibly.errors import InputError, listed, unknown

MOST_CHARACTERS = 5000


def _flat(low: float = -np.inf, high: float = np.inf) -> Any:
    limits = dist.constraints
    if np.isfinite(high):
        support = limits.interval(low, high) if np.isfinite(low) else limits.less_than(high)
    else:
        support = limits.greater_than(low) if np.isfinite(low) else limits.real
    return dist.ImproperUniform(support, (), ())


_PLAIN = """Beta Cauchy Chi2 Exponential Gamma Gumbel HalfCauchy HalfNormal InverseGamma Laplace
    Logistic LogNormal LogUniform Normal Pareto StudentT Uniform Weibull""".split()  # noqa: SIM905
_MAKERS: dict[str, Any] = {name: getattr(dist, name) for name in _PLAIN} | {
    "Flat": _flat,
    "Folded": dist.FoldedDistribution,
    "HalfStudentT": lambda df, scale=1.0: dist.FoldedDistribution(dist.StudentT(df, 0.0, scale)),
    "LKJ": lambda concentration=1.0: dist.LKJCholesky(2, concentration),
    "Truncated": dist.TruncatedDistribution,
    "TruncatedNormal": dist.TruncatedNormal,
}


def _build(node: ast.expr) -> Any:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return np.array(ast.literal_eval(node), float)[()]
    if (name := node.func.id) not in _MAKERS:
        raise unknown("distribution", name, sorted(_MAKERS))
    allowed = [x for x in signature(_MAKERS[name]).parameters if x != "validate_args"]
    keywords = {str(keyword.arg): _build(keyword.value) for keyword in node.keywords}
    if keywords.keys() - {*allowed, "validate_args"} or len(node.args) > len(allowed):
        raise TypeError(f"{name} takes {listed(allowed)}")
    if len(keywords) < len(node.keywords):
        raise TypeError("an argument is given twice")
    keywords.pop("validate_args", None)  # it is accepted, but text is always validated
    return _MAKERS[name](*map(_build, node.args), **keywords)


def read_prior(text: str) -> Any:
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"The prior {text[:40]!r}... has {len(text):,} characters, and the limit is "
            f"{MOST_CHARACTERS:,}. Shorten it, or in Python give a NumPyro distribution."
        )
    try:
        with jax.enable_x64(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="<unknown>")  # remarks on the text as code
            prior = _build(ast.parse(text.strip(), mode="eval").body)
        if isinstance(prior, dist.Distribution):
            return prior
        cause = "it is no distribution"
    except InputError:
        raise
    except (SyntaxError, RecursionError, MemoryError):
        cause = "its brackets or commas are wrong"
    except (ValueError, TypeError, AttributeError, AssertionError, OverflowError) as error:
        cause = "give plain numbers" if "malformed" in str(error) else str(error).rstrip(".")
    raise InputError(
        f"Cannot read the prior {text[:200]!r}: {cause}. Write one such as Normal(0, 1), with "
        "NumPyro's arguments."
    )


def _number(x: float, digits: int | None) -> str:
    return f"{x:.{digits}g}" if digits else repr(x).removesuffix(".0")


def spell_prior(prior: Any, digits: int | None = None) -> str | None:
    """What `read_prior` turns into the same prior, if there is such a text."""

    def spelt(value: Any) -> str:
        numbers = ", ".join(_number(float(x), digits) for x in np.ravel(value))
        return f"[{numbers}]" if np.ndim(value) else numbers

    kind, arguments = type(prior), []
    name = kind.__name__
    if kind in (dist.LKJ, dist.LKJCholesky):
        name, keywords = "LKJ", {"concentration": prior.concentration}
    elif kind is dist.ImproperUniform:
        support = getattr(prior.support, "base_constraint", prior.support)
        ends = {"low": "lower_bound", "high": "upper_bound"}
        name = "Flat"
        keywords = {k: getattr(support, end) for k, end in ends.items() if hasattr(support, end)}
    elif kind is dist.FoldedDistribution or name.endswith("TruncatedDistribution"):
        name = "Folded" if kind is dist.FoldedDistribution else "Truncated"
        arguments = [spell_prior(prior.base_dist, digits)]
        keywords = {k: getattr(prior, k) for k in ("low", "high") if hasattr(prior, k)}
    elif _MAKERS.get(name) is kind:
        keywords = {k: getattr(prior, k) for k in prior.arg_constraints}
    else:
        return None
    if None in arguments or not all(np.isfinite(value).all() for value in keywords.values()):
        return None
    arguments += [f"{keyword}={spelt(value)}" for keyword, value in keywords.items()]
    return f"{name}({', '.join(map(str, arguments))})"


def describe(prior: Any) -> str:
    """`HalfNormal(scale=2)`."""
    return (
        spell_prior(prior, digits=4)
        or getattr(prior, "words", None)
        or f"{type(prior).__name__}(...)"
    )
