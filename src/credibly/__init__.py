"""Fast Bayesian inference that says how far to trust the answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from credibly.errors import CrediblyWarning as CrediblyWarning
from credibly.errors import InputError as InputError
from credibly.verdict import Verdict as Verdict

if TYPE_CHECKING:
    from credibly import bounds as bounds
    from credibly import models as models
    from credibly import nodes as nodes
    from credibly import online as online
    from credibly import sklearn as sklearn
    from credibly import statespace as statespace
    from credibly.factorization.entry import factorize as factorize
    from credibly.fitting.calibration import from_loss as from_loss
    from credibly.fitting.certification import certify as certify
    from credibly.fitting.comparison import compare as compare
    from credibly.fitting.entry import fit as fit
    from credibly.fitting.posterior import Posterior as Posterior
    from credibly.fitting.posterior import load as load
    from credibly.methods.cavi.method import CAVI as CAVI
    from credibly.methods.ep.method import EP as EP
    from credibly.methods.latent.inla import INLA as INLA
    from credibly.methods.mcmc.chees import ChEES as ChEES
    from credibly.methods.mcmc.gibbs import Gibbs as Gibbs
    from credibly.methods.mcmc.hmc import HMC as HMC
    from credibly.methods.mcmc.mala import MALA as MALA
    from credibly.methods.mcmc.metropolis import Metropolis as Metropolis
    from credibly.methods.mcmc.nuts import NUTS as NUTS
    from credibly.methods.mcmc.ula import ULA as ULA
    from credibly.methods.noisy.exchange import Exchange as Exchange
    from credibly.methods.noisy.pseudo_marginal import PseudoMarginal as PseudoMarginal
    from credibly.methods.simulation.method import ABC as ABC
    from credibly.methods.smc.method import SMC as SMC
    from credibly.methods.tall.sghmc import SGHMC as SGHMC
    from credibly.methods.tall.sgld import SGLD as SGLD
    from credibly.methods.tall.subsampling import Subsampling as Subsampling
    from credibly.methods.variational.laplace import MAP as MAP
    from credibly.methods.variational.laplace import Laplace as Laplace
    from credibly.methods.variational.pathfinder import Pathfinder as Pathfinder
    from credibly.methods.variational.svgd import SVGD as SVGD
    from credibly.methods.variational.vi import VI as VI
    from credibly.modeling.density import from_density as from_density
    from credibly.modeling.estimator import from_estimator as from_estimator
    from credibly.modeling.formula.model import from_formula as from_formula
    from credibly.modeling.likelihood import from_likelihood as from_likelihood
    from credibly.modeling.nodes.model import from_nodes as from_nodes
    from credibly.modeling.numpyro_model import from_numpyro as from_numpyro
    from credibly.modeling.pymc.model import from_pymc as from_pymc
    from credibly.modeling.simulator import from_simulator as from_simulator
    from credibly.modeling.unnormalized import from_unnormalized as from_unnormalized
    from credibly.statespace.model import from_state_space as from_state_space

__version__ = "0.1.0"

# Imported on first use, so that `import credibly` and `credibly --help` load no JAX. Tools that
# run no code read the imports above, which a test holds to these.
_HOMES = {
    "MAP": "methods.variational.laplace",
    "ABC": "methods.simulation.method",
    "CAVI": "methods.cavi.method",
    "EP": "methods.ep.method",
    "INLA": "methods.latent.inla",
    "ChEES": "methods.mcmc.chees",
    "Gibbs": "methods.mcmc.gibbs",
    "HMC": "methods.mcmc.hmc",
    "MALA": "methods.mcmc.mala",
    "Metropolis": "methods.mcmc.metropolis",
    "ULA": "methods.mcmc.ula",
    "NUTS": "methods.mcmc.nuts",
    "Exchange": "methods.noisy.exchange",
    "PseudoMarginal": "methods.noisy.pseudo_marginal",
    "SMC": "methods.smc.method",
    "SGLD": "methods.tall.sgld",
    "SGHMC": "methods.tall.sghmc",
    "Subsampling": "methods.tall.subsampling",
    "SVGD": "methods.variational.svgd",
    "VI": "methods.variational.vi",
    "Laplace": "methods.variational.laplace",
    "Pathfinder": "methods.variational.pathfinder",
    "Posterior": "fitting.posterior",
    "certify": "fitting.certification",
    "compare": "fitting.comparison",
    "factorize": "factorization.entry",
    "fit": "fitting.entry",
    "from_density": "modeling.density",
    "from_estimator": "modeling.estimator",
    "from_formula": "modeling.formula.model",
    "from_likelihood": "modeling.likelihood",
    "from_loss": "fitting.calibration",
    "from_nodes": "modeling.nodes.model",
    "from_numpyro": "modeling.numpyro_model",
    "from_pymc": "modeling.pymc.model",
    "from_simulator": "modeling.simulator",
    "from_state_space": "statespace.model",
    "from_unnormalized": "modeling.unnormalized",
    "load": "fitting.posterior",
}
_NAMESPACES = ("bounds", "models", "nodes", "online", "statespace")
_EXTRAS = ("deep", "sklearn")  # not listed by `dir`, as `help` would fail without their packages
__all__ = sorted([*_HOMES, "CrediblyWarning", "InputError", "Verdict"])


def __getattr__(name: str) -> Any:
    if name in (*_NAMESPACES, *_EXTRAS):
        return import_module(f"credibly.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'credibly' has no attribute {name!r}")
    return getattr(import_module(f"credibly.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_NAMESPACES]
