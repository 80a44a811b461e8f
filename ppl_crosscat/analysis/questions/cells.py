"""The cells that a table lacks, and those of new objects."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from ppl_crosscat.analysis.effort import require_memory
from ppl_crosscat.analysis.questions.reasons import reasons
from ppl_crosscat.analysis.questions.survey import Average, Newcomers, Survey, choose, in_parts
from ppl_crosscat.analysis.table_fit import TableFit
from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.newcomers import Rows
from ppl_crosscat.data.table import Table, positions
from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.forecasting import SAMPLES, Forecast

MAX_CELLS = 1_000_000
_QUANTILES = np.array([0.5, 0.05, 0.95])
_SAMPLES = 4000  # of a number

# From a solution, each row's log weight, and the cells' slots: as one each, or as chances.
Placing = Callable[[Forecast], tuple[np.ndarray, np.ndarray]]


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
    `high`. `system`, `category` and `reason` describe the cell's place in the best solution.
    """
    survey = Survey(fit, draws, seed)
    rows, columns = _gaps(fit.table, objects, features)

    def place(forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(rows)), forecast.sorts[forecast.systems[columns], rows]

    return _answers(survey, fit.table, rows, columns, place, 0)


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
    survey = Survey(fit, draws, seed)
    new = Newcomers(survey, rows)
    objects, columns = _gaps(new.table, None, features)

    def place(forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        log_weights, chances = new.place(forecast)
        return log_weights[objects], chances[objects, forecast.systems[columns]]

    work = new.work + len(objects) * survey.forecaster.n_slots * SAMPLES
    return _answers(survey, new.table, objects, columns, place, work)


def fill(table: Table, answers: pd.DataFrame) -> pd.DataFrame:
    """The table with its labels, and with the `value` of each of `impute`'s answers in place."""
    frame = table.to_frame(labels=True).rename_axis("name")
    for feature, own in answers["value"].groupby("feature", sort=False):
        frame.loc[own.index.get_level_values("object"), feature] = own.tolist()
    return frame


def _gaps(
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
    survey: Survey,
    table: Table,
    rows: np.ndarray,
    features: np.ndarray,
    place: Placing,
    work: float,
) -> pd.DataFrame:
    shared = survey.forecaster
    cell, level = np.nonzero(~np.isnan(shared.levels.T[features]))
    measured = np.flatnonzero(~shared.listed[features])
    work += 20 * (len(cell) + SAMPLES * len(measured))
    rounds = -(-_SAMPLES // (SAMPLES * survey.size(work))) if len(measured) else 0
    stored = 24 * len(measured) * rounds * SAMPLES * survey.size(work)
    require_memory(
        stored
        + 8
        * len(cell)
        * (2 * survey.n_batches + 3 * shared.n_slots * (table is not survey.table) + 20),
        f"An answer for {len(rows):,} cells",
        "Ask about fewer objects or features at a time.",
    )
    average, samples, log_weights = Average(survey.n_batches, len(cell)), [], []
    for batch, forecast in survey.forecasts(work) if len(rows) else ():
        weights, slots = place(forecast)
        if slots.ndim == 1:
            chances = forecast.chances[level, slots[cell], features[cell]]
        else:
            chances = (forecast.chances[level, :, features[cell]] * slots[cell]).sum(1)
        average.add(batch, chances, weights[cell])
        for _ in range(rounds):
            own = slots[measured]
            if own.ndim > 1:
                own = choose(own, survey.rng.random((SAMPLES, len(measured))))
            drawn = forecast.samples(survey.rng)
            samples.append(drawn[np.arange(SAMPLES)[:, None], own, features[measured]])
            log_weights.append(weights[measured])

    figures = {name: np.full(len(rows), np.nan) for name in ("value", "low", "high")}
    if len(measured):
        found = _quantiles(np.concatenate(samples), np.array(log_weights))
        for figure, quantile in zip(figures.values(), found, strict=True):
            figure[measured] = quantile
    values, columns = figures.pop("value"), [table.columns[table.features[j]] for j in features]
    probability, error = np.full((2, len(rows)), np.nan)
    spread: list[dict] = [{} for _ in rows]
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
    slots = place(survey.best)[1]
    frame = pd.DataFrame({"value": pd.Series(list(map(shown, columns, values)), dtype=object)})
    frame = frame.assign(probability=probability, error=error, **figures)
    frame = frame.join(
        reasons(survey, features, slots if slots.ndim == 1 else slots.argmax(1), values)
    )
    return frame.assign(chances=spread).set_axis(cell_index(table, rows, features))


def shown(column: Column, value: float) -> str | float:
    if column.labels and value in column.levels:
        return column.labels[int(value)]
    return int(value) if column.kind != "number" and value % 1 == 0 else float(value)


def cell_index(table: Table, rows: np.ndarray, features: np.ndarray) -> pd.MultiIndex:
    names = [table.objects[i] for i in rows], [table.features[j] for j in features]
    return pd.MultiIndex.from_arrays(names, names=["object", "feature"])


def _quantiles(samples: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Of (samples, cells), where each row of `log_weights` holds for SAMPLES in turn."""
    found = np.empty((len(_QUANTILES), samples.shape[1]))
    for some in in_parts(samples.shape[1], len(samples)):
        weights = np.exp(log_weights[:, some] - log_weights[:, some].max(0)).repeat(SAMPLES, 0)
        found[:, some] = np.quantile(
            samples[:, some], _QUANTILES, 0, method="inverted_cdf", weights=weights
        )
    return found
