"""Leave-one-out cross-validation, with refits where importance sampling cannot be trusted."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_crosscat.errors import ConvergenceWarning, InputError, one_of, whole_number
from ppl_crosscat.general.predicting import log_likelihoods
from ppl_crosscat.general.result import GeneralFit
from ppl_crosscat.language.conditioning import ALL_CELLS
from ppl_crosscat.runner.arviz_bridge import amended_loo
from ppl_crosscat.runner.evidence import bridged
from ppl_crosscat.runner.progress import progress_bar
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.exact.forecasting import exact_cell_scores
from ppl_crosscat.tables.for_arviz import likelihood_variables
from ppl_crosscat.tables.posterior.pointwise import (
    cell_log_probabilities,
    site_log_probabilities,
    unbounded_features,
)
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.sites import Sites
from ppl_crosscat.workflow.fitting import fit_by_sampling, fit_reduced
from ppl_crosscat.workflow.samplers import can_enumerate, enumeration_of

_ENOUGH = 400  # effective draws, at which bounded ratios need no smoothing


def loo(
    fit: TableFit, site: str = ALL_CELLS, *, max_refits: int = 50, progress: bool | None = None
) -> Any:
    """`az.loo`, in which each data point with a high Pareto k is predicted from a fit without it.

    The result is ArviZ's own, so `az.compare` takes a dict of them. An amended point has k = 0.

    Args:
        site: "cells", or an observed site.
        max_refits: The most sampled fits to make. A table that can be enumerated needs none.
    """
    if not isinstance(fit, TableFit):
        raise InputError("loo takes a fit to a table. For trials, use az.loo(fit.to_arviz(...)).")
    if not fit.diagnostics.converged:
        warnings.warn(fit.diagnostics.verdict, ConvergenceWarning, stacklevel=2)
    fit, most = fit.verified(), whole_number("max_refits", max_refits, 0)
    general = isinstance(fit, GeneralFit)
    variables = likelihood_variables(
        fit.run.draws, fit.sites if general else Sites.of(fit.read_model)
    )
    one_of("site", site, variables, InputError)
    data = fit.to_arviz(log_likelihood=True)
    scores = data.log_likelihood[variables[site]].values.reshape(fit.run.draws.log_joint.size, -1)

    def amend(places: np.ndarray) -> np.ndarray:
        found = np.full(len(places), np.nan)
        if site == ALL_CELLS and not general:
            found = _without_sampling(fit, places, scores[:, places])
        if (count := np.isnan(found).sum()) > most:
            raise InputError(
                f"{count:,} data points have a high Pareto k, and each needs a fit of its own. "
                "Raise max_refits, or use cross_validate."
            )
        with progress_bar(progress, " refits") as bar:
            bar.reset(total=count)
            for i in np.flatnonzero(np.isnan(found)):
                found[i] = (_refit_general if general else _refit)(
                    fit, site, places[i], scores[:, places[i]]
                )
                bar.update()
        if failed := np.isnan(found).sum():
            problem = f"{failed} refits did not converge, so their points keep a high Pareto k."
            warnings.warn(problem, ConvergenceWarning, stacklevel=4)
        return found

    return amended_loo(data, variables[site], amend)


def _without_sampling(fit: TableFit, places: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The elpd of those cells that need no sampled refit, and NaN for the rest."""
    model, most = fit.read_model, fit.settings.max_systems
    rows, features = np.argwhere(fit.table.observed)[places].T
    if can_enumerate(model, most):
        exact = fit.exact or enumeration_of(model).probabilities()
        return exact_cell_scores(model, exact, fit.table)[rows, features]
    # A cell of few values has bounded ratios, whose k is high only as they come in steps.
    effective = 1 / (softmax(-scores, axis=0) ** 2).sum(0)
    plain = ~unbounded_features(model)[features] & (effective >= _ENOUGH)
    return np.where(plain, np.log(len(scores)) - logsumexp(-scores, axis=0), np.nan)


def _refit(fit: TableFit, site: str, place: int, with_it: np.ndarray) -> float:
    """log p(one data point | the others) under the same priors; NaN if the chains disagree.

    `with_it` has the point's score in each draw of the full fit.
    """
    model, table, settings = fit.read_model, fit.table, fit.settings
    hidden = _one_of(table.observed if site == ALL_CELLS else model.observed[site].points, place)
    if site == ALL_CELLS:
        model = replace(model, table=replace(table, values=np.where(hidden, np.nan, table.values)))
    elif model.own is not None:
        model = replace(model, own=model.own.without({site: hidden}))
    refit = fit_reduced(
        model, settings.model, settings.seed, max(settings.chains, 2), RunOptions(False)
    )
    posterior, draws = refit.posterior_of_model(), refit.run.draws.flat()
    if site == ALL_CELLS:
        scores = cell_log_probabilities(posterior, draws, table, hidden)
    else:
        scores = site_log_probabilities(posterior, draws)[site][:, hidden]
    return bridged(scores.ravel(), with_it) if refit.diagnostics.converged else np.nan


def _refit_general(fit: TableFit, site: str, place: int, with_it: np.ndarray) -> float:
    sampler, table, settings = fit.code, fit.table, fit.settings
    model = sampler.model
    if site == ALL_CELLS:
        hidden = _one_of(table.observed, place)
        masks = {name: hidden.ravel()[places] for name, places in model.cells.items()}
    else:
        hidden = _one_of((data := model.observed[site]).points, place)
        masks = {site: np.expand_dims(hidden, tuple(range(-data.event_axes, 0)))}
    asked = Settings(
        settings.model, False, {}, "mcmc", settings.seed, max(settings.chains, 2), 1, "requested"
    )
    refit = fit_by_sampling(sampler.without(masks), asked, RunOptions(False))
    cells, sites = log_likelihoods(refit.code, refit.run.draws.flat(), table, sampler.data)
    scores = cells[:, place] if site == ALL_CELLS else sites[site][:, hidden]
    return bridged(scores.ravel(), with_it) if refit.diagnostics.converged else np.nan


def _one_of(points: np.ndarray, place: int) -> np.ndarray:
    """A mask of one of the points that are marked."""
    return points & (points.cumsum().reshape(points.shape) == place + 1)
