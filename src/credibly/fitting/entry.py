"""`fit`: from a model to a checked posterior."""

import os
from pathlib import Path
from typing import Any

from credibly.common.atomic import check_writable
from credibly.common.options import check_integer
from credibly.errors import InputError
from credibly.fitting.escalation import automatic
from credibly.fitting.ladders import ladder_for
from credibly.fitting.placement import check_placement, placed
from credibly.fitting.posterior import Posterior
from credibly.fitting.solver import solver_for
from credibly.methods.method import Method, plain, plain_value
from credibly.methods.registry import check_is_model, configured, usual_method
from credibly.modeling.protocols import Simulating


def fit(
    model: Any,
    method: str | Method = "auto",
    *,
    seed: int = 0,
    check: bool = True,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    shard: str | None = None,
    executor: Any = None,
    **options: Any,
) -> Posterior:
    """Fit `model`, and judge the result. Warns if the verdict is doubtful or bad.

    Ctrl-C during sampling returns the draws so far, with a warning.

    Args:
        model: What a constructor such as `from_formula` or `from_numpyro` made.
        method: A name, or a method object such as `NUTS(chains=8)`. `"auto"` chooses one, and
            goes on to dearer ones until the verdict is good.
        seed: The same seed gives the same draws on one machine, however many threads run.
        check: Whether to judge the result. Without it the verdict is `"unchecked"`.
        progress: Whether to show a bar. By default it is shown on a terminal.
        checkpoint: A file to save the run in as it goes, and to resume it from if it exists.
        shard: With `jax.distributed`, `"chains"` spreads chains or particles over all devices, and
            `"rows"` adds up the likelihoods of each process's own rows. All make the same call.
        executor: A Dask client or a `concurrent.futures` executor, for chains or simulations.
        options: The method's options, such as `chains` and `draws`. `"auto"` takes `budget`, in
            seconds; an option of the model's usual method selects that: `"cavi"` for nodes,
            and else `"nuts"` if it can be.
    """
    if executor is not None and isinstance(model, Simulating):
        options, executor = options | {"executor": executor}, None
    budget = options.pop("budget", None) if method == "auto" else None
    # An option of the sampler, a checkpoint or the lack of a verdict leaves nothing to choose.
    is_open = method == "auto" and check and checkpoint is None and not options
    if budget is not None and not is_open:
        raise InputError(
            "budget lets 'auto' choose, so it goes with no other option, no checkpoint and no "
            "check=False. To limit the sampler, set max_evaluations."
        )
    if budget is not None and shard is not None:
        raise InputError("budget goes by each process's own clock, so it cannot go with shard.")
    chosen = None if method == "auto" else configured(method, options)
    check_is_model(model)
    check_integer("seed", seed, 0)
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    check_placement(model, chosen, shard, executor)
    call = repr((int(seed), check, path is None, _described(chosen, options))) if shard else ""
    with (
        placed(model, shard, executor, call) as model,
        solver_for(model, int(seed), check, progress, path) as solver,
    ):
        if path:
            check_writable(path)
        if is_open:
            outcome = automatic(ladder_for(model), solver, budget)
        else:
            chosen = chosen or configured(usual_method(solver.target), options)
            outcome = solver.judged(solver.solve(chosen))
    outcome.warn()
    return Posterior(*outcome, model)


def _described(method: Method | None, options: dict[str, Any]) -> Any:
    return (method.name, plain(method)) if method else plain_value(options)
