"""The cells that the rest of the table predicts worst."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ppl_crosscat.data.columns import Column
from ppl_crosscat.errors import whole_number
from ppl_crosscat.language.known import UNKNOWN, Known
from ppl_crosscat.runner.memory import require_memory
from ppl_crosscat.tables.exact.forecasting import exact_cell_scores
from ppl_crosscat.tables.posterior.forecasting import Forecast
from ppl_crosscat.tables.questions.cells import cell_index, shown
from ppl_crosscat.tables.questions.predictive import Average, Predictive, in_parts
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
    frame = frame.join(reasons(predictive, features, slots, values, own=True))
    return frame.set_axis(cell_index(table, rows, features))


def _over_draws(predictive: Predictive) -> tuple[np.ndarray, np.ndarray]:
    table, n_slots = predictive.table, predictive.n_slots
    needed = 8 * table.values.size * (4 * predictive.n_batches + 6)
    require_memory(needed, f"Scoring {table.values.size:,} cells", "Fit a part of the table.")
    average = Average(predictive.n_batches, table.values.size)
    for batch, forecast in predictive.forecasts(6 * table.values.size * n_slots):
        parts = in_parts(len(table.objects), n_slots * len(table.features))
        scores = np.concatenate([_given_the_rest(forecast, objects) for objects in parts])
        # p(cell | the others) is the harmonic mean of these over the posterior.
        average.add(batch, log_weight=-scores.ravel())
    nats, error = average.log_mean_weight()
    return nats.reshape(table.shape), error.reshape(table.shape)


def _given_the_rest(forecast: Forecast, objects: slice) -> np.ndarray:
    """Each cell's log density, with its object's category summed out where the prior allows.

    Held in place, an outlier would have a category to itself and look ordinary there.
    """
    model, own = forecast.model, forecast.left_out(objects)
    if model.weighed or model.parts.systems.exchangeable() is None:
        return own
    rows, features = model.table.values[objects], np.arange(len(forecast.systems))
    places, each = forecast.shared.places(rows), np.arange(len(rows))
    listed = forecast.log_chances[places, :, features].swapaxes(1, 2) * (places >= 0)[:, None]
    scores, found = forecast.log_density(rows) + listed, np.empty_like(own)
    for system, (sort, sizes) in enumerate(zip(forecast.sorts, forecast.sizes, strict=True)):
        new, members = int(np.count_nonzero(sizes)), forecast.systems == system
        labels, mine = sort[objects], scores[:, : new + 1, members]
        mine[each, labels] = own[:, members]
        at_home = np.eye(new + 1, dtype=int)[labels]
        seats = forecast.seats(sizes[: new + 1] - at_home, new)
        prior = forecast.parts.categories
        if isinstance(prior, Known) and (prior.anchor is None or members[prior.anchor]):
            seats = np.where(np.array(prior.codes)[objects, None] == UNKNOWN, seats, at_home)
        with np.errstate(divide="ignore"):
            whole = (np.log(seats) + mine.sum(2))[..., None]
        found[:, members] = logsumexp(whole, 1) - logsumexp(whole - mine, 1)
    return found
