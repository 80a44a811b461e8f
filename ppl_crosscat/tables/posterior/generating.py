"""Solutions and tables drawn from a model, with no truncation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.arrays import look_up
from ppl_crosscat.language.families.base import draw_each
from ppl_crosscat.language.own_sites import on_sticks
from ppl_crosscat.language.partitioning import Partition
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.by_feature import parts_by_system
from ppl_crosscat.tables.posterior.category_values import CategoryIntegrals
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.scoring.mixture import in_table_order
from ppl_crosscat.tables.posterior.state import Slots, State


def draw_prior(
    key: Array, builder: TargetBuilder, slots: Slots
) -> tuple[Position, Array, Array, Array]:
    """A position, its table, the log weight of any observed sites, and which slots ran out."""
    values_key, systems_key, sorts_key, cells_key = jax.random.split(key, 4)
    labels: list[Array] = []
    short: list[Array] = []

    def draw(prior: Any) -> Array:
        """The systems on the first call, and their sorts on the second."""
        if labels:
            drawn, full = builder.draw_sorts(sorts_key, prior, labels[0], slots)
        else:
            drawn, full = builder.draw_systems(systems_key, prior, slots.systems)
        labels.append(drawn)
        short.append(full.any())
        return drawn

    def assign(statement: Partition) -> Array:
        return on_sticks(statement, draw(statement.prior))

    free, values, own = None, None, builder.own
    if own is None:
        for prior in builder.fixed_parts[:2]:
            draw(prior)
    elif own.by_system is None:
        free = own.draw(values_key, assign)[0]
    else:
        keys = jax.random.split(values_key, slots.systems + 1)
        free = own.draw(keys[0])[0]
        values = jax.vmap(lambda key: own.draw(key, free=free)[1])(keys[1:])
        draw(builder.parts(free).systems)
        sorts, full = jax.vmap(
            lambda key, prior: builder.draw_sorts(key, prior, labels[0], slots._replace(systems=1))
        )(jax.random.split(sorts_key, slots.systems), parts_by_system(free, values, own).categories)
        labels.append(sorts[:, 0])
        short.append(full.any())
    position = Position(State(labels[0], labels[1], slots.categories, values).canonical(), free)
    log_weight = _log_observed(builder, position)
    return position, draw_table(cells_key, builder, position, False), log_weight, jnp.stack(short)


def _log_observed(builder: TargetBuilder, position: Position) -> Array:
    (state, free), own, total = position, builder.own, jnp.zeros(())
    if own is None:
        return total
    terms = own.evaluate(free, (state.systems, state.categories)).terms
    if own.by_category is not None:
        total += CategoryIntegrals.of(own, free, builder.refinement)(state)
    explained = set(own.weighing) - set(own.reading_labels)
    return total + sum(terms[name] for name in own.observed if name not in explained)


def draw_table(key: Array, builder: TargetBuilder, position: Position, given_cells: bool) -> Array:
    """New cells for a solution, from parameters drawn from their prior or given the table."""
    state, free = position
    parameters_key, cells_key = jax.random.split(key)
    own, blocks = look_up(state.categories, state.systems).T, []
    drawn = draw_parameters(parameters_key, builder, position, given_cells)
    for i, (plan, family) in enumerate(
        zip(builder.plans, builder.parts(free, state).families, strict=True)
    ):
        at = own[:, np.array(plan.columns)], np.arange(len(plan.columns))
        cells = family.likelihood(**{name: x[at] for name, x in drawn[i].items()})
        blocks.append(cells.sample(jax.random.fold_in(cells_key, i)).astype(float))
    return in_table_order(blocks, tuple(plan.columns for plan in builder.plans))


def draw_parameters(
    key: Array, builder: TargetBuilder, position: Position, given_cells: bool
) -> list[dict[str, Array]]:
    """For each call of `observe`, its family's parameters as (category slots, features, ...)."""
    state, free = position
    totals = builder.target(free, tables=False, system=state).own_totals(state).swapaxes(0, 1)
    drawn = []
    for i, (plan, family) in enumerate(
        zip(builder.plans, builder.parts(free, state).families, strict=True)
    ):
        own_key, own = jax.random.fold_in(key, i), totals[: plan.depth, :, np.array(plan.columns)]
        if given_cells:
            drawn.append(plan.conjugate(family).draw_posterior(own_key, own))
        else:
            drawn.append(draw_each(own_key, family.prior(), own.shape[1:]))
    return drawn
