"""What a move is, and how several make a sweep."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ppl_crosscat.errors import InputError, suggestion
from ppl_crosscat.loops import Stream, fused, when
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target, TargetLike


class MoveInfo(NamedTuple):
    """What one call of a move did. A Gibbs update counts as accepted if it changes anything.

    A move that needed a slot and found none says so. Its result is then thrown away, and it
    is run again from the same key with more room.
    """

    proposed: ArrayLike = 0
    accepted: ArrayLike = 0
    out_of_systems: ArrayLike = False
    out_of_categories: ArrayLike = False

    @classmethod
    def none(cls) -> "MoveInfo":
        """In the types that a loop can carry."""
        return cls(*jnp.zeros(2, jnp.int32), *jnp.zeros(2, bool))

    def plus(self, other: "MoveInfo") -> "MoveInfo":
        pairs = zip(self, other, strict=True)
        return MoveInfo(*(jnp.add(a, jnp.asarray(b, jnp.result_type(a))) for a, b in pairs))


Move = Callable[[Array, Target, State], tuple[State, MoveInfo]]


def sweep(
    moves: Sequence[Callable], key: Array, target: TargetLike, state: State
) -> tuple[State, Array]:
    """Apply each move once. Also returns their `MoveInfo`s as an integer array (moves, 4)."""
    infos = []
    for number, move in enumerate(moves):
        state, info = fused(move)(Stream.of(key).part(number).key(), target, state)
        infos.append(jnp.stack([jnp.asarray(entry, int) for entry in info]))
    return state, jnp.stack(infos)


def screened(
    log_factor: Callable[[State], Array], uniform: Array, moved: State, before: Array, tried: Array
) -> tuple[Array, Array]:
    """Accept a move that was `tried` with the ratio t(new) / t(old), where log t(old) is `before`.

    Returns whether it was accepted, and log t afterwards.
    """
    after = when(tried, lambda _: log_factor(moved).astype(before.dtype), before)
    accept = tried & (jnp.log(uniform) < after - before)
    return accept, jnp.where(accept, after, before)


def named_moves(moves: Sequence[Callable | str], known: Mapping[str, Callable]) -> tuple:
    """From functions, or the names of `known` ones."""
    if isinstance(moves, str) or callable(moves) or not moves:
        raise InputError("moves must be a list of at least one move.")
    for move in moves:
        if not callable(move) and move not in known:
            raise InputError(
                f"There is no move named {move!r}.{suggestion(move, known)} "
                f"Built in: {', '.join(known)}."
            )
    return tuple(move if callable(move) else known[move] for move in moves)
