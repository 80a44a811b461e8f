"""How well each solution predicts each cell from the others."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import group_sizes, look_up, matches
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target


def score_cells(
    shown: TargetBuilder, whole: TargetBuilder, summed: Array | None, positions: Position
) -> Array:
    fixed = (shown.target(), whole.target()) if positions.free is None else None

    def one(position: Position) -> Array:
        state, free = position
        target, scored = fixed or (x.target(free, system=state) for x in (shown, whole))
        own, totals = look_up(state.categories, state.systems).T, target.own_totals(state)
        others = jnp.take_along_axis(totals, own[:, None], 0) - target.statistics
        score = _predict(target, others, scored.statistics)
        if summed is not None:
            score = jnp.where(summed, _in_any_category(target, state, scored.statistics), score)
        return score if scored.constants is None else score + scored.constants

    return lax.map(one, positions)


def _predict(target: Target, totals: Array, cells: Array) -> Array:
    """Both are (objects, statistics, features)."""
    return target.cells.log_predictive(totals.swapaxes(0, 1), cells.swapaxes(0, 1))


def _in_any_category(target: Target, state: State, cells: Array) -> Array:
    """(objects, features): each cell's log density given its object's other cells."""
    n_slots = state.slots.categories + 1  # so that there is always room for a new category
    roomy = replace(state, category_slots=n_slots)
    own, totals = look_up(state.categories, state.systems).T, target.own_totals(roomy)
    members = matches(state.systems, state.slots.systems).astype(float)
    sizes = look_up(group_sizes(state.categories, n_slots), state.systems)  # (features, slots)
    n_groups, alone = (sizes > 0).sum(1), jnp.take_along_axis(sizes, own.T, 1).T == 1
    new, prior, features = own.max() + 1, target.seatings(state), state.systems

    def add(slot: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        at_home = own == slot
        others = totals[slot] - at_home[:, None] * target.statistics
        joining = prior.log_join[features, sizes[:, slot] - at_home]
        seat = jnp.where(slot == new, prior.log_open[features, n_groups - alone], joining)
        fits = _predict(target, others, target.statistics)
        weight = seat + look_up((fits @ members).T, state.systems).T - fits
        if target.log_factor is not None or target.known_objects is not None:
            weight += _log_weights(target, roomy, slot)
        return (
            jnp.logaddexp(sums[0], weight + _predict(target, others, cells)),
            jnp.logaddexp(sums[1], weight),
        )

    nothing = jnp.full(own.shape, -jnp.inf)
    with_cell, without = lax.fori_loop(0, new + 1, add, (nothing, nothing))
    return with_cell - without


def _log_weights(target: Target, state: State, slot: Array) -> Array:
    """(objects, features): what the program's own sites and labels make of a move to `slot`."""
    n_systems, n_objects = state.categories.shape

    def fill(place: Array, weights: Array) -> Array:
        at = jnp.divmod(place, n_objects)
        moved = state.replace(categories=state.categories.at[at].set(slot))
        return weights.at[at].set(target.log_weight(moved))

    end = (state.systems.max() + 1) * n_objects
    weights = lax.fori_loop(0, end, fill, jnp.zeros((n_systems, n_objects)))
    return look_up(weights, state.systems).T
