"""`fit`: from a module and its data to a checked posterior."""

import warnings
from contextlib import ExitStack
from os import PathLike
from typing import Any

import numpy as np
import torch

from credibly.common.atomic import check_writable
from credibly.common.options import as_path, check_choice, check_flag, check_integer
from credibly.common.progress import progress_bar
from credibly.deep.core.approximation import Approximation, Mixture
from credibly.deep.core.data import Data, as_data, is_divided
from credibly.deep.core.likelihoods import LIKELIHOODS, Bernoulli, Gaussian
from credibly.deep.core.problem import Problem, check_observed
from credibly.deep.core.randomness import generator, isolated
from credibly.deep.core.ranks import ALONE, Ranks, joined
from credibly.deep.entry import sharing
from credibly.deep.fitted import Evaluation, Fitted
from credibly.deep.methods.method import Solution
from credibly.deep.methods.registry import configured
from credibly.deep.posterior import Posterior, archived, restored
from credibly.deep.training.loop import Diverged
from credibly.deep.training.run import Run
from credibly.deep.trust.calibration import judge
from credibly.deep.trust.held_out import predicted
from credibly.deep.trust.tuning import HeldOut
from credibly.errors import CrediblyWarning, InputError, listed
from credibly.verdict import Verdict

_OTHER_NAMES = {
    "bernoulli": ("binary", "bce", "multilabel"),
    "categorical": ("class", "crossentropy", "softmax"),
    "gaussian": ("regression", "mse", "normal"),
}


class TrainingError(RuntimeError):
    """Training met a NaN or an infinity. The message names the step and the likely cause.

    Attributes:
        posterior: The last good state, with a bad verdict.
    """

    posterior: Posterior


def fit(
    module: Any,
    data: Any,
    likelihood: str,
    method: str = "auto",
    *,
    epochs: int | None = None,
    trained: bool | None = None,
    validation: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: str | PathLike[str] | None = None,
    distributed: str = "auto",
    **options: Any,
) -> Posterior:
    """Give a PyTorch module a posterior, and judge its calibration. Warns unless that is good.

    Args:
        module: Any `nn.Module`, which is left as it was; for `"ensemble"`, also a list of them.
        data: The training data: a DataLoader, a Dataset or an `(x, y)` pair of tensors. Batches may
            be Hugging Face dicts.
        likelihood: `"categorical"` or `"bernoulli"` for logits, `"gaussian"` for a mean, or
            `"heteroscedastic"` for a mean and a log variance.
        method: A method's name. `"auto"` picks the best of those that cost one forward pass.
        epochs: How long to train. A method for trained modules does not, by default.
        trained: Whether the weights are already a fit. Only an untrained module gets standardised
            targets, or fresh weights for the members of an ensemble.
        validation: Rows that the module was not trained on. They tune the method, make sets and
            intervals conformal, and give the verdict, which is `"unchecked"` without them.
        seed: The same seed gives the same posterior on one machine.
        progress: Whether to show a bar. By default it is shown on a terminal.
        checkpoint: A file to save training in as it goes, and to resume it from if it exists.
        distributed: Under torchrun or a process group, ranks that make the same call share one
            fit. With `"whole"` each gives all of `data`, and with `"shards"` its own rows. With
            `"off"` this process fits alone. `"auto"` is `"whole"` if it can be, and else warns and
            fits alone.
        options: The method's options.
    """
    _check_likelihood(likelihood)
    check_choice("distributed", distributed, sharing.MODES)
    solver = configured(method, options)
    check_integer("seed", seed, 0)
    if epochs is not None:
        check_integer("epochs", epochs, 1)
    modules = _modules(module, method)
    if trained is None:
        trained = len(modules) > 1 or solver.assumes_trained(epochs)
    check_flag("trained", trained)
    path = None if checkpoint is None else as_path(checkpoint, "run.safetensors")
    if validation is data:
        raise InputError("validation is the training data. Give rows that training never saw.")
    device, epochs, seed = device_of(modules[0]), epochs and int(epochs), int(seed)

    def prepared(ranks: Ranks) -> tuple[list[Problem], Data | None]:
        with ranks.failing_together():
            if path and ranks.is_first:
                check_writable(path)
            rows = as_data(data, "data", as_sampled=True, ranks=ranks.count)
            held = None
            if validation is not None:
                held = as_data(validation, "validation", ranks=ranks.count)
            problems = [Problem.of(one, LIKELIHOODS[likelihood], rows) for one in modules]
            if held is not None:
                problems[0].check(held)
        if not ranks.are_many:
            return problems, held
        is_own = distributed == "shards" and not is_divided(data, ranks.count)
        call = {
            "method or options": (solver, epochs, trained, path is None),
            "likelihood": likelihood,
            "seed": seed,
            "kind of data": (is_own, rows.is_stream, held is None),
        }
        sharing.check_same_call(ranks, problems, call)
        return sharing.spread(ranks, problems, held, is_own, seed), held

    with ExitStack() as stack:
        stack.enter_context(isolated(device, seed, "fit"))
        ranks = stack.enter_context(joined(device)) if sharing.is_shared(distributed) else ALONE
        try:
            problems, held = prepared(ranks)
        except sharing.Apart as cause:
            if distributed != "auto":
                raise
            sharing.warn_alone(str(cause), stacklevel=3)
            stack.enter_context(isolated(device, seed, "fit"))  # the streams start again
            problems, held = prepared(ranks := ALONE)
        bar = stack.enter_context(progress_bar(progress if ranks.is_first else False, "Starting"))
        problem = problems[0] if trained else problems[0].standardised()
        run = Run(problem, problems[1:], held, epochs, trained, seed, bar, path)
        try:
            posterior = _concluded(solver.solve(run), run)
        except Diverged as stop:
            raise training_error(stop, method, run) from None
    if posterior.verdict.level in ("doubtful", "bad") and ranks.is_first:
        warnings.warn(f"The verdict is {posterior.verdict}", CrediblyWarning, stacklevel=2)
    return posterior


def _check_likelihood(likelihood: Any) -> None:
    if isinstance(likelihood, torch.Tensor | np.ndarray):
        raise InputError("Give the inputs and the targets as one pair: fit(module, (x, y), ...).")
    # A name such as "classification" or a loss is near none of ours in its spelling.
    name = getattr(likelihood, "__name__", str(likelihood)).lower().replace("_", "")
    for meant, words in _OTHER_NAMES.items():
        if any(word in name for word in words):
            raise InputError(
                f"Unknown likelihood {likelihood!r}. Did you mean {meant!r}? Choose from "
                f"{listed(map(repr, LIKELIHOODS))}."
            )
    check_choice("likelihood", likelihood, LIKELIHOODS)


def training_error(stop: Diverged, method: str, run: Run) -> TrainingError:
    error = TrainingError(f"{stop} The last good state is this error's .posterior.")
    fitted = fitted_by(method, Mixture.of(stop.last_good), run)
    error.posterior = Posterior(fitted, Verdict("bad", (str(stop),)), None)
    return error


def _modules(module: Any, method: str) -> list[Any]:
    if not isinstance(module, list | tuple):
        return [module]
    if method != "ensemble" or len(module) < 2:
        raise InputError('A list of modules needs two or more, and method="ensemble".')
    return list(module)


def device_of(module: Any) -> torch.device:
    weights = module.parameters() if isinstance(module, torch.nn.Module) else iter(())
    return next((weight.device for weight in weights), torch.device("cpu"))


def fitted_by(method: str, approximation: Approximation, run: Run) -> Fitted:
    inputs, shape = run.problem.sample.inputs, [*run.problem.outputs.shape[1:]]
    # Measured once, so that a file predicts as its fit did.
    approximation.network.batch_size(inputs)
    arity = len(inputs) if isinstance(inputs, tuple) else 1
    return Fitted(method, approximation, run.seed, arity, shape)


def _concluded(solution: Solution, run: Run) -> Posterior:
    """The first rank judges, and the others take its posterior, whatever their rounding."""
    ranks = run.problem.ranks
    if not ranks.are_many:
        return _judged(solution, run)
    stored = ranks.from_first(lambda: archived(_judged(solution, run)))
    return restored(stored, [problem.network.module for problem in (run.problem, *run.others)])


def _judged(solution: Solution, run: Run) -> Posterior:
    """Let the validation rows choose, and judge by scores that are cross-fitted."""
    problem, first, data = run.problem, solution.candidates[0], run.validation
    if data is None:
        verdict = judge(None, None, False, solution.explain(None, 0))
        return Posterior(fitted_by(first.method, first.approximation, run), verdict, None)

    def show(rows: int) -> None:
        run.progress("Validation", rows, data.known_rows)

    seen = predicted(problem, first.approximation, solution.predict, data, run.seed, show)
    check_observed(observations := sum(problem.observations(s.targets) for s in seen), data.name)
    run.progress("Tuning")
    held = HeldOut(solution.candidates, seen)
    del seen
    choice, scores = held.choose(), held.cross_fitted(generator(run.seed, "folds"))
    method, approximation, _ = solution.candidates[choice.index]
    likelihood = problem.likelihood
    classes = 2 if isinstance(likelihood, Bernoulli) else problem.outputs.shape[-1]
    notes = solution.explain(choice, observations)
    verdict = judge(
        scores, None if isinstance(likelihood, Gaussian) else classes, held.is_tuned, notes
    )
    fitted = fitted_by(method, approximation.rescaled(choice.factor), run)
    return Posterior(fitted, verdict, Evaluation(scores, held.novelty(choice)))
