"""Improve a solution until no single change helps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import log, select
from ppl_crosscat.loops import Stream, fused, repeat
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.moves.features import Options, scan_features
from ppl_crosscat.tables.collapsed.moves.objects import scan_objects
from ppl_crosscat.tables.collapsed.moves.system_values import walk_values
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

_STEPS = 10  # of each system's values, in a round


def best_of_parts(draws: Draws, n_parts: int) -> list[Draws]:
    """The best draw in each stretch of a chain."""
    steps = np.arange(len(draws.log_joint))
    parts = np.array_split(steps, min(n_parts, len(steps)))
    return [draws[part[draws.log_joint[part].argmax()]] for part in parts]


def climb(chain: Chain, solution: Draws) -> Draws:
    """Learned values are held at the centre of their posterior, so that the ends compare."""
    return chain.posterior.draws_of(
        *chain.call(_climb, chain.target, chain.positions(solution).state)
    )


@fused
def _climb(target: Target, state: State) -> tuple[State, Array]:
    def step(carry: tuple[State, Array, State, Array]) -> tuple[State, Array, State, Array]:
        best, score, trial, _ = carry
        improves = (new := target.log_joint(trial)) > score + 1e-9
        best, score = select(improves, (trial, new), (best, score))
        state, info = scan_objects(best_category, jax.random.key(0), target, best)
        state, _ = scan_features(_best_system, jax.random.key(0), target, state)
        if target.by_system is not None:
            state = repeat(_STEPS, partial(_improve_values, target), state)
        return best, score, select(info.out_of_categories, best, state), improves

    start = state, jnp.array(-jnp.inf), state, jnp.array(True)
    state, log_joint, *_ = lax.while_loop(lambda carry: carry[3], step, start)
    return state.canonical(), log_joint


def _improve_values(target: Target, number: Array, state: State) -> State:
    key = Stream.of(jax.random.key(0)).part(number).key()
    return walk_values(jnp.zeros_like, key, target, state)[0]


def best_category(weights: Array, _: Array) -> Array:
    return weights.argmax(-1).astype(jnp.int32)


def _best_system(options: Options, _: Array) -> Array:
    # A new system's weight leaves out the prior cost of its sort, so none is opened.
    fits = options.among(options.sizes > 0).fits
    return (log(options.prior) + fits).argmax().astype(jnp.int32)
