"""Ranking hypotheses by marginal likelihood."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_crosscat.data.read import TableLike
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError
from ppl_crosscat.language.arguments import parameters_of
from ppl_crosscat.runner.executors import Executor, run_all
from ppl_crosscat.workflow.candidates import (
    Models,
    line_up,
    read_data,
    require_same_data,
    share_given,
)
from ppl_crosscat.workflow.evidence import Evidence, evidence

DEFAULT_GRID = {"alpha": (0.1, 0.5, 2.0), "delta": (0.1, 0.25, 1.0)}
_MAX_POINTS = 400
_NAMED = 3
_COLUMNS = (
    "model",
    "log_evidence",
    "error",
    "reliable",
    "note",
    "log_bayes_factor",
    "bayes_factor_error",
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Named results of `evidence`, which must all describe the same data."""

    evidence: Mapping[str, Evidence]

    def __post_init__(self) -> None:
        if not self.evidence:
            raise InputError("A comparison needs at least one model.")
        if not all(isinstance(result, Evidence) for result in self.evidence.values()):
            raise InputError("A Comparison is made from results of evidence(); or use compare().")
        first = next(iter(self.evidence))
        for name, result in self.evidence.items():
            difference = self.table.difference(result.fit.table)
            if difference:
                raise InputError(
                    f"{first} and {name} do not describe the same cells ({difference}), so their "
                    "evidence cannot be compared."
                )
        require_same_data({name: result.explained for name, result in self.evidence.items()})

    @property
    def table(self) -> Table | Trials:
        return next(iter(self.evidence.values())).fit.table

    def ranking(self) -> pd.DataFrame:
        """One row a model, highest first. What rests on an unreliable estimate is NaN.

        Bayes factors are against the first row, and probabilities assume equal prior odds.
        """
        columns = ["log_evidence", "error", "method", "reliable", "lower_bound", "note"]
        rows = {name: [getattr(e, c) for c in columns] for name, e in self.evidence.items()}
        frame = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("model")
        frame = frame.sort_values("log_evidence", ascending=False, kind="stable")
        top = frame.iloc[0]
        known = frame["reliable"] & top["reliable"]
        errors = np.hypot(frame["error"], top["error"]) * (frame.index != top.name)
        return frame.assign(
            log_bayes_factor=(frame["log_evidence"] - top["log_evidence"]).where(known),
            bayes_factor_error=errors.where(known),
            probability=softmax(frame["log_evidence"]) if known.all() else np.nan,
        )

    @property
    def verdict(self) -> str:
        """What the figures establish, in words."""
        peeking = {name: result.priors_from_cells for name, result in self.evidence.items()}
        return f"{self._outcome()} {_flattered(peeking)}".strip()

    def _outcome(self) -> str:
        top, *rest = self.ranking().itertuples()
        if not rest:
            return f"{top.Index} is the only model."
        doubtful = [str(row.Index) for row in rest if not row.reliable]
        if doubtful:
            return (
                f"No winner is established: the evidence for {', '.join(doubtful)} is only "
                "bounded from below, and could be higher than any other."
            )
        if not top.reliable:
            margin = top.log_evidence - max(row.log_evidence + 2 * row.error for row in rest)
            if margin <= 0:
                return f"No winner is established: the evidence for {top.Index} is only a bound."
            return (
                f"{top.Index} leads by at least {margin:.1f} nats. Its evidence is only bounded "
                "from below, so the Bayes factor itself is not known."
            )
        second = rest[0]
        if -second.log_bayes_factor <= max(2 * second.bayes_factor_error, 1e-9):
            return f"{top.Index} and {second.Index} are level, within the error of the figures."
        error = f" ± {second.bayes_factor_error:.2f}" if second.bayes_factor_error else ""
        return f"{top.Index} leads {second.Index} by {-second.log_bayes_factor:.2f}{error} nats."

    def _repr_html_(self) -> str:
        return as_html(self.ranking().drop(columns=["lower_bound", "note"]), self.verdict)

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.evidence)}. {self.verdict}>"


def _flattered(peeking: Mapping[str, Sequence[str]]) -> str:
    """From the features whose prior each model takes from the cells, who is favoured by that."""
    common = set.intersection(*map(set, peeking.values()))
    own = {name: [x for x in features if x not in common] for name, features in peeking.items()}
    sentences = []
    for name, features in own.items():
        if features:
            shown = ", ".join(map(repr, features[:_NAMED]))
            more = f" and {len(features) - _NAMED:,} more" if len(features) > _NAMED else ""
            rival = next(other for other in own if features[0] not in own[other])
            sentences.append(
                f"{name} takes its prior for {shown}{more} from the cells and {rival} does not, "
                f"which flatters {name}."
            )
    if sentences:
        sentences.append("Cross-validation is free of that.")
    return " ".join(sentences)


def compare(
    table: "TableLike | Trials",
    models: Models,
    arguments: Mapping[str, Any] | None = None,
    *,
    given: Sequence[str] = (),
    executor: Executor | None = None,
    **options: Any,
) -> Comparison:
    """Rank hypotheses by their evidence on one table.

    `models` is a list, or a dict from names to models. Each of `arguments` reaches every model
    that takes it, and each site that is `given` every model that observes it. An `executor` gets
    a job for each model. The `options` are those of `evidence`.
    """
    table = read_data(table)
    candidates, read = line_up(table, models, arguments)
    own = share_given(read, given)
    jobs = (partial(evidence, table, *candidates[x], given=own[x], **options) for x in candidates)
    return Comparison(dict(zip(candidates, run_all(jobs, executor), strict=True)))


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
    table, fixed = read_data(table), dict(arguments or {})
    if not grid:
        programs = [candidate.program for candidate in line_up(table, models, fixed)[0].values()]
        free = {name for program in programs for name in parameters_of(program)[0]} - set(fixed)
        grid = {name: values for name, values in DEFAULT_GRID.items() if name in free}
    grid = _checked(grid, fixed)
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    contests = []
    for point in points:
        candidates, read = line_up(table, models, {**fixed, **point})
        own = share_given(read, given)
        contests.append(candidates)
    *others, baseline = contests[0]
    if not others:
        raise InputError("A sweep needs at least two models.")

    # A model that ignores an argument is not run again for each of its values.
    jobs, all_keys = dict[tuple, Any](), []
    for point, candidates in zip(points, contests, strict=True):
        keys = {
            n: (n, *(point[k] for k in point if k in e.arguments)) for n, e in candidates.items()
        }
        for name, key in keys.items():
            jobs[key] = partial(_figures, table, *candidates[name], given=own[name], **options)
        all_keys.append(keys)
    done, rows = dict(zip(jobs, run_all(jobs.values(), executor), strict=True)), []
    for point, keys in zip(points, all_keys, strict=True):
        base, base_error, base_reliable, *_ = done[keys[baseline]]
        for name, key in keys.items():
            value, error, reliable, note, _ = done[key]
            factor = value - base, np.hypot(error, base_error) * (name != baseline)
            factor = factor if reliable and base_reliable else (np.nan, np.nan)
            rows.append((*point.values(), name, value, error, reliable, note, *factor))
    results = pd.DataFrame(rows, columns=[*grid, *_COLUMNS])
    remark = _flattered({name: done[key][-1] for name, key in all_keys[0].items()})
    return Sweep(table, tuple(grid), baseline, results, remark)


def _figures(*arguments: Any, **options: Any) -> tuple[float, float, bool, str, tuple[str, ...]]:
    result = evidence(*arguments, **options)
    return result.log_evidence, result.error, result.reliable, result.note, result.priors_from_cells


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
