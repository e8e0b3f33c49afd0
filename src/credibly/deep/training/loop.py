"""The loop: epochs, accumulation, precision, early stopping, checkpoints, members and ranks.

Each rank estimates the loss of its own rows from its own batch, with its own dropout and draws of
the weights. One all-reduce adds those up. The prior and the optimiser then act alike on all ranks.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from math import inf, isfinite, sqrt
from typing import Any

import torch

from credibly.deep.core.approximation import Approximation, Mixture
from credibly.deep.core.batches import Batch, tensors
from credibly.deep.core.drawn import Drawn, Layout
from credibly.deep.core.likelihoods import Gaussian
from credibly.deep.core.network import Network
from credibly.deep.core.randomness import mixed, seeded
from credibly.deep.training.checkpoint import Checkpoint
from credibly.deep.training.learner import Learner, Setup
from credibly.deep.training.options import PRECISIONS
from credibly.deep.training.run import Run
from credibly.deep.training.starts import fresh, learned_statistics
from credibly.deep.trust.held_out import predicted
from credibly.deep.trust.tuning import Candidate, HeldOut
from credibly.errors import InputError

_BATCHES, _SMALLEST_BATCH, _LARGEST_BATCH = 16, 32, 128
_HIGHEST_RATE, _RATE = 0.03, 0.5  # the second is over the root of the number of weights
_MOST_CHECKS = 40
_PATIENCE, _LEAST_PATIENCE = 0.3, 4  # as a share of the checks, and as a number of them
_CHECKED_DRAWS = 8
_WEIGHTS_TOGETHER, _ROWS_TOGETHER = 2**22, 4096


class Diverged(Exception):
    """Training met a number that is not finite. `fit` turns this into a `TrainingError`."""

    def __init__(self, message: str, last_good: list[Approximation]) -> None:
        super().__init__(message)
        self.last_good = last_good


@dataclass
class _Position:
    """How far a group of members has come, and the best that it has been."""

    kept: list[Approximation]
    check: int = 0
    step: int = 0
    best_loss: float = inf
    best_check: int = 0


@dataclass
class _Loop:
    kind: type[Learner]
    options: Any
    run: Run
    members: int
    finished: list[Approximation] = field(default_factory=list)

    def __post_init__(self) -> None:
        options, run = self.options, self.run
        self.problem = problem = run.problem.with_noise()
        self.network, data, rows = problem.network, problem.data, run.problem.census.rows
        if not self.network.trainable:
            raise InputError("The module has no weights to train.")
        self.layout = Layout(self.network, self.network.trainable)
        self.ranks = ranks = problem.ranks
        usual = min(max(rows // (_BATCHES * ranks.count), _SMALLEST_BATCH), _LARGEST_BATCH)
        with ranks.failing_together():
            self.size = data.size_for(options.batch_size, usual)
            count = data.count_batches(self.size)
        self.batches_per_epoch = max(ranks.gathered(count))
        self.steps_per_epoch = -(-self.batches_per_epoch // options.accumulate)
        self.own_share = run.problem.own_rows / rows
        epochs, steps = self.kind.fine_tuning if run.trained else self.kind.from_scratch
        self.epochs = run.epochs or max(epochs, -(-steps // self.steps_per_epoch))
        self.checks = min(self.epochs, _MOST_CHECKS)
        self.checkpoint = run.checkpoint and Checkpoint(run.checkpoint, options, run, self.epochs)
        stops = options.early_stopping and self.kind.stops_early
        self.stopping = run.stopping_rows() if stops else None

    def learner(self, members: range) -> Learner:
        run, layout, starts = self.run, self.layout, []
        for member in members:
            with seeded(self.network.device, run.seed, "start", member):
                is_given = run.trained or member == 0
                starts.append(
                    layout.flat(self.network.state) if is_given else fresh(self.network, layout)
                )
        setup = Setup(
            self.problem,
            self.options,
            layout,
            torch.stack(starts),
            [mixed(run.seed, "member", member) for member in members],
            run.trained,
            run.problem.census.observations,
            self.steps_per_epoch,
            self.epochs * self.steps_per_epoch,
            self.options.learning_rate or min(_RATE / sqrt(sum(layout.sizes)), _HIGHEST_RATE),
        )
        return self.kind(setup)

    def groups(self) -> list[range]:
        """All members at once where they are small and the module can be vectorised."""
        together = range(self.members)
        if all(self.ranks.gathered(self._vectorises())):
            return [together]
        return [range(member, member + 1) for member in together]

    def _vectorises(self) -> bool:
        if (
            self.members > 1
            and self.kind.vectorises
            and self.members * self.network.size <= _WEIGHTS_TOGETHER
            and self.problem.batch_size >= min(self.members * self.size, _ROWS_TOGETHER)
        ):
            try:
                trial = self.learner(range(2))
                with _training(self.network, self.kind):
                    trial.before(0)
                    trial.loss(self._placed(self.problem.sample)).backward()
                return True
            except (RuntimeError, ValueError):  # vmap lacks a rule, or the module reads a value
                pass
        return False

    def _epoch(self) -> Iterator[Batch]:
        """Among several ranks, one that runs out of batches starts again, so that none waits."""
        if self.ranks.are_many:
            return islice(self.problem.data.endless(self.size), self.batches_per_epoch)
        return self.problem.data.batches(self.size, shuffle=True)

    def _placed(self, batch: Batch) -> Batch:
        dtype = None if isinstance(self.problem.likelihood, Gaussian) else torch.long
        return Batch(batch.inputs, batch.targets.to(self.network.device, dtype))

    def _step(self, learner: Learner, scaler: Any, batches: list[Batch], at: _Position) -> None:
        precision, optimizer = PRECISIONS.get(self.options.mixed_precision), learner.optimizer
        # By rows, so that the estimate of the whole data set's loss has no bias.
        share = self.run.problem.own_rows / sum(batch.rows for batch in batches)
        for group in optimizer.param_groups:
            group["lr"] = learner.rate(at.step) * group.get("rate_factor", 1)
        learner.before(at.step)
        spoiled = None
        for batch in batches:
            with torch.autocast(self.network.device.type, precision, enabled=precision is not None):
                loss = learner.loss(self._placed(batch))
            if not spoiled and not isfinite(loss.item()):
                spoiled = batch
            scaler.scale(loss * (share / learner.setup.observations)).backward()
        if self._add_up(learner, scaler, spoiled is not None):
            raise self._diverged("loss", learner, at, spoiled)
        scaler.unscale_(optimizer)
        # Langevin's noise must be the same on all ranks, or their weights would part.
        common = seeded(self.network.device, learner.setup.seeds[0], "step", at.step)
        with torch.no_grad(), common if self.ranks.are_many else nullcontext():
            learner.add_prior()
            scaler.step(optimizer)
            scaler.update()
            learner.after(at.step)
        optimizer.zero_grad()
        at.step += 1

    def _add_up(self, learner: Learner, scaler: Any, is_spoiled: bool) -> bool:
        """Sum a step over the ranks, and say whether the loss of any was not finite."""
        if not self.ranks.are_many:
            return is_spoiled
        with torch.no_grad():
            spoiled = learner.variance.new_tensor([is_spoiled])
            variance = [learner.variance.mul_(self.own_share)] if learner.learns_noise else []
            self.ranks.add_up([*learner.summands(scaler.get_scale()), *variance, spoiled])
        return bool(spoiled)

    def _share_buffers(self, learner: Learner) -> None:
        """The ranks' mean of each batch statistic, and else the first rank's buffer."""
        if not self.ranks.are_many:
            return
        learned = learned_statistics(self.network)
        for name, stack in learner.buffers.items():
            if name in learned and stack.is_floating_point():
                self.ranks.add_up([mean := stack.to(self.network.precise) * self.own_share])
                stack.copy_(mean)
            else:
                self.ranks.copy_first([stack])

    def _diverged(
        self, what: str, learner: Learner, at: _Position, batch: Batch | None
    ) -> Diverged:
        is_clean = not batch or all(x.isfinite().all() for x in tensors(batch.inputs))
        if not all(self.ranks.gathered(is_clean)):
            cause = "A row of that batch has a NaN or an infinity in its inputs. Remove or fill it."
        elif self.network.dtype == torch.float16 or self.options.mixed_precision == "float16":
            cause = "The likely cause is an overflow in float16. Use bfloat16."
        else:
            cause = (
                f"The likely cause is a learning_rate ({learner.setup.rate:.2g}) that is too high, "
                "inputs far from a scale of 1, or a log or a root of zero in the module."
            )
        epoch = at.step // self.steps_per_epoch + 1
        message = f"The {what} became NaN or infinite at step {at.step + 1}, in epoch {epoch}."
        return Diverged(f"{message} {cause}", self.finished + at.kept)

    def _held_out_loss(self, members: list[Approximation]) -> float:
        return self.ranks.from_first(partial(self._loss_of, members))

    def _loss_of(self, members: list[Approximation]) -> float:
        assert self.stopping is not None
        mixture = Mixture.of([member.thinned(_CHECKED_DRAWS) for member in members])
        candidates = [Candidate("", mixture, isinstance(mixture.likelihood, Gaussian))]
        with seeded(self.network.device, self.run.seed, "check"):
            seen = predicted(self.problem, mixture, None, self.stopping, self.run.seed)
        return HeldOut(candidates, seen).choose().losses[0]

    def train(self, members: range, resumed: dict[str, Any] | None) -> None:
        learner, run = self.learner(members), self.run
        scaler = torch.amp.GradScaler(
            self.network.device.type, enabled=self.options.mixed_precision == "float16"
        )

        def current() -> list[Approximation]:
            return [learner.approximation(member) for member in range(len(members))]

        at = _Position(**resumed["position"]) if resumed else _Position(current())
        if resumed:
            for name, values in learner.tensors().items():
                values.detach().copy_(resumed["tensors"][name])
            learner.optimizer.load_state_dict(resumed["optimizer"])
            scaler.load_state_dict(resumed["scaler"])
        stage = "Training" if len(members) == self.members else f"Training member {members.stop}"
        patience = max(_PATIENCE * self.checks, _LEAST_PATIENCE)
        while at.check < self.checks and at.check - at.best_check < patience:
            first, last = (self.epochs * c // self.checks for c in (at.check, at.check + 1))
            # Seeded afresh, so that a resumed run needs no generator's state.
            labels = run.seed, "epoch", members.start, first, *self.ranks.own
            with seeded(self.network.device, *labels), _training(self.network, self.kind):
                for _ in range(first, last):
                    batches = self._epoch()
                    while group := [*islice(batches, self.options.accumulate)]:
                        self._step(learner, scaler, group, at)
                        run.progress(stage, at.step, learner.setup.steps)
            self._share_buffers(learner)
            if not learner.is_finite():
                raise self._diverged("weights", learner, replace(at, step=at.step - 1), None)
            at.check, latest = at.check + 1, current()
            if not self.stopping or at.check < learner.earliest_stop * self.checks:
                at.kept, at.best_check = latest, at.check
            elif (loss := self._held_out_loss(latest)) < at.best_loss:
                at.kept, at.best_loss, at.best_check = latest, loss, at.check
            if self.checkpoint:
                state = {
                    "finished": self.finished,
                    "position": vars(at),
                    "tensors": learner.tensors(),
                }
                optimizer = learner.optimizer.state_dict()
                self.checkpoint.write(
                    state | {"optimizer": optimizer, "scaler": scaler.state_dict()}
                )
        self.finished += at.kept


@contextmanager
def _training(network: Network, kind: type[Learner]) -> Iterator[None]:
    """Training mode, but for a batch normalisation whose weights the user froze."""
    network.module.train(kind.learns_statistics)
    for layer in network.module.modules():
        # cuDNN has no gradient in evaluation mode.
        if isinstance(layer, torch.nn.RNNBase) and not kind.learns_statistics:
            layer.train()
    for layer in network.frozen_norms():
        layer.eval()
    try:
        with torch.enable_grad():
            yield
    finally:
        network.module.eval()


def train(kind: type[Learner], options: Any, run: Run, members: int = 1) -> list[Approximation]:
    """The posterior of each member."""
    loop = _Loop(kind, options, run, members)
    resumed = loop.checkpoint.read() if loop.checkpoint else None
    loop.finished = resumed["finished"] if resumed else []
    for group in loop.groups():
        if group.start >= len(loop.finished):
            loop.train(group, resumed)
            resumed = None
    run.progress("Batch statistics")
    with seeded(loop.network.device, run.seed, "statistics"):
        return [
            member.refreshed(run.problem, loop.size)
            if isinstance(member, Drawn) and member.count > 1 and kind.learns_statistics
            else member
            for member in loop.finished
        ]
