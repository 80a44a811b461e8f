"""Many solutions and tables from a model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from ppl_crosscat.loops import Stream
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import Slots


def draw_from_prior(posterior: Posterior, count: int, seed: int) -> tuple[Draws, np.ndarray]:
    """Solutions and their tables, paying no heed to factors or observed sites."""

    def attempt(slots: Slots) -> tuple[Any, Any]:
        given = np.uint32(seed), np.arange(count), posterior.builder()
        return Compiler()(_draw_priors, *given, slots=slots, draw=posterior.draw_prior)

    state, cells, values = jax.tree.map(np.asarray, posterior.with_room(attempt))
    return replace(posterior.draws_of(state, np.full(count, np.nan)), values=values), cells


def draw_tables(posterior: Posterior, draws: Draws, seed: int, given_cells: bool) -> np.ndarray:
    """A table for each of a row of draws."""
    call, how = Compiler(), {"draw": posterior.draw_table, "given": given_cells}
    chunks = [
        call(_draw_tables, np.uint32(seed), number, posterior.builder(), at, **how)
        for number, at in enumerate(posterior.in_chunks(draws))
    ]
    return np.concatenate(chunks)[: len(draws.log_joint)]


def _draw_priors(
    seed: Array, numbers: Array, builder: TargetBuilder, slots: Slots, draw: Callable
) -> tuple[Any, Array]:
    def one(number: Array) -> tuple[Any, Array]:
        key = jax.random.fold_in(jax.random.key(seed), number)
        (state, free), cells, _, short = draw(key, builder, slots)
        values = builder.site_values(Stream.of(key), free, state, prior=True)
        return (state, cells, values), short

    return lax.map(one, numbers)


def _draw_tables(
    seed: Array, chunk: Array, builder: TargetBuilder, at: Position, draw: Callable, given: bool
) -> Array:
    keys = jax.random.split(
        jax.random.fold_in(jax.random.key(seed), chunk), len(at.state.categories)
    )
    return lax.map(lambda row: draw(row[0], builder, row[1], given), (keys, at))
