"""How well each draw predicts each cell from the other cells."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import look_up
from ppl_crosscat.data.table import Table
from ppl_crosscat.inference.compiling import Compiler
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.state import State, in_slots, slots_for
from ppl_crosscat.inference.target import Target, build_target, target_arguments
from ppl_crosscat.language.reading import Model

_CHUNK = 2_000_000


def cell_log_probabilities(
    model: Model, draws: Draws, table: Table, cells: np.ndarray
) -> np.ndarray:
    """log p(cell | solution, the model's other cells), as (..., cells).

    `cells` masks the cells of `table` to score. They may be missing from the model's own table.
    """
    call, flat = Compiler(), draws.flat()
    *parts, values = target_arguments(model)
    target, scored = (call(build_target, *parts, v) for v in (values, table.values))
    slots = slots_for(flat, model)
    n_draws, size = len(flat.log_joint), int(np.clip(_CHUNK // cells.size, 1, 250))
    scores = []
    for start in range(0, n_draws, size):
        # The last chunk is filled up, so that one shape is compiled.
        chunk = flat[np.arange(start, start + size) % n_draws]
        states = in_slots(chunk.systems, chunk.categories, slots)
        scores.append(np.asarray(call(_score, target, scored.statistics, states))[:, cells])
    return np.concatenate(scores)[:n_draws].reshape(*draws.log_joint.shape, -1)


def _score(target: Target, statistics: Array, states: State) -> Array:
    def one(state: State) -> Array:
        own = look_up(state.categories, state.systems).T[:, None, :]
        others = jnp.take_along_axis(target.own_totals(state), own, 0) - target.statistics
        return target.cells.log_predictive(others.swapaxes(0, 1), statistics.swapaxes(0, 1))

    return lax.map(one, states)
