"""The code that a chain compiles."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.loops import Stream, put
from ppl_crosscat.tables.collapsed.moves.jump import jump_systems
from ppl_crosscat.tables.posterior.learning import Learning, Position, advance, target_at
from ppl_crosscat.tables.posterior.library import Library
from ppl_crosscat.tables.posterior.moves import Move
from ppl_crosscat.tables.posterior.target import TargetLike

BLOCK = 100  # most draws in one call


def call_keyed(
    seed: Array, chain: Array, number: Array, *arguments: Any, inner: Callable, **static: Any
) -> Any:
    return inner(jax.random.fold_in(chain_key(seed, chain, 2), number), *arguments, **static)


def chain_key(seed: Array, chain: Array, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), chain), purpose)


def log_joints_of(target: TargetLike, learning: Learning | None, positions: Position) -> Array:
    return lax.map(lambda at: target_at(target, learning, at.free).log_joint(at.state), positions)


def run_block(
    seed: Array,
    chain: Array,
    first: Array,
    count: Array,
    thin: Array,
    target: TargetLike,
    learning: Learning | None,
    library: Library | None,
    position: Position,
    moves: tuple[Move, ...],
) -> tuple[Position, tuple, Array]:
    stream = Stream.of(chain_key(seed, chain, 1))
    moves = tuple(partial(jump_systems, library=library) if x is jump_systems else x for x in moves)

    def record(position: Position, report: Array, number: Array) -> tuple:
        state, free = position
        log_joint = target_at(target, learning, free).log_joint(state)
        small = np.int8 if max(state.slots) < 127 else np.int16
        labels = jax.tree.map(lambda x: x.astype(small) if x.dtype == np.int32 else x, state)
        if learning is None or learning.builder.own is None:
            return labels, log_joint, {}, None, None
        own = Stream.of(chain_key(seed, chain, 3)).part(number)
        return labels, log_joint, learning.builder.site_values(own, free, state), free, report

    def one_sweep(number: Array, carry: tuple) -> tuple:
        at, tally, report = advance(moves, stream.part(number).key(), target, learning, carry[0])
        return at, carry[1] + tally, carry[2] + report

    def one_draw(draw: Array, carry: tuple) -> tuple:
        position, kept, tally = carry
        start = first + draw * thin
        position, tally, report = lax.fori_loop(
            start, start + thin, one_sweep, (position, tally, jnp.zeros(3))
        )
        position = position._replace(state=position.state.canonical())
        kept = jax.tree.map(
            lambda rows, x: put(rows, x, draw), kept, record(position, report, start)
        )
        return position, kept, tally

    position = position._replace(state=target.admit(position.state.canonical()))
    like = jax.eval_shape(record, position, jnp.zeros(3), first)
    kept = jax.tree.map(lambda array: jnp.zeros((BLOCK, *array.shape), array.dtype), like)
    return lax.fori_loop(0, count, one_draw, (position, kept, jnp.zeros((len(moves), 4), int)))
