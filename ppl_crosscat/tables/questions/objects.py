"""New objects: how probable they are, and drawing them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_crosscat.data.newcomers import Rows
from ppl_crosscat.data.table import MAX_CELLS
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.tables.posterior.forecasting import SAMPLES, Forecast, choose
from ppl_crosscat.tables.questions.predictive import Newcomers, Predictive
from ppl_crosscat.tables.questions.stacking import batch_factors
from ppl_crosscat.tables.result import TableFit

_MAX_SAMPLED = 100_000


def log_probability(fit: TableFit, rows: Rows, *, draws: int | None = None) -> pd.DataFrame:
    """Each new object's `log_probability` given the table, and its Monte Carlo `error`.

    Missing cells are summed out. With numbers it is a log density, in the columns' own units.
    """
    predictive = Predictive(fit, draws)
    new = Newcomers(predictive, rows)
    average = predictive.average(len(new.table.objects), batch_factors(predictive))
    for batch, forecast in predictive.forecasts(new.work):
        average.add(batch, log_weight=new.place(forecast)[0])
    found = dict(zip(("log_probability", "error"), average.log_mean_weight(), strict=True))
    return pd.DataFrame(found, pd.Index(new.table.objects, name="object"))


def sample_objects(
    fit: TableFit,
    n: int = 10,
    given: "Rows | None" = None,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """`n` independent new objects, each with the features that are `given`."""
    predictive = Predictive(fit, draws, seed)
    n = whole_number("n", n, 1, min(_MAX_SAMPLED, MAX_CELLS // len(fit.table.features)))
    new = Newcomers(predictive, {} if given is None else given)
    if len(new.table.objects) > 1:
        raise InputError(f"given must describe one object, and not {len(new.table.objects):,}.")
    if predictive.exact:
        cells = _draw(predictive.rng, predictive.exact, new, n)
    else:
        batches, solutions = zip(*predictive.draws(), strict=True)
        log_weights = np.log(batch_factors(predictive)[list(batches)])
        if new.table.observed.any():
            log_weights += np.array([new.place(predictive.forecaster(x))[0][0] for x in solutions])
        chosen = predictive.rng.choice(len(solutions), n, p=softmax(log_weights))
        cells = np.empty((n, len(fit.table.features)))
        for index, count in zip(*np.unique(chosen, return_counts=True), strict=True):
            forecast = predictive.forecaster(solutions[index])
            cells[chosen == index] = _draw(predictive.rng, forecast, new, count)
    cells = np.where(new.table.observed, new.table.values, cells)
    names = tuple(f"simulated{i + 1}" for i in range(n))
    return replace(new.table, values=cells, objects=names).to_frame(labels=True).rename_axis("name")


def _draw(rng: np.random.Generator, forecast: Forecast, new: Newcomers, n: int) -> np.ndarray:
    shared, features = forecast.shared, np.arange(len(forecast.systems))
    slots = forecast.draw_slots(rng, new.fits(forecast)[0], n)[:, forecast.systems]
    cells, listed = np.empty(slots.shape), features[shared.listed]
    for start in range(0, n, SAMPLES):
        own = slots[start : start + SAMPLES]
        rows = np.arange(len(own))[:, None]
        cells[start : start + SAMPLES] = forecast.samples(rng)[rows, own, features]
    chances = np.moveaxis(forecast.chances[:, slots[:, listed], listed], 0, -1)
    cells[:, listed] = shared.levels[choose(chances, rng.random((n, len(listed)))), listed]
    return cells
