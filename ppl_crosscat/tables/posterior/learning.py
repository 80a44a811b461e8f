"""A sweep of the whole model: the moves at the present learned values, and then those values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.moves import Move, sweep
from ppl_crosscat.tables.posterior.target import TargetLike
from ppl_crosscat.tables.posterior.values import Tuning, redraw_values


class Learning(NamedTuple):
    """Goes with a target whose program has sites of its own."""

    builder: TargetBuilder
    tuning: Tuning


class Position(NamedTuple):
    state: Any  # a `StateLike`
    free: Float[Any, " values"] = None  # the learned values, on their unconstrained scale


def target_at(target: Any, learning: Learning | None, free: Array) -> Any:
    if learning is None or free is None or not free.size:
        return target
    return learning.builder.retargeted(target, free)


def advance(
    moves: Sequence[Move],
    key: Array,
    target: TargetLike,
    learning: Learning | None,
    position: Position,
) -> tuple[Position, Array, Array]:
    """Returns the next position, the moves' tally, and the report of `redraw_values`."""
    state, free = position
    if learning is None or learning.builder.own is None or not free.size:
        state, tally = sweep(moves, key, target, state)
        return Position(state, free), tally, jnp.zeros(3)
    (builder, tuning), is_discrete = learning, learning.builder.own.is_discrete
    moves_key, gate_key, values_key = jax.random.split(key, 3)
    state, tally = sweep(moves, moves_key, target_at(target, learning, free), state)

    def redraw() -> tuple[Array, Array]:
        log_density = builder.log_density(state, free)
        return redraw_values(values_key, log_density, free, tuning, is_discrete)

    now = jax.random.uniform(gate_key) < tuning.rate
    free, report = lax.cond(now, redraw, lambda: (free, jnp.zeros(3)))
    return Position(state, free), tally, report
