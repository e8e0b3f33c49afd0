"""Moves that a user's Python code makes on the natural scale."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler.simplify import trace
from credibly.errors import InputError, listed, unknown
from credibly.methods.mcmc.hastings import accept_or_stay
from credibly.methods.mcmc.kernel import Transition, Uniforms
from credibly.methods.mcmc.program import fenced
from credibly.methods.mcmc.sweep import Move, Moved, Turn
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.modeling.lattice import within_cell
from credibly.modeling.protocols import Invertible
from credibly.modeling.tracing import tracing

_PROPOSALS = 4  # in a draw, which also evaluates its start and its end


class _InPython(Move):
    calls_python = True

    def __init__(
        self, target: Target, names: tuple[str, ...], function: Callable[..., Any]
    ) -> None:
        super().__init__(target, names)
        if not isinstance(model := target.model, Invertible):
            raise InputError(
                "Your own proposal or conditional needs a model from from_numpyro, from_likelihood "
                "or from_density. Leave it out, or write the model in one of those."
            )
        self._target, self._names, self._function, self.key = target, names, function, object()
        self._shapes = shapes = {name: target.variables[name].shape for name in model.layout.shapes}
        with tracing():
            inverse = trace(
                lambda *values: model.position_of(dict(zip(shapes, values, strict=True))),
                *shapes.values(),
                final=True,
            )
        self.graphs = [target.values, inverse]

    def _answer(
        self, params: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Mapping[str, Any], Any]:
        """New values, and the log of the Hastings ratio."""
        raise NotImplementedError

    def _checked(self, name: str, value: Any) -> Floats:
        if name not in self._names:
            raise unknown("parameter in a draw or proposal", name, self._names)
        if value is None or np.shape(value) != self._shapes[name]:
            got = "None" if value is None else f"shape {np.shape(value)}"
            raise InputError(
                f"Your function must give {name!r} the shape {self._shapes[name]}, not {got}."
            )
        value = np.asarray(value, float)
        if np.isnan(value).any():
            raise InputError(f"Your function gave NaN for {name!r}. Check its arithmetic.")
        if name in self._target.model.layout.lattices and (value % 1).any():
            raise InputError(f"{name!r} is discrete, and your function gave {value}. Round it.")
        return value

    def _ask(self, seed: Floats, *values: Any) -> list[Any]:
        params = {
            name: value[()] for name, value in zip(self._target.variables, values, strict=True)
        }
        old = {name: np.array(params[name], float) for name in self._names}  # it may write on them
        new, log_ratio = self._answer(params, np.random.default_rng(int(seed * 2**53)))
        new = old | {name: self._checked(name, value) for name, value in new.items()}
        return [log_ratio, *new.values()]

    def _suggested(
        self, position: jax.Array, uniforms: Uniforms, turn: Turn
    ) -> tuple[jax.Array, jax.Array, Uniforms]:
        """Every coordinate is worked out again, as one's support may depend on another's value."""
        values, (seed, uniforms) = turn.functions[0](position), uniforms.next()
        shapes = [(), *(self._shapes[name] for name in self._names)]
        log_ratio, *new = self._target.callbacks.call(self._ask, shapes, seed, *values)
        params = dict(zip(self._target.variables, values, strict=True))
        params.update(zip(self._names, new, strict=True))
        for name in self._target.model.layout.lattices:
            places, uniforms = uniforms.take(params[name].size)
            params[name] += within_cell(places).reshape(self._shapes[name])
        return turn.functions[1](*(params[name] for name in self._shapes))[0], log_ratio, uniforms


class Conditional(_InPython):
    """An exact draw of the block."""

    def _answer(
        self, params: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Mapping[str, Any], Any]:
        drawn = self._function(params, rng)
        if len(self._names) == 1 and not isinstance(drawn, Mapping):
            drawn = {self._names[0]: drawn}
        if not isinstance(drawn, Mapping) or len(drawn) < len(self._names):
            raise InputError(
                f"Your function must return a dict with {listed(map(repr, self._names))}."
            )
        return drawn, 0.0

    def _refuse(self, position: Floats) -> list[Any]:
        raise InputError(
            f"Your draw of {listed(map(repr, self._names))} is not strictly inside the support. "
            "Draw on the natural scale, from the conditional given all other parameters."
        )

    def __call__(self, position: jax.Array, uniforms: Uniforms, turn: Turn) -> Moved:
        drawn, _, uniforms = self._suggested(position, uniforms, turn)

        def refuse() -> jax.Array:
            return self._target.callbacks.call(self._refuse, [position.shape], position)[0]

        return Moved(lax.cond(jnp.isfinite(drawn).all(), lambda: drawn, refuse), uniforms, 1)


class Proposed(_InPython):
    """A proposal for the block, which the Metropolis-Hastings rule judges."""

    def __init__(
        self, target: Target, names: tuple[str, ...], function: Callable[..., Any]
    ) -> None:
        super().__init__(target, names, function)
        natural = Target(target.model, natural=True)
        natural.callbacks = target.callbacks
        self.graphs = [*self.graphs, natural.level]

    def _answer(
        self, params: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Mapping[str, Any], Any]:
        match self._function(params, rng):
            case (Mapping() as new, log_ratio) if np.ndim(log_ratio) == 0 and not np.isnan(
                np.float64(log_ratio)
            ):
                return new, log_ratio
        raise InputError(
            "proposal must return a dict of proposed values and one number: the log of "
            "q(old | new) / q(new | old), which is 0 for a symmetric proposal."
        )

    def __call__(self, position: jax.Array, uniforms: Uniforms, turn: Turn) -> Moved:
        level = fenced(turn.functions[2], turn.fence)

        def advance(_: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
            here, chances, uniforms = state
            proposal, log_hastings, uniforms = self._suggested(here[0], uniforms, turn)
            is_inside = jnp.isfinite(proposal).all()
            log_density = level(jnp.where(is_inside, proposal, here[0]))[0]
            log_ratio = jnp.where(is_inside, log_density - here[1] + log_hastings, -np.inf)
            here, chance, uniforms = accept_or_stay(
                here, (proposal, log_density), log_ratio, uniforms
            )
            return here, chances + chance, uniforms

        start = ((position, level(position)[0]), jnp.float64(0), uniforms)
        here, chances, uniforms = lax.fori_loop(0, _PROPOSALS, advance, start)
        transition = Transition(
            chances / _PROPOSALS, jnp.int64(_PROPOSALS), jnp.bool_(False), jnp.float64(np.nan)
        )
        return Moved(here[0], uniforms, _PROPOSALS + 1, transition)
