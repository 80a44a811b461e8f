"""Comparing hypotheses by how well they predict cells that they were not shown."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, checked_seed, whole_number
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.predicting import log_likelihoods
from ppl_crosscat.general.result import GeneralFit
from ppl_crosscat.language.conditioning import discrete_features
from ppl_crosscat.runner.executors import Executor, run_all
from ppl_crosscat.tables.collapsed.sampler import require_collapsible
from ppl_crosscat.tables.exact.forecasting import exact_cell_scores
from ppl_crosscat.tables.posterior.pointwise import cell_log_probabilities
from ppl_crosscat.workflow.candidates import Candidate, Models, line_up, require_same_units
from ppl_crosscat.workflow.evidence import Method, check_method, uses_exact
from ppl_crosscat.workflow.fitting import fit


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` found."""

    table: Table
    folds: pd.Series  # the fold of each observed cell, by (object, feature)
    pointwise: pd.DataFrame  # each cell's log probability when held out, one column a model
    converged: dict[str, bool]  # on every fold

    def ranking(self) -> pd.DataFrame:
        """Total log probability (`elpd`), highest first. Errors are over the choice of cells."""
        totals = self.pointwise.sum().sort_values(ascending=False, kind="stable")
        cells = self.pointwise[totals.index]
        differences = cells.sub(cells.iloc[:, 0], axis=0)
        columns = {
            "elpd": totals,
            "error": cells.sem() * len(cells),
            "difference": differences.sum(),
            "difference_error": differences.sem() * len(cells),
            "converged": pd.Series(self.converged),
        }
        return pd.DataFrame(columns, index=totals.index).rename_axis("model")


def cross_validate(
    table: TableLike,
    models: Models,
    arguments: Mapping[str, Any] | None = None,
    *,
    folds: int = 5,
    method: Method = "auto",
    seed: int = 0,
    chains: int = 4,
    max_sweeps: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> CrossValidation:
    """Deal the observed cells into folds, and predict each fold from a fit to the others.

    Every model gets the same folds. The other arguments are as in `compare`.
    """
    refuse_trials(table)
    table = read_table(table)
    require_collapsible(table, "Cross-validation")
    check_method(method)
    hypotheses = line_up(table, models, arguments)
    programs: dict[str, Any] = {name: each.read for name, each in hypotheses.items()}
    require_same_units({name: discrete_features(table, x.blocks) for name, x in programs.items()})
    cells = np.argwhere(table.observed)
    rng = np.random.default_rng(checked_seed(seed))
    fold_of = rng.permutation(len(cells)) % check_folds(folds, table)

    sampling, jobs = {"chains": chains, "max_sweeps": max_sweeps, "progress": progress}, []
    for name, hypothesis in hypotheses.items():
        general = isinstance(programs[name], GeneralModel)
        if general and method == "exact":
            raise InputError(f"{name} needs the general sampler, whose predictions are sampled.")
        exact = not general and uses_exact(programs[name], method)
        options: dict = {"method": "exact", "draws": 1} if exact else sampling
        candidate = Candidate(hypothesis.program, hypothesis.arguments)
        for fold in range(folds):
            own = {**options, "seed": (seed + fold) % 2**32}
            jobs.append(partial(_predict, table, candidate, cells[fold_of == fold], own))
    found, order = iter(run_all(jobs, executor)), np.argsort(np.argsort(fold_of, kind="stable"))
    results = {name: list(zip(*islice(found, folds), strict=True)) for name in hypotheses}
    names = [(table.objects[i], table.features[j]) for i, j in cells]
    index = pd.MultiIndex.from_tuples(names, names=["object", "feature"])
    return CrossValidation(
        table,
        pd.Series(fold_of, index, name="fold"),
        pd.DataFrame(
            {name: np.concatenate(scores)[order] for name, (scores, _) in results.items()}, index
        ),
        {name: all(converged) for name, (_, converged) in results.items()},
    )


def _predict(
    table: Table, candidate: Candidate, cells: np.ndarray, options: dict[str, Any]
) -> tuple[np.ndarray, bool]:
    hidden = np.zeros(table.shape, bool)
    hidden[*cells.T] = True
    training = table.with_priors_from(np.where(hidden, np.nan, table.values))
    result = fit(training, *candidate, **options)
    if result.exact is not None:
        return exact_cell_scores(result.read_model, result.exact, table)[hidden], True
    if isinstance(result, GeneralFit):
        held_out = replace(table, values=np.where(hidden, table.values, np.nan))
        draws = log_likelihoods(result.code, result.run.draws.flat(), held_out)[0]
    else:
        posterior = result.posterior_of_model()
        draws = cell_log_probabilities(posterior, result.run.draws.flat(), table, hidden)
    return logsumexp(draws, axis=0) - np.log(len(draws)), result.diagnostics.converged


def check_folds(folds: int, table: Table) -> int:
    n_cells = int(table.observed.sum())
    if whole_number("folds", folds, 2) > n_cells:
        raise InputError(f"{folds} folds need as many observed cells, and there are {n_cells}.")
    return folds


def refuse_trials(source: object) -> None:
    if isinstance(source, Trials):
        raise InputError(
            "For trials, cross-validate with az.loo(fit.to_arviz(log_likelihood=True))."
        )
