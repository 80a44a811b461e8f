"""How well each draw predicts each data point from the others."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import group_sizes, look_up, matches
from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.language.families.base import levels_of
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.overlap.target import OverlapState, overlap_target
from ppl_crosscat.tables.posterior.builder import TargetBuilder, builder_of
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.positions import chunks_of
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target


def cell_log_probabilities(
    model: Model, draws: Draws, table: Table, cells: np.ndarray
) -> np.ndarray:
    """log p(cell | solution, learned values, the model's other cells), as (..., cells).

    `cells` masks the cells of `table` to score. They may be missing from the model's own table.

    For a number or a count, the object's own category is summed out. An outlier has a category to
    itself in every draw and would look ordinary there, with nothing to show that it is not.
    """
    call, flat = Compiler(), draws.flat()
    whole = builder_of(model if table is model.table else replace(model, table=table))
    shown, unbounded = whole.with_values(model.table.values), unbounded_features(model)
    summed = unbounded if unbounded.any() else None
    scores = [
        np.asarray(call(_score_cells, shown, whole, summed, at))[:, cells]
        for at in chunks_of(model, flat)
    ]
    return _by_draw(scores, draws)


def unbounded_features(model: Model) -> np.ndarray:
    """True for each feature whose values cannot be listed."""
    unbounded = np.zeros(model.table.shape[1], bool)
    with computing():
        for block, family in zip(model.blocks, model.parts.families, strict=True):
            unbounded[list(block.columns)] = not len(levels_of(family, len(block.columns)))
    return unbounded


def site_log_probabilities(model: Model, draws: Draws) -> dict[str, np.ndarray]:
    """For each site with data, log p(data point | solution, learned values), as (..., points)."""
    if model.own is None or not model.own.data:
        return {}
    call = Compiler()
    chunks = [call(_score_sites, at, own=model.own) for at in chunks_of(model, draws.flat())]
    return {site: _by_draw([chunk[site] for chunk in chunks], draws) for site in model.own.data}


def _by_draw(chunks: list, draws: Draws) -> np.ndarray:
    scores = np.concatenate(chunks)[: draws.log_joint.size]
    return scores.reshape(*draws.log_joint.shape, *scores.shape[1:])


def _score_sites(positions: Position, own: OwnSites) -> dict[str, Array]:
    def one(at: Position) -> dict[str, Array]:
        return own.execute(at.free, (at.state.systems, at.state.categories)).pointwise

    return lax.map(one, positions)


def _score_cells(
    shown: TargetBuilder, whole: TargetBuilder, summed: Array | None, positions: Position
) -> Array:
    if isinstance(positions.state, OverlapState):
        chance = lax.map(overlap_target(shown).chance_of_one, positions.state)
        return jnp.log(jnp.where(whole.values == 1, chance, 1 - chance))
    fixed = (shown.target(), whole.target()) if positions.free is None else None

    def one(position: Position) -> Array:
        state, free = position
        target, scored = fixed or (shown.target(free), whole.target(free))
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
    new = own.max() + 1

    def add(slot: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        at_home = own == slot
        others = totals[slot] - at_home[:, None] * target.statistics
        joining = look_up(target.categories.log_join, sizes[:, slot] - at_home)
        seat = jnp.where(
            slot == new, look_up(target.categories.log_open, n_groups - alone), joining
        )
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
