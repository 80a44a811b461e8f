"""How well each draw predicts each cell from the other cells."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import look_up
from ppl_crosscat.data.table import Table
from ppl_crosscat.inference.blueprint import Blueprint, blueprint_of
from ppl_crosscat.inference.compiling import Compiler
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.learning import Position
from ppl_crosscat.inference.positions import chunks_of
from ppl_crosscat.inference.sharing.posterior import SharingState, sharing_target
from ppl_crosscat.language.model import Model


def cell_log_probabilities(
    model: Model, draws: Draws, table: Table, cells: np.ndarray
) -> np.ndarray:
    """log p(cell | solution, learned values, the model's other cells), as (..., cells).

    `cells` masks the cells of `table` to score. They may be missing from the model's own table.
    """
    call, flat = Compiler(), draws.flat()
    whole = blueprint_of(model if table is model.table else replace(model, table=table))
    shown = whole.with_values(model.table.values)
    scores = [np.asarray(call(_score, shown, whole, at))[:, cells] for at in chunks_of(model, flat)]
    return np.concatenate(scores)[: len(flat.log_joint)].reshape(*draws.log_joint.shape, -1)


def _score(shown: Blueprint, whole: Blueprint, positions: Position) -> Array:
    if isinstance(positions.state, SharingState):
        chance = lax.map(sharing_target(shown).chance_of_one, positions.state)
        return jnp.log(jnp.where(whole.values == 1, chance, 1 - chance))
    fixed = (shown.target(), whole.target()) if positions.free is None else None

    def one(position: Position) -> Array:
        state, free = position
        target, scored = fixed or (shown.target(free), whole.target(free))
        own = look_up(state.categories, state.systems).T[:, None, :]
        others = jnp.take_along_axis(target.own_totals(state), own, 0) - target.statistics
        score = target.cells.log_predictive(others.swapaxes(0, 1), scored.statistics.swapaxes(0, 1))
        return score if scored.constants is None else score + scored.constants

    return lax.map(one, positions)
