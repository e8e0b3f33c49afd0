"""Every method, by name."""

from typing import Any

import jax
import numpy as np

from credibly.common.options import with_options
from credibly.errors import InputError, listed, unknown
from credibly.methods.cavi.method import CAVI
from credibly.methods.ep.method import EP
from credibly.methods.latent.inla import INLA
from credibly.methods.mcmc.chees import ChEES
from credibly.methods.mcmc.gibbs import Gibbs
from credibly.methods.mcmc.hmc import HMC
from credibly.methods.mcmc.mala import MALA
from credibly.methods.mcmc.metropolis import Metropolis
from credibly.methods.mcmc.nuts import NUTS
from credibly.methods.mcmc.program import STATISTICS
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.mcmc.ula import ULA
from credibly.methods.method import Method
from credibly.methods.noisy.exchange import Exchange
from credibly.methods.noisy.pseudo_marginal import PseudoMarginal
from credibly.methods.simulation.method import ABC
from credibly.methods.smc.method import SMC
from credibly.methods.sparse.method import SparseGibbs
from credibly.methods.tall.sampler import TallSampler
from credibly.methods.tall.sghmc import SGHMC
from credibly.methods.tall.sgld import SGLD
from credibly.methods.tall.subsampling import Subsampling
from credibly.methods.target import Target, check_room
from credibly.methods.variational.laplace import MAP, Laplace
from credibly.methods.variational.pathfinder import Pathfinder
from credibly.methods.variational.svgd import SVGD
from credibly.methods.variational.vi import VI
from credibly.modeling.protocols import (
    Conjugate,
    Density,
    Differentiable,
    Estimating,
    LatentGaussian,
    Simulating,
    Unnormalized,
    is_intractable,
)
from credibly.modeling.rowwise import Rowwise
from credibly.modeling.shrinkage import Shrinking
from credibly.modeling.tracing import tracing

_SAMPLERS = (NUTS, HMC, ChEES, MALA, ULA, Metropolis, Gibbs, SMC, SGLD, SGHMC, Subsampling)
_APPROXIMATIONS = (MAP, Laplace, Pathfinder, VI, SVGD, INLA, EP, CAVI)
_WITHOUT_LIKELIHOOD = (PseudoMarginal, Exchange, ABC)
METHODS: dict[str, Any] = {
    method.name: method
    for method in (*_SAMPLERS, SparseGibbs, *_APPROXIMATIONS, *_WITHOUT_LIKELIHOOD)
}
_WANTS: dict[Any, str] = {
    Rowwise: "rows to take apart, as from_formula, from_likelihood and from_loss give",
    LatentGaussian: "a model from from_formula",
    Shrinking: "a model from models.sparse_regression",
    Estimating: "an estimate of the likelihood, as from_estimator and from_state_space give",
    Unnormalized: "a model from from_unnormalized",
    Simulating: "a model from from_simulator",
}


def configured(method: Any, options: dict[str, Any]) -> Method:
    """The method that a name or an object stands for, with `options` set."""
    if isinstance(method, str):
        if method not in METHODS:
            raise unknown("method", method, ["auto", *METHODS])
        method = METHODS[method]()
    elif type(method) not in METHODS.values():
        raise InputError(
            f'method must be a name such as "nuts" or an object such as NUTS(), not {method!r}.'
        )
    general = ["seed", "check", "progress", "shard"]
    general += ["checkpoint"] * isinstance(method, Sampler | SMC | ABC)
    try:
        return with_options(method, options, general)
    except InputError as error:
        foreign = next((option for option in options if not hasattr(method, option)), "")
        if not (
            owners := [repr(name) for name, other in METHODS.items() if hasattr(other, foreign)]
        ):
            raise
        raise InputError(f"{error} {foreign!r} is for the method {listed(owners, 4)}.") from None


def check_is_model(model: Any) -> None:
    if not isinstance(model, Density):
        raise InputError(
            f"fit takes a model, not {type(model).__name__}. Make one with from_numpyro, "
            "from_formula, from_likelihood, from_density or another from_ function."
        )


def _objection(method: Any, target: Target) -> str | None:
    """A method's own reason, as a clause, to refuse a model that offers what it `needs`."""
    if isinstance(target.model, method.needs) and hasattr(method, "_objection"):
        return method._objection(target.model)
    return None


def _rows_have_gradient(model: Rowwise) -> bool:
    """Judged by two rows, as the rest may be too many to trace."""
    if isinstance(model, LatentGaussian):  # no code of the user's
        return True
    if getattr(model, "is_stepped", False):
        return False
    batch = [np.asarray(column[:2]) for column in model.columns()]
    total = jax.jit(lambda position: model.evaluate_batch(position, batch).sum())
    with tracing():
        try:
            total.eval_shape(model.centre())
        except (TypeError, ValueError, IndexError):
            return True  # the method explains what fails on a batch
        try:
            jax.eval_shape(jax.grad(total), model.centre())
        except (ValueError, NotImplementedError):  # a while loop, or a callback
            return False
    return True


def _takes_estimate(method: Any, model: Any) -> bool:
    return isinstance(model, Estimating) and getattr(method, "_takes_estimates", False)


def _suits(method: Any, target: Target) -> bool:
    if _objection(method, target):
        return False
    if method.needs is Differentiable:
        return target.has_gradient
    if method.needs is Density and is_intractable(target.model):
        return _takes_estimate(method, target.model) and not target.model.layout.lattices
    if target.model.layout.lattices and not getattr(method, "_moves_discrete", False):
        return False
    if not isinstance(target.model, method.needs):
        return False
    return not isinstance(method, TallSampler) or _rows_have_gradient(target.model)


def _cause(method: Method, target: Target) -> str:
    """Of a refusal, as a clause."""
    model = target.model
    if objection := _objection(method, target):
        return f"as {objection}"
    lacks_likelihood = is_intractable(model) and not _takes_estimate(method, model)
    if lacks_likelihood and method.needs in (Density, Differentiable, Rowwise):
        return "whose likelihood cannot be evaluated"
    if method.needs in _WANTS and not isinstance(model, method.needs):
        return f"as it needs {_WANTS[method.needs]}"
    if lattices := model.layout.lattices:
        return f"as {listed(map(repr, lattices))} {'are' if len(lattices) > 1 else 'is'} discrete"
    return "which has no gradient"


def _least_bytes(method: Any, target: Target) -> int:
    """That its draws or particles take. Deterministic sites add more, once they are traced."""
    if isinstance(method, CAVI) and isinstance(target.model, Conjugate):
        return 0  # a position also holds each row's own variables, which are never drawn
    draws = int(getattr(method, "draws", None) or 1)
    if isinstance(method, SVGD):
        draws = max(draws, int(method.particles or 0))
    count = int(getattr(method, "chains", None) or 1) * draws
    # A chain keeps statistics beside each draw, and any other method keeps its position.
    beside = len(STATISTICS) if isinstance(method, Sampler) else target.size
    return 8 * count * (target.size + beside)


def check_suits(method: Method, target: Target) -> None:
    """Raise unless the model offers what `method` needs, and its draws would have room."""
    if not _suits(method, target):
        suitable = [repr(name) for name, other in METHODS.items() if _suits(other(), target)]
        raise InputError(
            f"{method.name!r} cannot fit this model, {_cause(method, target)}. These can: "
            f"{listed(suitable, len(METHODS))}."
        )
    check_room(_least_bytes(method, target))


def usual_method(target: Target) -> str:
    if isinstance(target.model, Conjugate):
        return "cavi"
    if isinstance(target.model, Shrinking):
        return SparseGibbs.name
    if is_intractable(target.model):
        return next(m.name for m in _WITHOUT_LIKELIHOOD if isinstance(target.model, m.needs))
    if target.model.layout.lattices:
        return "gibbs"
    return "nuts" if target.has_gradient else "metropolis"
