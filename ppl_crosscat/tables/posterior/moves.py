"""What a move is, and how several make a sweep."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ppl_crosscat.arrays import select
from ppl_crosscat.errors import InputError, suggestion
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target, TargetLike

# Folded into a key for a second stream. Smaller numbers would repeat the key's own draws.
APART = 2**31 - 1


class MoveInfo(NamedTuple):
    """What one call of a move did. A Gibbs update counts as accepted if it changes anything.

    A move that needed a slot and found none says so. Its result is then thrown away, and it
    is run again from the same key with more room.
    """

    proposed: ArrayLike = 0
    accepted: ArrayLike = 0
    out_of_systems: ArrayLike = False
    out_of_categories: ArrayLike = False


Move = Callable[[Array, Target, State], tuple[State, MoveInfo]]


def sweep(
    moves: Sequence[Callable], key: Array, target: TargetLike, state: State
) -> tuple[State, Array]:
    """Apply each move once. Also returns their `MoveInfo`s as an integer array (moves, 4)."""
    infos = []
    for move, move_key in zip(moves, jax.random.split(key, len(moves)), strict=True):
        state, info = move(move_key, target, state)
        infos.append(jnp.stack([jnp.asarray(entry, int) for entry in info]))
    return state, jnp.stack(infos)


def by_system(state: State) -> Callable[[Array], Array]:
    """A function that adds scores (features, ...) up within each system."""
    members = (state.systems == jnp.arange(state.slots.systems)[:, None]).astype(float)
    return lambda scores: jnp.matmul(members, scores.astype(float), precision="highest")


def screen(
    log_factor: Callable[[State], Array],
    key: Array,
    weighed: tuple[State, Array],
    categories: Array,
) -> tuple[State, Array]:
    """Accept each system's new sort by the log factor, so that a blocked system holds up no other.

    `weighed` is a state with its log_factor, and so is the result.
    """

    def attempt(system: Array, weighed: tuple[State, Array]) -> tuple[State, Array]:
        state, before = weighed
        sort = categories[system]
        moved = state.replace(categories=state.categories.at[system].set(sort))

        def judge() -> tuple[State, Array]:
            after, threshold = (
                log_factor(moved),
                jax.random.uniform(jax.random.fold_in(key, system)),
            )
            # A lack of slots must reach the caller.
            accept = (jnp.log(threshold) < after - before) | (sort == state.category_slots).any()
            return select(accept, (moved, after), weighed)

        return lax.cond((sort != state.categories[system]).any(), judge, lambda: weighed)

    changed = (categories != weighed[0].categories).any(1)
    end = jnp.where(changed, jnp.arange(len(changed)) + 1, 0).max()
    return lax.fori_loop(0, end, attempt, weighed)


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
