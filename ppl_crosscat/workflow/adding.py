"""Adding objects to a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_crosscat.data.newcomers import Rows
from ppl_crosscat.errors import InputError
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.forecasting import choose
from ppl_crosscat.tables.questions.predictive import Newcomers, Predictive
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.workflow.fitting import fit_by_sampling
from ppl_crosscat.workflow.samplers import table_sampler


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
    options, predictive = RunOptions(progress), Predictive(fit, None, warn=False)
    new, old = Newcomers(predictive, rows), fit.table
    if fit.settings.max_systems is not None:
        raise InputError("Chains cannot keep to max_systems. Fit the joined table instead.")
    names = new.table.objects
    if names == tuple(f"new{i + 1}" for i in range(len(names))):
        names = tuple(f"object{len(old.objects) + i + 1}" for i in range(len(names)))
    table = replace(
        old, values=np.vstack([old.values, new.table.values]), objects=old.objects + names
    )
    if (source := predictive.model.source) is None:
        source = fit.with_code().read_model.source
    assert source is not None
    model = read_program(source[0], table, source[1])

    def seated(draw: Draws) -> Draws:
        forecast = predictive.forecaster(draw)
        chances = new.place(forecast)[1]
        slots = choose(chances, predictive.rng.random(chances.shape[:2])).T
        return replace(draw, categories=np.hstack([forecast.sorts, slots]))

    moves = (fit.code or fit.with_code().code).moves
    usual = fit.exact is not None or moves == table_sampler(predictive.model).moves
    sampler = table_sampler(model, None if usual else moves)
    settings = replace(fit.settings, method="mcmc", stopped="requested")
    starts = [seated(fit.run.draws[chain, -1]) for chain in range(settings.chains)]
    effort: dict[str, Any] = {"warmup": warmup, "draws": draws, "max_sweeps": max_sweeps}
    return fit_by_sampling(sampler, settings, options, starts=starts, **effort)
