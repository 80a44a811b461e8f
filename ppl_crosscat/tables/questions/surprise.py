"""The cells that the rest of the table predicts worst."""

import numpy as np
import pandas as pd

from ppl_crosscat.data.columns import Column
from ppl_crosscat.errors import whole_number
from ppl_crosscat.runner.memory import require_memory
from ppl_crosscat.tables.exact.forecasting import exact_cell_scores
from ppl_crosscat.tables.questions.cells import cell_index, shown
from ppl_crosscat.tables.questions.left_out import given_the_rest
from ppl_crosscat.tables.questions.predictive import Predictive, in_parts
from ppl_crosscat.tables.questions.reasons import reasons
from ppl_crosscat.tables.result import TableFit


def surprises(fit: TableFit, n: int = 20, *, draws: int | None = None) -> pd.DataFrame:
    """The `n` cells with the lowest probability given all the others, as `bits` and its `error`.

    A number's density is taken in standard deviations of its column, so units do not matter.
    `system`, `category` and `reason` are as in `impute`.
    """
    predictive, n = Predictive(fit, draws), whole_number("n", n, 1)
    table = fit.table
    if fit.exact is None:
        nats, error = _over_draws(predictive)
    else:
        nats, error = -exact_cell_scores(predictive.model, fit.exact, table), np.zeros(table.shape)
    for block in predictive.model.blocks:
        for j in block.columns if not block.discrete else ():
            nats[:, j] -= np.log(Column.of("number", table.values[:, j]).spread)
    seen = np.flatnonzero(table.observed)
    worst = seen[np.argsort(-nats.ravel()[seen], kind="stable")[:n]]
    rows, features = np.unravel_index(worst, table.shape)
    values, columns = table.values[rows, features], list(table.columns.values())
    labels = [shown(columns[j], value) for j, value in zip(features, values, strict=True)]
    frame = pd.DataFrame({"value": pd.Series(labels, dtype=object)})
    frame = frame.assign(bits=nats.flat[worst] / np.log(2), error=error.flat[worst] / np.log(2))
    slots = predictive.best.sorts[predictive.best.systems[features], rows]
    frame = frame.join(
        reasons(fit, predictive.forecaster.listed, features, slots, values, own=True)
    )
    return frame.set_axis(cell_index(table, rows, features))


def _over_draws(predictive: Predictive) -> tuple[np.ndarray, np.ndarray]:
    table, n_slots = predictive.table, predictive.n_slots
    needed = 8 * table.values.size * (4 * predictive.n_batches + 6)
    require_memory(needed, f"Scoring {table.values.size:,} cells", "Fit a part of the table.")
    average = predictive.average(table.values.size)
    for batch, forecast in predictive.forecasts(6 * table.values.size * n_slots):
        parts = in_parts(len(table.objects), n_slots * len(table.features))
        scores = np.concatenate([given_the_rest(forecast, objects) for objects in parts])
        # p(cell | the others) is the harmonic mean of these over the posterior.
        average.add(batch, log_weight=-scores.ravel())
    nats, error = average.log_mean_weight()
    return nats.reshape(table.shape), error.reshape(table.shape)
