"""Stochastic gradient Monte Carlo: SGLD and SGHMC, with their schedules and their stored draws."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from credibly.common.options import check_choice, check_flag, check_fraction, check_positive
from credibly.deep.core.approximation import Approximation
from credibly.deep.core.drawn import Drawn
from credibly.deep.methods.method import Solution, Tempered
from credibly.deep.optim import SGHMC
from credibly.deep.training.learner import Setup
from credibly.deep.training.prior import OptimisedWithPrior, precisions
from credibly.deep.training.run import Run
from credibly.errors import InputError

_CYCLES = 4  # each may find another mode (Zhang et al. 2020)
# Of a cycle: the share that descends without noise, and that after which draws are kept.
_PHASES = {"constant": (0.35, 0.45), "decaying": (0.35, 0.45), "cyclical": (0.5, 0.65)}
_EPOCHS = 100  # a weight takes at least 2.5 epochs to forget where it was, at any batch size
_DECAY, _DECAY_SPANS = 0.55, 20


class _Chain(OptimisedWithPrior):
    stops_early = False
    from_scratch, fine_tuning = (_EPOCHS, 3000), (_EPOCHS, 1000)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options = setup.options
        self._length = setup.steps / (_CYCLES if options.schedule == "cyclical" else 1)
        self._quiet, self._settled = _PHASES[options.schedule]
        if setup.trained and options.schedule != "cyclical":
            self._quiet, self._settled = 0.15, 0.25
        size = len(self.weights[0]) * self.weights.element_size() * options.members
        if (most := int(options.memory // size)) < 2:
            raise InputError(
                f"memory={options.memory:,.0f} bytes holds fewer than two draws of {size:,} bytes. "
                'Raise it, or use "ivon".'
            )
        # Evenly in the time that the dynamics have run, so that the draws have equal weights.
        steps = [s for s in range(setup.steps) if self._place(s) >= self._settled]
        if len(steps) < 2:
            raise InputError(f"{setup.steps} steps are too few to draw from. Give more epochs.")
        time, count = np.cumsum([*map(self.rate, steps)]), min(options.draws(self.network), most)
        places = np.unique(np.searchsorted(time, np.linspace(0, time[-1], count + 1)[1:]))
        self._slots = {steps[place]: slot for slot, place in enumerate(places)}
        draws = self.weights.new_zeros(len(places), *self.weights.shape)
        self.kept = {"draws": draws, "count": torch.tensor(0)}

    def make_optimizer(self) -> torch.optim.Optimizer:
        setup, options = self.setup, self.setup.options
        return SGHMC(
            [self.weights],
            setup.rate,
            data_size=setup.observations,
            prior_precision=precisions(setup),
            temperature=options.temperature,
            friction=options.friction,
            preconditioned=options.preconditioned,
        )

    def _place(self, step: int) -> float:
        """How far through its cycle a step is."""
        return (step + 0.5) / self._length % 1

    def rate(self, step: int) -> float:
        """A cycle's descent ends at rest, in a mode, since the chain's steps are far shorter."""
        setup, place = self.setup, self._place(step)
        if place < self._quiet:
            into, length = (int(share * self._length) for share in (place, self._quiet))
            return setup.rate * self.annealed(into, length)
        is_decaying = setup.options.schedule == "decaying"
        return setup.rate * (1 + _DECAY_SPANS * (place - self._quiet)) ** (-_DECAY * is_decaying)

    def before(self, step: int) -> None:
        is_quiet = self._place(step) < self._quiet
        self.optimizer.param_groups[0]["burn_in"] = self.setup.steps * is_quiet

    def after(self, step: int) -> None:
        if step in self._slots:
            self.kept["draws"][self._slots[step]] = self.weights
            self.kept["count"] += 1

    def approximation(self, member: int) -> Approximation:
        if not (count := int(self.kept["count"])):
            return super().approximation(member)
        stored = self.layout.named(self.kept["draws"][:count, member])
        stored |= self.buffers_of(member, count)
        return Drawn(self.network, self.likelihood_of(member), count, stored)


@dataclass(frozen=True, kw_only=True)
class _Sampler(Tempered):
    learner = _Chain

    schedule: str = "constant"
    preconditioned: bool = True
    memory: float = 2**30

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("schedule", self.schedule, _PHASES)
        check_flag("preconditioned", self.preconditioned)
        check_positive("memory", self.memory)
        if not self.preconditioned and self.learning_rate is None:
            raise InputError(
                "Without preconditioning no one step suits every network. Give learning_rate, "
                "the step on the mean loss."
            )

    def solve(self, run: Run) -> Solution:
        note = (
            "A chain takes 2.5 epochs or more to forget its place, and far longer along correlated "
            "weights, where its spread is then too narrow. More epochs or members widen it."
        )
        return super().solve(run)._replace(explain=lambda *_: [note])


@dataclass(frozen=True, kw_only=True)
class Sgld(_Sampler):
    name = "sgld"
    friction: ClassVar[float] = 1


@dataclass(frozen=True, kw_only=True)
class Sghmc(_Sampler):
    name = "sghmc"

    friction: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("friction", self.friction)
