"""How well each draw predicts each data point from the others."""

import numpy as np
from jax import Array, lax

from ppl_crosscat.data.table import Table
from ppl_crosscat.devices import computing
from ppl_crosscat.language.families.base import levels_of
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.category_values import left_out
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.posterior import Posterior


def cell_log_probabilities(
    posterior: Posterior, draws: Draws, table: Table, cells: np.ndarray
) -> np.ndarray:
    """log p(cell | solution, learned values, the model's other cells), as (..., cells).

    `cells` masks the cells of `table` to score. They may be missing from the model's own table.

    For a number or a count, the object's own category is summed out. An outlier has a category to
    itself in every draw and would look ordinary there, with nothing to show that it is not.
    """
    model, call, flat = posterior.model, Compiler(), draws.flat()
    whole = (posterior if table is model.table else posterior.changed(table=table)).builder()
    shown, unbounded = whole.with_values(model.table.values), unbounded_features(model)
    summed = unbounded if unbounded.any() else None
    scores = [
        np.asarray(call(posterior.score_cells, shown, whole, summed, at))[:, cells]
        for at in posterior.in_chunks(flat)
    ]
    return _by_draw(scores, draws)


def unbounded_features(model: Model) -> np.ndarray:
    """True for each feature whose values cannot be listed."""
    unbounded = np.zeros(model.table.shape[1], bool)
    with computing():
        for block, family in zip(model.blocks, model.parts.families, strict=True):
            unbounded[list(block.columns)] = not len(levels_of(family, len(block.columns)))
    return unbounded


def site_log_probabilities(posterior: Posterior, draws: Draws) -> dict[str, np.ndarray]:
    """For each site with data, log p(data point | solution, learned values), as (..., points)."""
    if (model := posterior.model).own is None or not model.own.data:
        return {}
    call = Compiler()
    how = {"own": model.own, "refinement": model.refinement}
    chunks = [call(_score_sites, at, **how) for at in posterior.in_chunks(draws.flat())]
    return {site: _by_draw([chunk[site] for chunk in chunks], draws) for site in model.own.data}


def _by_draw(chunks: list, draws: Draws) -> np.ndarray:
    scores = np.concatenate(chunks)[: draws.log_joint.size]
    return scores.reshape(*draws.log_joint.shape, *scores.shape[1:])


def _score_sites(positions: Position, own: OwnSites, refinement: int) -> dict[str, Array]:
    def one(at: Position) -> dict[str, Array]:
        state, free = at
        scores = own.execute(free, (state.systems, state.categories)).pointwise
        return (
            scores if own.by_category is None else scores | left_out(own, free, state, refinement)
        )

    return lax.map(one, positions)
