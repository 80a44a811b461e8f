"""One analysis for every combination of tables, models and arguments."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_crosscat.errors import InputError
from ppl_crosscat.models.lookup import find_model
from ppl_crosscat.runner.executors import Executor, run_all
from ppl_crosscat.workflow.candidates import Models, distinct_runs, named
from ppl_crosscat.workflow.hypotheses import read_data

_MAX_RUNS = 10_000


def run_grid(
    analysis: Callable[..., Any],
    tables: Sequence[Any] | Mapping[str, Any],
    models: Models,
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    executor: Executor | None = None,
    **options: Any,
) -> pd.Series:
    """The results of `analysis(table, model, arguments, **options)`, labelled by what was run.

    Args:
        analysis: `fit`, `evidence`, or a function of your own that is called like them.
        tables, models: Lists, or dicts from names. Files are read here, and not by the workers.
        grid: The values of each argument. A model runs once for all that it does not take.
        executor: As in `fit`; each run is one job. By default they run here, in turn.
    """
    if not callable(analysis) or not isinstance(grid, Mapping | None):
        raise InputError(
            "run_grid takes a function, such as cc.fit, and a dict of lists as its grid."
        )
    if shared := {"arguments", "checkpoint"} & set(options):
        raise InputError(f"The runs of a grid cannot share {shared.pop()}. Arguments go in grid.")
    programs = {name: find_model(model) for name, model in named(models).items()}
    if isinstance(tables, str) or not isinstance(tables, Sequence | Mapping) or not tables:
        raise InputError("Give the tables as a list, or as a dict from names to tables.")
    if not isinstance(tables, Mapping):
        listed = list(map(read_data, tables))
        if len(tables := {table.name: table for table in listed}) < len(listed):
            raise InputError("Two tables have the same name. Give a dict from names to tables.")
    data, grid = {name: read_data(table) for name, table in tables.items()}, dict(grid or {})
    for name, values in grid.items():
        if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
            raise InputError(f"The values of {name} must be a list, not {values!r}.")
    if (
        len(data) * len(programs) * np.prod([len(v) for v in grid.values()], dtype=float)
        > _MAX_RUNS
    ):
        raise InputError(f"A grid can have at most {_MAX_RUNS:,} runs.")

    runs, points = distinct_runs(programs, grid, {})
    jobs = {
        (t, key): partial(analysis, data[t], *runs[key], **options) for t in data for key in runs
    }
    results = dict(zip(jobs, run_all(jobs.values(), executor), strict=True))
    labels, found = [], []
    for table, (point, keys) in itertools.product(data, points):
        shown = [x if np.isscalar(x) else str(x) for x in point.values()]
        labels += [(table, model, *shown) for model in keys]
        found += [results[table, key] for key in keys.values()]
    return pd.Series(found, pd.MultiIndex.from_tuples(labels, names=["table", "model", *grid]))
