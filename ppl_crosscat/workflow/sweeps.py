"""How a comparison depends on the models' arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppl_crosscat.data.read import TableLike
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError
from ppl_crosscat.language.arguments import parameters_of
from ppl_crosscat.models.lookup import find_program
from ppl_crosscat.runner.evidence import Evidence
from ppl_crosscat.runner.executors import Executor, run_all
from ppl_crosscat.workflow.candidates import (
    Models,
    distinct_runs,
    named,
    read_candidate,
    share_given,
)
from ppl_crosscat.workflow.comparison import (
    comparable_data,
    evidence_job,
    who_is_flattered,
    with_evidence_options,
)

DEFAULT_GRID = {"alpha": (0.1, 0.5, 2.0), "delta": (0.1, 0.25, 1.0)}
_MAX_POINTS = 400
_COLUMNS = (
    "model",
    "log_evidence",
    "error",
    "reliable",
    "note",
    "log_bayes_factor",
    "bayes_factor_error",
)


@dataclass(frozen=True, eq=False)
class Sweep:
    """Comparisons over a grid. Bayes factors are against the `baseline` model."""

    table: Table | Trials
    parameters: tuple[str, ...]
    baseline: str
    results: pd.DataFrame  # one row for each point of the grid and each model
    remark: str = ""  # on priors that are taken from the cells


def sweep(
    table: "TableLike | Trials",
    models: Models,
    grid: Mapping[str, Sequence[float]] | None = None,
    arguments: Mapping[str, Any] | None = None,
    *,
    given: Sequence[str] = (),
    executor: Executor | None = None,
    **options: Any,
) -> Sweep:
    """Show how Bayes factors against the last of `models` depend on the models' arguments.

    `grid` gives the values of one or two arguments; by default, three each of alpha and delta.
    """
    table, fixed = comparable_data(table), dict(arguments or {})
    programs = {name: find_program(model) for name, model in named(models).items()}
    *others, baseline = programs
    if not others:
        raise InputError("A sweep needs at least two models.")
    if not grid:
        free = {name for program in programs.values() for name in parameters_of(program)[0]}
        grid = {name: values for name, values in DEFAULT_GRID.items() if name in free - set(fixed)}
    runs, points = distinct_runs(programs, grid := _checked(grid, fixed), fixed)
    read = {key: read_candidate(key[0], table, candidate) for key, candidate in runs.items()}
    jobs, run = dict[tuple, Callable](), with_evidence_options(_figures, **options)
    for _, keys in points:
        own = share_given({name: read[key] for name, key in keys.items()}, given)
        jobs |= {key: partial(run, read[key], own[name]) for name, key in keys.items()}
    done, rows = dict(zip(jobs, run_all(jobs.values(), executor), strict=True)), []
    for point, keys in points:
        base = done[keys[baseline]]
        for name, key in keys.items():
            found, factor = done[key], (np.nan, np.nan)
            if found.reliable and base.reliable:
                error = 0.0 if name == baseline else np.hypot(found.error, base.error)
                factor = found.log_evidence - base.log_evidence, error
            figures = found.log_evidence, found.error, found.reliable, found.note
            rows.append((*point.values(), name, *figures, *factor))
    remark = who_is_flattered(
        {name: done[key].priors_from_cells for name, key in points[0][1].items()}
    )
    return Sweep(
        table, tuple(grid), baseline, pd.DataFrame(rows, columns=[*grid, *_COLUMNS]), remark
    )


def _figures(*arguments: Any, **options: Any) -> Evidence:
    """Without the fit, of which there would be hundreds."""
    return replace(evidence_job(*arguments, **options), fit=None)


def _checked(grid: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, list[float]]:
    if not 1 <= len(grid) <= 2:
        raise InputError("A sweep runs over one or two arguments; name them and their values.")
    checked = {}
    for name, given in grid.items():
        values = np.ravel(np.array(given, dtype=object)).tolist()
        if name in fixed:
            raise InputError(f"{name} cannot be both set and swept.")
        if name in _COLUMNS:
            raise InputError(f"{name} is also a column of a sweep's results; rename the argument.")
        if not values or not all(isinstance(v, Real) and np.isfinite(float(v)) for v in values):
            raise InputError(f"The values of {name} must be numbers, not {given!r}.")
        checked[name] = np.unique(values).tolist()
    if np.prod([len(values) for values in checked.values()]) > _MAX_POINTS:
        raise InputError(f"A sweep can have at most {_MAX_POINTS} points.")
    return checked
