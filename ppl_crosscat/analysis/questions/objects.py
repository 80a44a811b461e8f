"""New objects: how probable they are, drawing them, and adding them to a fit."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_crosscat.analysis.fitting import plan_sampling
from ppl_crosscat.analysis.paths import choose_moves
from ppl_crosscat.analysis.questions.survey import Average, Newcomers, Survey
from ppl_crosscat.analysis.sampling import Venue, sample
from ppl_crosscat.analysis.table_fit import TableFit
from ppl_crosscat.data.newcomers import Rows
from ppl_crosscat.data.table import MAX_CELLS
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.forecasting import SAMPLES, Forecast, choose
from ppl_crosscat.language.reading import read_program

_MAX_SAMPLED = 100_000


def log_probability(fit: TableFit, rows: Rows, *, draws: int | None = None) -> pd.DataFrame:
    """Each new object's `log_probability` given the table, and its Monte Carlo `error`.

    Missing cells are summed out. With numbers it is a log density, in the columns' own units.
    """
    survey = Survey(fit, draws)
    new = Newcomers(survey, rows)
    average = Average(survey.n_batches, len(new.table.objects))
    for batch, forecast in survey.forecasts(new.work):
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
    survey = Survey(fit, draws, seed)
    n = whole_number("n", n, 1, min(_MAX_SAMPLED, MAX_CELLS // len(fit.table.features)))
    new = Newcomers(survey, {} if given is None else given)
    if len(new.table.objects) > 1:
        raise InputError(f"given must describe one object, and not {len(new.table.objects):,}.")
    if survey.exact:
        cells = _draw(survey.rng, survey.exact, new, n)
    else:
        solutions = [draw for _, draw in survey.draws()]
        log_weights = np.zeros(len(solutions))
        if new.table.observed.any():
            log_weights = np.array([new.place(survey.forecaster(x))[0][0] for x in solutions])
        chosen = survey.rng.choice(len(solutions), n, p=softmax(log_weights))
        cells = np.empty((n, len(fit.table.features)))
        for index, count in zip(*np.unique(chosen, return_counts=True), strict=True):
            forecast = survey.forecaster(solutions[index])
            cells[chosen == index] = _draw(survey.rng, forecast, new, count)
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


def add_objects(
    fit: TableFit,
    rows: Rows,
    *,
    warmup: int | None = None,
    draws: int | None = None,
    max_sweeps: int | None = None,
    progress: bool | None = None,
) -> TableFit:
    """A fit to the table with more objects, whose chains go on from where these stopped.

    The old draws are not kept, as they are from another posterior. The settings are as in `fit`.
    """
    began, survey = time.perf_counter(), Survey(fit, None, warn=False)
    new, old = Newcomers(survey, rows), fit.table
    if fit.settings.max_systems is not None:
        raise InputError("Chains cannot keep to max_systems. Fit the joined table instead.")
    names = new.table.objects
    if names == tuple(f"new{i + 1}" for i in range(len(names))):
        names = tuple(f"object{len(old.objects) + i + 1}" for i in range(len(names)))
    table = replace(
        old, values=np.vstack([old.values, new.table.values]), objects=old.objects + names
    )
    if (source := survey.model.source) is None:
        source = fit.with_code().read_model.source
    assert source is not None
    model = read_program(source[0], table, source[1])

    def seated(draw: Draws) -> Draws:
        forecast = survey.forecaster(draw)
        chances = new.place(forecast)[1]
        slots = choose(chances, survey.rng.random(chances.shape[:2])).T
        return replace(draw, categories=np.hstack([forecast.sorts, slots]))

    moves = (fit.code or fit.with_code().code)[1]  # type: ignore[index]
    usual = fit.exact is not None or moves == choose_moves(None, survey.model)
    settings = replace(fit.settings, method="mcmc", stopped="requested")
    settings, chosen = plan_sampling(
        model, settings, None if usual else moves, draws, (warmup, None, max_sweeps)
    )
    starts = [seated(fit.run.draws[chain, -1]) for chain in range(settings.chains)]
    return sample(model, chosen, settings, Venue(began, progress), starts)
