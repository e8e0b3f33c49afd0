"""Draw a discrete parameter from its full conditional."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler.dependence import Dependence
from credibly.compiler.simplify import trace
from credibly.methods.mcmc.kernel import Uniforms
from credibly.methods.mcmc.sweep import Move, Moved, Turn
from credibly.methods.target import Target
from credibly.modeling.lattice import Lattice, within_cell
from credibly.modeling.protocols import Opaque
from credibly.modeling.tracing import tracing

_MOST_ENUMERATED, _WINDOW = 128, 24
_MOST_DOUBLINGS = 30


class Enumerated(Move):
    """All entries move at once if no term of the density joins two; or else one after another.

    An entry with too many values to try is drawn from a random, evenly spaced window of them that
    holds its own. Any of those values would have led to that window as often, so this is exact too.
    """

    def __init__(self, target: Target, name: str) -> None:
        super().__init__(target, (name,))
        layout, level = target.model.layout, target.level
        limits = (
            x if x is None else np.broadcast_to(x, layout.shapes[name]).ravel()
            for x in layout.lattices[name]
        )
        self._lattice = lattice = Lattice(*limits)
        self._range = np.inf if lattice.high is None else (lattice.high - lattice.low).max() + 1
        self._tries = int(self._range) if self._range <= _MOST_ENUMERATED else _WINDOW

        dependence = Dependence(level, self.columns)
        summands = list(dependence.summands(level.outputs[0]))
        owners, terms = list(map(dependence.owners, summands)), level.select(summands)
        self._is_joint = not isinstance(target.model, Opaque) and all(o is not None for o in owners)

        def scores(position: jax.Array) -> jax.Array:
            """The part of the log density that depends on each entry."""
            found = terms.bind()(position)
            if not self._is_joint:
                return sum(map(jnp.sum, found), jnp.float64(0))
            return sum(map(self._by_entry, found, owners), jnp.zeros(len(self.columns)))

        with tracing():
            self.graphs = [trace(scores, (target.size,), final=True)]
        limits_key = tuple(None if x is None else x.tobytes() for x in lattice)
        self.key = (self.columns.tobytes(), self._is_joint, limits_key)

    def _by_entry(self, term: jax.Array, owners: Any) -> jax.Array:
        count, term, owners = len(self.columns), term.ravel(), owners.ravel()
        if count == 1:
            return jnp.sum(term if (owners == 0).all() else term[np.flatnonzero(owners == 0)])
        if np.array_equal(owners, np.arange(count)):
            return term
        return jnp.zeros(count + 1).at[owners % (count + 1)].add(term)[:count]

    def _window(self, values: jax.Array, uniforms: Uniforms) -> tuple[Any, Any, Uniforms]:
        """Its first value for each entry, and its spacing."""
        uniform, uniforms = uniforms.next()
        if self._range < np.inf:
            doublings = uniform * np.ceil(np.log2(2 * self._range / _WINDOW))
        else:
            doublings = jnp.minimum(-2 * jnp.log1p(-uniform), _MOST_DOUBLINGS)
        spacing = (1 << doublings.astype(np.int64)).astype(float)
        places, uniforms = uniforms.take(len(values))
        return values - spacing * jnp.floor(_WINDOW * places), spacing, uniforms

    def _redrawn(
        self,
        score: Callable[[jax.Array], Any],
        lattice: Lattice,
        free: jax.Array,
        uniforms: Uniforms,
    ) -> tuple[jax.Array, Uniforms]:
        values, first, spacing = jnp.floor(lattice.spread_out(free)[0]), lattice.low, 1.0
        if self._tries < self._range:
            first, spacing, uniforms = self._window(values, uniforms)

        def consider(number: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
            """The largest log weight plus Gumbel noise is a draw by weight."""
            chosen, best, uniforms = state
            candidates = first + spacing * number
            is_inside = jnp.isfinite(middles := lattice.free(candidates + 0.5))
            middles = jnp.where(is_inside, middles, free)
            noise, uniforms = uniforms.take(len(free))
            found = score(middles) - lattice.spread_out(middles)[1] - jnp.log(-jnp.log(noise))
            wins = is_inside & (found > best) & (found < np.inf)
            return jnp.where(wins, candidates, chosen), jnp.where(wins, found, best), uniforms

        start = (values, jnp.full(len(free), -np.inf), uniforms)
        values, _, uniforms = lax.fori_loop(0, self._tries, consider, start)
        places, uniforms = uniforms.take(len(free))
        return lattice.free(values + within_cell(places)), uniforms

    def __call__(self, position: jax.Array, uniforms: Uniforms, turn: Turn) -> Moved:
        width = len(self.columns) if self._is_joint else 1
        turns = len(self.columns) // width

        def advance(
            entry: jax.Array, state: tuple[jax.Array, Uniforms]
        ) -> tuple[jax.Array, Uniforms]:
            (position, uniforms), at = state, (self.columns[0] + entry,)

            def score(free: jax.Array) -> jax.Array:
                return turn.functions[0](lax.dynamic_update_slice(position, free, at))[0]

            limits = (
                x if x is None else lax.dynamic_slice(x, (entry,), (width,)) for x in self._lattice
            )
            free = lax.dynamic_slice(position, at, (width,))
            free, uniforms = self._redrawn(score, Lattice(*limits), free, uniforms)
            return lax.dynamic_update_slice(position, free, at), uniforms

        position, uniforms = lax.fori_loop(0, turns, advance, (position, uniforms))
        return Moved(position, uniforms, turns * self._tries)
