"""What a general program expects of the cells: new tables, missing cells and likelihoods."""

from collections.abc import Iterator
from typing import Any, Literal

import jax
import numpy as np
from jax import Array, lax

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.general.conjugacy import given_the_others
from ppl_crosscat.general.draws import as_draws, states_of, with_parameters
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.sampling.sampler import GeneralSampler
from ppl_crosscat.general.tracing import Data, Values, drawing
from ppl_crosscat.runner.memory import check_pointwise
from ppl_crosscat.tables.posterior.draws import Draws

Drawn = Literal["all", "gaps"]  # of the data

_AT_ONCE = 500_000  # cells


def as_table(model: GeneralModel, data: Data, gaps: float = np.nan) -> np.ndarray:
    """(..., objects, features), from arrays with the shapes of the sites that hold cells."""
    name = next(iter(model.cells))
    leading = data[name].shape[: data[name].ndim - model.cells[name].ndim]
    cells = np.zeros((*leading, model.table.values.size)) + gaps
    for name, places in model.cells.items():
        cells[..., places] = data[name]
    return cells.reshape(*leading, *model.table.shape)


def require_cells(model: GeneralModel, wanted: np.ndarray) -> None:
    """`wanted` masks the cells that must be drawn."""
    table = model.table
    lacking = np.isnan(as_table(model, {name: 0 * x for name, x in model.cells.items()})) & wanted
    for row, column in np.argwhere(lacking)[:1]:
        raise ProgramError(
            f"No site of the program holds the cell of {table.objects[row]!r} for "
            f"{table.features[column]!r}. Observe whole features, as with obs=table.values: "
            "the engine leaves out the missing cells."
        )


def new_tables(
    sampler: GeneralSampler, draws: Draws, seed: int, drawn: Drawn = "all"
) -> Iterator[np.ndarray]:
    """A table for each of a row of draws, some at a time."""
    for data in _each(sampler, draws, seed, drawn):
        yield as_table(sampler.model, data)


def whole_tables(sampler: GeneralSampler, draws: Draws, seed: int) -> np.ndarray:
    require_cells(sampler.model, np.ones(sampler.model.table.shape, bool))
    return np.concatenate(list(new_tables(sampler, draws, seed)))


def tables_from_prior(sampler: GeneralSampler, count: int, seed: int) -> tuple[Draws, np.ndarray]:
    """Of a program with no factors: each table's solution and values, and the tables."""
    model, numbers = sampler.model, np.column_stack([np.zeros(count, int), np.arange(count)])
    require_cells(model, np.ones(model.table.shape, bool))
    each = [sampler.prior_draw(seed, *row, data=None) for row in numbers]
    states, data = jax.tree.map(lambda *x: np.stack(x), *each)
    # The integrated values that are shown must go with each table.
    found = [
        sampler.describe(
            {x: own[i : i + 1] for x, own in states.items()}, numbers[i : i + 1], seed, drawn
        )
        for i, (_, drawn) in enumerate(each)
    ]
    described = jax.tree.map(lambda *x: np.concatenate(x), *found)
    return as_draws(model, states, described), as_table(model, data)


def log_likelihoods(
    sampler: GeneralSampler, draws: Draws, table: Table | None = None, sites: Data | None = None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Of the known cells and of the other data, given each draw and the other data points.

    `table` and `sites` may have data that the sampler was not shown.
    """
    model, table = sampler.model, sampler.model.table if table is None else table
    for name in model.cells:
        if model.sites[name].points != model.sites[name].shape:
            raise ProgramError(
                f"Site {name!r} observes several cells as one event, so a cell has no likelihood."
            )
    require_cells(model, table.observed)
    check_pointwise(draws.log_joint.size, model.n_terms(list(model.data)))
    cells = {name: table.values.ravel()[places] for name, places in model.cells.items()}
    parts = _each(sampler, draws.flat(), 0, scored={**sampler.data, **(sites or {}), **cells})
    scores = jax.tree.map(
        lambda *x: np.concatenate(x).reshape(*draws.log_joint.shape, *x[0].shape[1:]), *parts
    )
    return as_table(model, scores)[..., table.observed], {x: scores[x] for x in model.observed}


def _each(
    sampler: GeneralSampler,
    draws: Draws,
    seed: int,
    drawn: Drawn = "all",
    scored: Data | None = None,
) -> Iterator[Data]:
    states, count = states_of(draws), len(draws.log_joint)
    size = min(200, max(1, _AT_ONCE // sampler.model.table.values.size))
    for first in range(0, count, size):
        numbers = np.arange(first, first + size)
        some = {name: x[np.minimum(numbers, count - 1)] for name, x in states.items()}
        given = np.uint32(seed), numbers, some, sampler.data, scored
        found = sampler.call(_predict, *given, model=sampler.model, drawn=drawn)
        yield {name: np.asarray(x)[: count - first] for name, x in found.items()}


def _predict(
    seed: Array,
    numbers: Array,
    states: Values,
    data: Data,
    scored: Data | None,
    model: GeneralModel,
    drawn: Drawn,
) -> Data:
    def one(row: tuple[Array, Values]) -> Any:
        if scored is not None:
            return _scores(model, row[1], data, scored)
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), row[0]))
        new = drawing(keys[1], data if drawn == "gaps" else None)
        sites = with_parameters(keys[0], model, row[1], data, new).sites
        return {name: sites[name].value for name in data}

    return lax.map(one, (numbers, states))


def _scores(model: GeneralModel, values: Values, data: Data, scored: Data) -> Data:
    counted, terms = model.terms(values, data), model.terms(values, scored)
    counts = model.conjugates.counts(counted)
    each = {x: given_the_others(terms[x], counted[x], model.forms.get(x), counts) for x in data}
    return {name: x.reshape(model.sites[name].points) for name, x in each.items()}
