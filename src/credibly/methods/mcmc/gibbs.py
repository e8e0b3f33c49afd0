"""The method `"gibbs"`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from credibly.common.options import check_choice
from credibly.errors import InputError, listed, unknown
from credibly.methods.mcmc.discrete import Enumerated
from credibly.methods.mcmc.hamiltonian import Hamiltonian
from credibly.methods.mcmc.hmc import HMC
from credibly.methods.mcmc.mala import MALA
from credibly.methods.mcmc.metropolis import Metropolis
from credibly.methods.mcmc.no_u_turn import NoUTurn
from credibly.methods.mcmc.nuts import NUTS
from credibly.methods.mcmc.program import Tuning
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.mcmc.sweep import ByKernel, Move, Sweep
from credibly.methods.mcmc.user_moves import Conditional, Proposed
from credibly.methods.mcmc.warmup import Chains
from credibly.methods.method import Run
from credibly.methods.numerics import Stage
from credibly.methods.target import Target
from credibly.modeling.protocols import Density

_MOST_TRIALS, _TRIAL_DRAWS, _CUT = 8, (100, 250), 0.7
_KERNELS: dict[str, type[Sampler]] = {kind.name: kind for kind in (NUTS, HMC, MALA, Metropolis)}


def _names(key: Any) -> tuple[str, ...]:
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"blocks has the key {key!r}. Give a parameter's name, or a tuple of names."
        )
    return names


def _rule(given: Any) -> Any:
    if isinstance(given, str):
        check_choice("kernel in blocks", given, _KERNELS)
        return _KERNELS[given]()
    if type(given) in _KERNELS.values():
        if getattr(given, "target_accept", None) is not None:
            raise InputError("A block tunes its own step size. Leave its target_accept out.")
        return given
    if isinstance(given, type) or not callable(given):
        raise InputError(
            f"blocks has the value {given!r}. Give {listed(map(repr, _KERNELS))} by name or as an "
            "object such as MALA(), or a function that draws from the block's conditional."
        )
    return given


def _move(target: Target, names: tuple[str, ...], rule: Any) -> Move:
    if not isinstance(rule, Sampler):
        return Conditional(target, names, rule)
    if isinstance(rule, Metropolis) and rule.proposal:
        return Proposed(target, names, rule.proposal)
    is_discrete = not target.model.layout.lattices.keys().isdisjoint(names)
    if rule._kernel.uses_gradient and (is_discrete or not target.is_differentiable):
        raise InputError(
            f"{rule.name!r} cannot move {listed(map(repr, names))}, for want of a gradient. Give "
            "that block 'metropolis', or leave it out of blocks."
        )
    return ByKernel(target, names, rule._kernel)


@dataclass(frozen=True, kw_only=True)
class Gibbs(Sampler):
    """Moves blocks of parameters in turn, each given all the others.

    Attributes:
        blocks: From a name, or a tuple of names, to what moves it: `"nuts"`, `"hmc"`, `"mala"` or
            `"metropolis"`, an object of one, or `draw(params, rng)`, which is any Python code that
            returns an exact draw from the block's conditional, as a dict if it has several names.
            Of the parameters left, discrete ones are drawn from their full conditionals, and the
            others move together by NUTS.
    """

    name: ClassVar[str] = "gibbs"
    needs: ClassVar[type] = Density
    _moves_discrete: ClassVar[bool] = True

    blocks: Mapping[str | tuple[str, ...], Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.blocks, Mapping | None):
            raise InputError('blocks must be a dict such as {"mu": draw_mu, ("a", "b"): "nuts"}.')
        for key, given in (self.blocks or {}).items():
            _names(key), _rule(given)

    def _program(self, target: Target) -> Sweep:
        layout, moves, named = target.model.layout, list[Move](), list[str]()
        for key, given in (self.blocks or {}).items():
            for name in _names(key):
                if name not in layout.shapes:
                    raise unknown("parameter in blocks", name, layout.shapes)
                if name in named:
                    raise InputError(f"{name!r} is in two blocks. Put it in one.")
                named.append(name)
            moves.append(_move(target, _names(key), _rule(given)))
        left = [name for name in layout.shapes if name not in named]
        moves += [Enumerated(target, name) for name in left if name in layout.lattices]
        if rest := tuple(name for name in left if name not in layout.lattices):
            moves.append(_move(target, rest, NUTS() if target.is_differentiable else Metropolis()))
        return Sweep(moves, target, partial(self._program, target))

    def _warm_up(self, crew: Any, run: Run) -> Chains:
        """A block may be far narrower in a rare state of the others, as a slab is when it is on."""
        chains, program = super()._warm_up(crew, run), crew.program
        can_diverge = [isinstance(move.kernel, NoUTurn | Hamiltonian) for move in program.moves]
        for trial in range(_MOST_TRIALS * any(can_diverge)):
            chains = replace(chains, step_sizes=chains.step_sizes * np.where(can_diverge, _CUT, 1))
            at = chains.positions, chains.metric, chains.step_sizes
            segment = crew.run(
                (Stage.WARM_UP, 2, trial), *at, Tuning(program.max_effort), _TRIAL_DRAWS[trial > 0]
            )
            chains = chains.after(segment)
            if not segment.statistic("diverging").any():
                break
        return chains
