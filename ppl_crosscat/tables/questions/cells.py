"""The cells that a table lacks, and those of new objects."""

from collections.abc import Callable, Sequence
from functools import singledispatch

import numpy as np
import pandas as pd

from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.newcomers import Rows
from ppl_crosscat.data.table import Table, positions
from ppl_crosscat.errors import InputError
from ppl_crosscat.language.conditioning import discrete_features
from ppl_crosscat.runner.memory import require_memory
from ppl_crosscat.tables.posterior.forecasting import Forecast
from ppl_crosscat.tables.questions.average import Average
from ppl_crosscat.tables.questions.numbers import estimate, lay_nodes
from ppl_crosscat.tables.questions.predictive import Newcomers, Predictive
from ppl_crosscat.tables.questions.reasons import reasons
from ppl_crosscat.tables.questions.stacking import batch_factors
from ppl_crosscat.tables.result import TableFit

MAX_CELLS = 1_000_000
_NODES = 300  # for a number

# From a solution, each row's log weight, and the cells' slots: as one each, or as chances.
Placing = Callable[[Forecast], tuple[np.ndarray, np.ndarray]]


@singledispatch
def impute(
    fit: TableFit,
    objects: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The table's missing cells, one a row, indexed by object and feature.

    `value` is the likeliest, with its `probability`, that one's Monte Carlo `error`, and the
    `chances` of all values. For a number it is the median, with a 90% interval from `low` to
    `high`, and `chances` has its humps if there are several. `system`, `category` and `reason`
    describe the cell's place in the best solution. No answer depends on `seed`.
    """
    predictive = Predictive(fit, draws, seed)
    rows, columns = gaps_of(fit.table, objects, features)

    def place(forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(rows)), forecast.homes(rows, columns)

    return _answers(predictive, fit.table, rows, columns, place, 0)


def predict(
    fit: TableFit,
    rows: Rows,
    features: Sequence[str] | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The features that new objects were not given, from those that they were; as in `impute`.

    `rows` is a dict from features to values, or a table. Each object is taken by itself.
    """
    predictive = Predictive(fit, draws, seed)
    new = Newcomers(predictive, rows)
    objects, columns = gaps_of(new.table, None, features)

    def place(forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        log_weights, chances = new.place(forecast)
        return log_weights[objects], chances[objects, forecast.systems[columns]]

    work = new.work + len(objects) * predictive.n_slots * 8
    return _answers(predictive, new.table, objects, columns, place, work)


def fill(table: Table, answers: pd.DataFrame) -> pd.DataFrame:
    """The table with its labels, and with the `value` of each of `impute`'s answers in place."""
    frame = table.to_frame(labels=True).rename_axis("name")
    for feature, own in answers["value"].groupby("feature", sort=False):
        frame.loc[own.index.get_level_values("object"), feature] = own.tolist()
    return frame


def gaps_of(
    table: Table, objects: Sequence[str] | None, features: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    among = (
        positions(objects, table.objects, "object"),
        positions(features, table.features, "feature"),
    )
    gaps = ~table.observed[np.ix_(*among)]
    if (n_cells := np.count_nonzero(gaps)) > MAX_CELLS:
        raise InputError(
            f"That is {n_cells:,} cells, and the limit is {MAX_CELLS:,} at a time. "
            "Name some objects or features."
        )
    rows, columns = np.nonzero(gaps)
    return among[0][rows], among[1][columns]


def _answers(
    predictive: Predictive,
    table: Table,
    rows: np.ndarray,
    features: np.ndarray,
    place: Placing,
    work: float,
) -> pd.DataFrame:
    shared = predictive.forecaster
    cell, level = np.nonzero(~np.isnan(shared.levels.T[features]))
    measured = np.flatnonzero(~shared.listed[features])
    n_nodes = _NODES if len(measured) else 0
    work += 20 * len(cell) + 3 * n_nodes * len(measured)
    spread_out = predictive.exact is not None or table is not predictive.table
    require_memory(
        8 * len(cell) * (4 * predictive.n_batches + 3 * predictive.n_slots * spread_out + 20)
        + 8 * len(measured) * (4 * n_nodes + 3 * predictive.n_slots * spread_out),
        f"An answer for {len(rows):,} cells",
        "Ask about fewer objects or features at a time.",
    )
    factors = batch_factors(predictive)
    average, density = predictive.average(len(cell), factors), Average(1, len(measured), (n_nodes,))
    if n_nodes:
        nodes = lay_nodes(predictive.best, n_nodes, 0.5, np.random.default_rng(0))
    for batch, forecast in predictive.forecasts(work) if len(rows) else ():
        weights, slots = place(forecast)
        if slots.ndim == 1:
            chances = forecast.chances[level, slots[cell], features[cell]]
        else:
            chances = (forecast.chances[level, :, features[cell]] * slots[cell]).sum(1)
        average.add(batch, chances, weights[cell])
        if n_nodes:
            at_nodes = _density(forecast, nodes, features[measured], slots[measured])
            density.add(0, at_nodes, weights[measured] + np.log(factors[batch]))
    figures = {name: np.full(len(rows), np.nan) for name in ("value", "low", "high")}
    spread: list[dict] = [{} for _ in rows]
    discrete = discrete_features(predictive.table, predictive.model.blocks)
    for i, own in zip(measured, density.mean()[0].T if n_nodes else (), strict=True):
        found = estimate(nodes[:, features[i]], own, discrete[table.features[features[i]]])
        figures["value"][i], figures["low"][i], figures["high"][i], spread[i] = found
    values, columns = figures.pop("value"), [table.columns[table.features[j]] for j in features]
    probability, error = np.full((2, len(rows)), np.nan)
    if len(cell):
        mean, errors = average.mean()
        outcomes = shared.levels[level, features[cell]]
        likeliest = pd.Series(mean).groupby(cell).idxmax().to_numpy()
        at = cell[likeliest]
        values[at], probability[at], error[at] = (
            outcomes[likeliest],
            mean[likeliest],
            errors[likeliest],
        )
        for i, outcome, chance in zip(cell, outcomes, mean.tolist(), strict=True):
            spread[i][shown(columns[i], outcome)] = chance
    slots = place(predictive.best)[1]
    frame = pd.DataFrame({"value": pd.Series(list(map(shown, columns, values)), dtype=object)})
    frame = frame.assign(probability=probability, error=error, **figures)
    slots = slots if slots.ndim == 1 else slots.argmax(1)
    frame = frame.join(reasons(predictive.fit, shared.listed, features, slots, values))
    for i in measured:
        if spread[i]:
            frame.loc[i, "reason"] = f"{_humps(columns[i], spread[i])}; {frame.loc[i, 'reason']}"
    return frame.assign(chances=spread).set_axis(cell_index(table, rows, features))


def shown(column: Column, value: float) -> str | float:
    if column.labels and value in column.levels:
        return column.labels[int(value)]
    return int(value) if column.kind != "number" and value % 1 == 0 else float(value)


def cell_index(table: Table, rows: np.ndarray, features: np.ndarray) -> pd.MultiIndex:
    names = [table.objects[i] for i in rows], [table.features[j] for j in features]
    return pd.MultiIndex.from_arrays(names, names=["object", "feature"])


def _density(
    forecast: Forecast, nodes: np.ndarray, features: np.ndarray, slots: np.ndarray
) -> np.ndarray:
    """(nodes, cells), for cells in these slots or with these chances of them."""
    by_slot = np.exp(forecast.log_density(nodes))
    if slots.ndim == 1:
        return by_slot[:, slots, features]
    found = np.empty((len(nodes), len(features)))
    for feature in np.unique(features):
        found[:, features == feature] = by_slot[..., feature] @ slots[features == feature].T
    return found


def _humps(column: Column, humps: dict[float, float]) -> str:
    return " or ".join(f"about {column.name_of(x)} ({share:.0%})" for x, share in humps.items())
