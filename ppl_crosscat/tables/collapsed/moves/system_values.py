"""Redrawing the values that travel with each system."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.arrays import group_sizes, matches, select
from ppl_crosscat.loops import Stream, fused, get, put, repeat
from ppl_crosscat.tables.posterior.moves import MoveInfo
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target

# (a system, its values, their log joint with its sort and cells) -> the log density to keep
Tempering = Callable[[Array, Array, Array], Array]


def metropolis_system_values(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
    """Move each of each system's values by a random step.

    Leaves the posterior invariant. The step is symmetric, so the acceptance ratio is
    p(new) / p(old). Its scale is random too, and less where more categories and cells bear on it.
    """
    return walk_values(jnp.log, key, target, state)


@fused
def walk_values(
    threshold: Callable[[Array], Array],
    key: Array,
    target: Target,
    state: State,
    tempering: Tempering | None = None,
) -> tuple[State, MoveInfo]:
    """A step is taken if it gains more than `threshold(uniform)`."""
    if (by_system := target.by_system) is None:
        return state, MoveInfo()
    n_slots, reach = state.slots.categories, by_system.reach_cells

    def in_system(system: Array, carry: tuple[Array, MoveInfo]) -> tuple[Array, MoveInfo]:
        sort, members = get(state.categories, system), state.systems == system
        sizes, values, info = group_sizes(sort, n_slots), get(carry[0], system), carry[1]
        # Scoring the cells is most of the work, so the values that they ignore go by themselves.
        for cells in sorted(set(reach.tolist())):
            entries = np.flatnonzero(reach == cells)

            def score(values: Array, cells: bool = cells) -> Array:
                total = target.log_system_prior(sizes, values)
                if cells:
                    fits = by_system.layout(values, target).marginals(sort, n_slots)
                    total += jnp.where(members, fits, 0).sum()
                return total if tempering is None else tempering(system, values, total)

            data = (sizes > 0).sum() * (members.sum() / 2 if cells else 1)
            stream, count = Stream.of(key).part(2 * system + cells), members.any() * len(entries)
            scales = by_system.guess.spread, 1 + data
            values, taken = _walk(stream, score, threshold, values, entries, count, *scales)
            info = info.plus(MoveInfo(count, taken))
        return put(carry[0], values, system), info

    values, info = repeat(
        state.systems.max() + 1, in_system, (state.system_values, MoveInfo.none())
    )
    return state.replace(system_values=values), info


def _walk(
    stream: Stream,
    score: Callable[[Array], Array],
    threshold: Callable[[Array], Array],
    values: Array,
    entries: np.ndarray,
    count: Array,
    spread: np.ndarray,
    data: Array,
) -> tuple[Array, Array]:
    """One step for each of the first `count` entries. Also returns how many were taken."""

    # The first round only scores the start, so that the score is compiled once.
    def step(number: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old, before, taken = carry
        moving = matches(get(entries, jnp.maximum(number - 1, 0)), len(old)) & (number > 0)
        scale = spread * data ** -(0.2 + 0.4 * stream.uniform(3 * number))
        new = old + moving * scale * stream.logistic(3 * number + 1)
        after = score(new)
        accept = (number > 0) & (threshold(stream.uniform(3 * number + 2)) < after - before)
        return select(accept | (number == 0), (new, after, taken + accept), carry)

    start = values, jnp.zeros(()), jnp.int32(0)
    return repeat(count + (count > 0), step, start)[::2]
