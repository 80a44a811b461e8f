"""Improve a solution until no single change helps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import select
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.moves.features import scan_features
from ppl_crosscat.tables.collapsed.moves.objects import scan_objects
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import State, in_slots
from ppl_crosscat.tables.posterior.target import Target


def best_of_parts(draws: Draws, n_parts: int) -> list[Draws]:
    """The best draw in each stretch of a chain."""
    steps = np.arange(len(draws.log_joint))
    parts = np.array_split(steps, min(n_parts, len(steps)))
    return [draws[part[draws.log_joint[part].argmax()]] for part in parts]


def climb(chain: Chain, solution: Draws) -> Draws:
    """Learned values are held at the centre of their posterior, so that the ends compare."""
    start = in_slots(solution.systems, solution.categories, chain.state.slots)
    state, log_joint = chain.call(_climb, chain.target, start)
    return Draws.from_slots(np.asarray(state.systems), np.asarray(state.categories), log_joint)


def _climb(target: Target, state: State) -> tuple[State, Array]:
    def step(carry: tuple[State, Array, State]) -> tuple[State, Array, State]:
        *_, best = carry
        state, info = scan_objects(best_category, jax.random.key(0), target, best)
        state, _ = scan_features(_best_system, jax.random.key(0), target, state)
        state = select(info.out_of_categories, best, state)
        return best, target.log_joint(best), state

    def improves(carry: tuple[State, Array, State]) -> Array:
        return target.log_joint(carry[2]) > carry[1] + 1e-9

    state, log_joint, _ = lax.while_loop(improves, step, (state, jnp.array(-jnp.inf), state))
    return state.canonical(), log_joint


def best_category(log_weights: Array, _: Array) -> Array:
    return log_weights.argmax(-1).astype(jnp.int32)


def _best_system(log_prior: Array, fit: Array, current: Array, _: Array) -> Array:
    # A new system's weight leaves out the prior cost of its sort, so it is never chosen.
    return (log_prior + fit)[:-1].argmax().astype(jnp.int32)
