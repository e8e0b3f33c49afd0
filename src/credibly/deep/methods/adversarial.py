"""Adv-BNN (Liu et al. 2019): variational inference on inputs that are attacked as it learns."""

from dataclasses import dataclass, replace

from torch import Tensor

from credibly.common.options import check_integer, check_positive
from credibly.deep.core import pgd
from credibly.deep.core.batches import Batch, Inputs
from credibly.deep.methods.method import Solution
from credibly.deep.methods.vi import VI, MeanField
from credibly.deep.training.run import Run

_EPSILON = 0.1  # of the inputs' sd
_ROWS = 256
_WARM_UP = 0.2


class _Attacked(MeanField):
    vectorises = False  # each member needs its own attack

    def before(self, step: int) -> None:
        # Against the full attack from the start, a network may settle on a constant answer.
        share = 1 if self.setup.trained else min((step + 1) / (_WARM_UP * self.setup.steps), 1)
        self._epsilon = share * self.setup.options.epsilon

    def loss(self, batch: Batch) -> Tensor:
        options = self.setup.options

        def losses(inputs: Inputs) -> list[Tensor]:
            """Under a new draw at each step, so that the steps average over the posterior."""
            outputs = self.outputs(Batch(inputs, batch.targets))
            targets = batch.targets.reshape(self.likelihood.shape_for(outputs)[1:])
            return [self.likelihood.losses(outputs, targets).sum()]

        inputs = self.network.placed(batch.inputs)
        attacked = pgd.ascend(losses, inputs, self._epsilon, options.attack_steps, options.bounds)
        return super().loss(Batch(attacked, batch.targets))


@dataclass(frozen=True, kw_only=True)
class Adversarial(VI):
    name = "adversarial"
    learner = _Attacked

    epsilon: float | None = None
    attack_steps: int = 5
    bounds: pgd.Bounds = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon is not None:
            check_positive("epsilon", self.epsilon)
        check_integer("attack_steps", self.attack_steps, 1)
        pgd.check_bounds(self.bounds)

    def solve(self, run: Run) -> Solution:
        def spread() -> float:
            return float(pgd.continuous(run.problem.data.first(_ROWS).inputs)[0].float().std())

        sd = run.problem.ranks.from_first(spread)
        epsilon = self.epsilon or _EPSILON * sd
        note = f"It was trained against inputs moved by up to epsilon={epsilon:.3g}."
        return VI.solve(replace(self, epsilon=epsilon), run)._replace(explain=lambda *_: [note])
