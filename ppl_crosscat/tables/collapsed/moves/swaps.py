"""Exchanging two items, which keeps every group's size and so passes constraints on sizes."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import select
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_ATTEMPTS = 6


def swap_pairs(
    key: Array, target: Target, state: State, frozen: Array | None = None
) -> tuple[State, MoveInfo]:
    """Exchange the categories of two objects in one feature's system, or two features' systems.

    Leaves the posterior invariant. The proposal is symmetric, so the acceptance ratio is
    p(new) / p(old). With `frozen` (system slots, objects), only the other objects are exchanged.
    """
    n_objects, n_features = target.layout.n_objects, target.layout.n_features

    def attempt(carry: tuple[State, Array], uniforms: Array) -> tuple[tuple, Array]:
        state, before = carry
        features = (uniforms[:2] * n_features).astype(jnp.int32)
        objects = (uniforms[2:4] * n_objects).astype(jnp.int32)
        system, of_objects = state.systems[features[0]], (uniforms[4] < 0.7) | (frozen is not None)
        sorts = state.categories.at[system, objects].set(state.categories[system, objects[::-1]])
        systems = state.systems.at[features].set(state.systems[features[::-1]])
        new = state.replace(
            systems=jnp.where(of_objects, state.systems, systems),
            categories=jnp.where(of_objects, sorts, state.categories),
        )
        differs = (new.systems != state.systems).any() | (new.categories != state.categories).any()
        if frozen is not None:
            differs &= ~frozen[system, objects].any()
        after = lax.cond(differs, lambda: target.log_joint(new), lambda: before)
        accept = differs & _accepts(uniforms[5], after - before)
        kept = select(accept, (new, after), carry)
        return kept, jnp.stack([differs, accept])

    uniforms = jax.random.uniform(key, (_ATTEMPTS, 6))
    (state, _), flags = lax.scan(attempt, (state, target.log_joint(state)), uniforms)
    return state, MoveInfo(*flags.sum(0))


def _accepts(uniform: Array, log_ratio: Array) -> Array:
    return jnp.log(uniform) < log_ratio
