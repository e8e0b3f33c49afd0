"""One pass over rows with targets, with each prediction beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from credibly.deep.core.approximation import Approximation
from credibly.deep.core.batches import Batch, Inputs, row_weights
from credibly.deep.core.data import Data
from credibly.deep.core.likelihoods import Likelihood
from credibly.deep.core.predictive import Predictive
from credibly.deep.core.problem import Problem, check_finite
from credibly.deep.core.randomness import RowKeys
from credibly.deep.trust.tuning import Seen


def beside_targets(
    stream: Iterable[tuple[Sequence[Predictive], Batch]],
    likelihood: Likelihood,
    name: str,
    seed: int,
) -> Iterator[Seen]:
    start, keys = 0, RowKeys(seed)
    for predictions, batch in stream:
        check_finite(total := predictions[0].total, name, start)
        targets = likelihood.paired(batch.targets, total.shape, name)
        yield Seen(predictions, targets, keys(batch.inputs), row_weights(batch.inputs, total))
        start += batch.rows


def predicted(
    problem: Problem,
    first: Approximation,
    predict: Callable[[Inputs], list[Predictive]] | None,
    data: Data,
    seed: int,
    progress: Callable[[int], None] = lambda rows: None,
) -> list[Seen]:
    """By `predict`, for several candidates at once, or else by the `first` alone."""
    batches, found, rows = problem.batches(data), [], 0
    stream = (
        ((predict(batch.inputs), batch) for batch in batches)
        if predict
        else (([p], batch) for p, batch in first.stream(batches, problem.outputs[0].numel()))
    )
    for seen in beside_targets(stream, problem.likelihood, data.name, seed):
        found.append(seen)
        progress(rows := rows + len(seen.targets))
    return found
