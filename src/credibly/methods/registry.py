"""Every method, by name."""

from typing import Any

from credibly.common.options import with_options
from credibly.errors import InputError, listed, unknown
from credibly.methods.mcmc.nuts import NUTS
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.method import Method
from credibly.methods.tall.sghmc import SGHMC
from credibly.methods.tall.sgld import SGLD
from credibly.methods.tall.subsampling import Subsampling
from credibly.methods.variational.laplace import MAP, Laplace
from credibly.methods.variational.pathfinder import Pathfinder
from credibly.methods.variational.svgd import SVGD
from credibly.methods.variational.vi import VI

METHODS: dict[str, Any] = {
    method.name: method
    for method in (NUTS, Subsampling, SGHMC, SGLD, MAP, Laplace, Pathfinder, VI, SVGD)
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
    general = ["seed", "check", "progress", *["checkpoint"] * isinstance(method, Sampler)]
    return with_options(method, options, general)


def check_suits(method: Method, model: Any) -> None:
    """Raise unless `model` offers what `method` needs."""
    if isinstance(model, method.needs):
        return
    suitable = [repr(name) for name, other in METHODS.items() if isinstance(model, other.needs)]
    if suitable:
        raise InputError(f"{method.name!r} cannot fit this model. These can: {listed(suitable)}.")
    raise InputError(
        f"fit takes a model, not {type(model).__name__}. Make one with from_numpyro, from_formula, "
        "from_likelihood or from_density."
    )
