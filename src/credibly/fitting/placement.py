"""Where a fit runs: `shard=` and `executor=`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import jax

from credibly.common.options import check_choice
from credibly.errors import InputError
from credibly.methods.mcmc.chees import ChEES
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.method import Method
from credibly.methods.smc.method import SMC
from credibly.methods.spread.chains import ChainTeam
from credibly.methods.spread.processes import joined
from credibly.methods.spread.rows import AllRows, RowTeam
from credibly.methods.spread.team import working_in
from credibly.methods.spread.workers import WorkerTeam
from credibly.methods.tall.sampler import TallSampler
from credibly.modeling.protocols import Conjugate, Simulating
from credibly.modeling.shrinkage import Shrinking


def check_placement(model: Any, method: Method | None, shard: str | None, executor: Any) -> None:
    """Raise unless `method` has work to spread in that way. `None` stands for `"auto"`."""
    if shard is not None:
        check_choice("shard", shard, ("chains", "rows"))
        if executor is not None:
            raise InputError("shard and executor are two ways to spread a fit. Give only one.")
        if isinstance(model, Simulating):
            raise InputError("Simulations are spread by executor=, and take no shard=.")
    if shard == "rows" and not jax.distributed.is_initialized():
        raise InputError(
            "shard='rows' needs jax.distributed.initialize() first, in every process. Without it, "
            "each would fit its own rows alone."
        )
    has_own_ladder = method is None and isinstance(model, Conjugate | Shrinking)
    name = "This model's usual method" if method is None else repr(method.name)
    if shard == "chains" and (has_own_ladder or not isinstance(method, Sampler | SMC | None)):
        raise InputError(
            f"{name} has no chains or particles to spread. Leave shard out, or ask for 'nuts', "
            "'chees' or 'smc'."
        )
    is_apart = isinstance(method, Sampler | None) and not isinstance(method, ChEES | TallSampler)
    if executor is not None and (has_own_ladder or not is_apart):
        raise InputError(
            f"{name} has no chains that can run apart on an executor. Leave it out, or ask for a "
            "sampler such as 'nuts', 'metropolis' or 'gibbs'."
        )


@contextmanager
def placed(model: Any, shard: str | None, executor: Any, call: str) -> Iterator[Any]:
    """Sets the team for one fit, and gives the model that the team has together.

    Args:
        call: The method, its options and the seed, on which all processes must agree.
    """
    if executor is not None:
        with closing(WorkerTeam(executor)) as workers, working_in(workers):
            yield model
    elif shard is None:
        with working_in():  # even inside another fit's model
            yield model
    else:
        with joined() as processes:
            subject = "the seed, the method or its options"
            processes.agree((shard, call), subject, "Make the same call in all of them.")
            if shard == "chains":
                with working_in(ChainTeam(processes)):
                    yield model
            elif processes.count == 1:
                yield model
            else:
                with working_in(team := RowTeam(processes)):
                    yield AllRows(model, team)
