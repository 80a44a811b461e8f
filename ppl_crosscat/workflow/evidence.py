"""The marginal likelihood of a table under a hypothesis, with an error that can be trusted."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.generalization.evidence import estimate as estimate_for_trials
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.language.conditioning import Explained, explained, normaliser, site_names
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.probing import priors_from_cells
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import ModelLike, find_program
from ppl_crosscat.models.subset_attention import subset_attention
from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.result import Fit
from ppl_crosscat.tables.attention.enumeration import enumeration_of
from ppl_crosscat.tables.blocked.reach import is_large
from ppl_crosscat.tables.collapsed.moves.catalogue import find_moves
from ppl_crosscat.tables.evidence.estimator import LEAST_ALLOWANCE, Replicates, pin
from ppl_crosscat.tables.exact.enumeration import enumerable
from ppl_crosscat.tables.paths import require_collapsible
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.workflow.fitting import fit, fit_reduced

Method = Literal["auto", "exact", "estimate"]

MAX_RELIABLE_ERROR = 0.5
_MASS_ERROR = 0.02  # allowed for the Monte Carlo error of a pinned set's mass


@dataclass(frozen=True, eq=False)
class Evidence:
    """log p(data | hypothesis). If it is not `reliable`, `log_evidence` is only a lower bound."""

    log_evidence: float
    error: float  # the estimate's standard error in nats, or NaN; it says nothing about a bound
    method: str
    reliable: bool
    lower_bound: float
    note: str
    fit: TableFit | TrialsFit = field(repr=False)
    replicates: tuple[float, ...] = ()  # each chain's own estimate
    seconds: float = 0.0
    # Of trials with no pooling, if reliable: each one's log_evidence and error.
    by_participant: pd.DataFrame | None = field(default=None, repr=False)
    given: tuple[str, ...] = ()  # the sites that it is conditional on
    priors_from_cells: tuple[
        str, ...
    ] = ()  # the features whose own cells helped to set their prior

    @property
    def explained(self) -> Explained:
        """The features and observed sites that it is the probability of."""
        return explained(self.fit.read_model, self.given)


def evidence(
    table: "TableLike | Trials",
    model: ModelLike | None = None,
    arguments: Mapping[str, Any] | None = None,
    *,
    given: Sequence[str] = (),
    method: Method = "auto",
    target_error: float = 0.1,
    seed: int = 0,
    chains: int = 4,
    max_sweeps: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Evidence:
    """Compute the marginal likelihood: exactly where that is quick, or else by estimate.

    It is the probability of the table's cells together with any data that the program observes.

    Args:
        table, model, arguments, seed, progress, executor: As in `fit`.
        given: Observed sites to condition on instead. "cells" is the whole table.
        method: "auto", or "exact" or "estimate" to force one.
        target_error: The standard error, in nats, at which an estimate stops.
        chains: The independent replicates of an estimate; at least 3.
        max_sweeps: Each chain's budget for converging. Estimating may then take as many again,
            or 60,000 if that is more.
    """
    began = time.perf_counter()
    _check_effort(target_error, chains, max_sweeps)
    given = site_names(given)
    if isinstance(table, Trials):
        if given:
            raise InputError("given applies to a program on a table, and not to trials.")
        if method not in ("auto", "estimate"):
            raise InputError(f"The evidence of trials is always an estimate, and not {method!r}.")
        people = fit(
            table,
            model,
            arguments,
            seed=seed,
            chains=chains,
            max_sweeps=max_sweeps,
            progress=progress,
            executor=executor,
        )
        return replace(
            _of_trials(people, target_error, progress), seconds=time.perf_counter() - began
        )
    table, model = read_table(table), model or "crosscat"
    if model in (subset_attention, subset_attention.__name__):
        model = find_program(model)
    require_collapsible(table, "The evidence")
    read = read_program(find_program(model), table, arguments or {})
    data = explained(read, given)
    divisor = normaliser(read, data)
    # Two estimates share the error.
    target = target_error if divisor is None or enumerable(divisor) else target_error / 2**0.5
    if uses_exact(read, method):
        exact = fit(table, model, arguments, method="exact", seed=seed)
        assert exact.log_evidence is not None
        value = exact.log_evidence
        result = Evidence(value, 0.0, "exact", True, value, "Exact.", exact)
    else:
        sampled = fit(
            table,
            model,
            arguments,
            seed=seed,
            chains=chains,
            max_sweeps=max_sweeps,
            # Pinning is built on the collapsed moves.
            moves=find_moves(None, read) if is_large(table) else None,
            progress=progress,
            executor=executor,
        )
        result = judge(sampled, pin(sampled, target, progress, executor), target)
    if divisor is not None and enumerable(divisor):
        result = _divided(result, enumeration_of(divisor).posterior().log_evidence, 0.0)
    elif divisor is not None:
        reduced = fit_reduced(divisor, result.fit.settings.model, seed, chains, progress)
        weight = judge(reduced, pin(reduced, target, progress), target)
        result = _divided(result, weight.log_evidence if weight.reliable else np.nan, weight.error)
    return replace(
        result,
        note=f"{result.note} {_scope(data, given)}".strip(),
        given=given,
        priors_from_cells=tuple(name for name in priors_from_cells(read) if name in data.features),
        seconds=time.perf_counter() - began,
    )


def _scope(data: Explained, given: tuple[str, ...]) -> str:
    if not data.sites and not given:
        return ""
    parts = [*(["the cells"] if data.features else []), *map(repr, data.sites)]
    condition = f", given {', '.join(map(repr, given))}" if given else ""
    return f"It is the probability of {' and '.join(parts)}{condition}."


def _of_trials(sampled: TrialsFit, target_error: float, progress: bool | None) -> Evidence:
    value, error, bound, replicates, problem, each = estimate_for_trials(
        sampled, target_error, progress
    )
    if not error <= MAX_RELIABLE_ERROR:
        problem = "the importance weights vary too much"
    problem = _mixing_problem(sampled) or problem
    note = _note(sampled, problem, f"{len(replicates)} batches", error, target_error)
    return Evidence(
        bound if problem else value,
        error,
        "importance sampling",
        not problem,
        bound,
        note,
        sampled,
        replicates,
        by_participant=None if problem else each,
    )


def _mixing_problem(sampled: Fit) -> str:
    if not sampled.diagnostics.modes_agree:
        return "the chains sit in different modes"
    return "the updates of the learned values diverge" * bool(sampled.diagnostics.diverging)


def _note(sampled: Fit, problem: str, source: str, error: float, target_error: float) -> str:
    if problem:
        larger = 3 * max(
            sampled.settings.max_sweeps or 0, LEAST_ALLOWANCE * isinstance(sampled, TableFit)
        )
        return f"Unreliable, so only a lower bound: {problem}. Try max_sweeps of {larger:,}."
    reached = "reached" if error <= target_error else "not reached within the budget"
    note = f"From {source}; the target error {target_error:g} was {reached}."
    if not sampled.diagnostics.converged:
        note += " The chains mixed enough for this, but not for the fit's own probabilities."
    return note


def _divided(joint: Evidence, log_weight: float, error: float) -> Evidence:
    """Divide out the total weight of the factors and of what is given; NaN if it is not known."""
    if np.isnan(log_weight):
        note = (
            "Unreliable, with no bound: the total weight of the factors and the given sites was "
            "not found."
        )
        return replace(joint, log_evidence=-np.inf, lower_bound=-np.inf, reliable=False, note=note)
    bound = joint.lower_bound - log_weight - 3 * error
    return replace(
        joint,
        log_evidence=joint.log_evidence - log_weight if joint.reliable else bound,
        error=float(np.hypot(joint.error, error)),
        lower_bound=bound,
        replicates=tuple(value - log_weight for value in joint.replicates),
    )


def uses_exact(model: Model, method: str) -> bool:
    """Whether to enumerate."""
    if method not in ("auto", "exact", "estimate"):
        raise InputError(f"method must be 'auto', 'exact' or 'estimate', not {method!r}.")
    return method == "exact" or (method == "auto" and enumerable(model))


def _check_effort(target_error: float, chains: int, max_sweeps: int | None) -> None:
    if not (isinstance(target_error, int | float) and 0 < target_error <= MAX_RELIABLE_ERROR):
        raise InputError(
            f"target_error must be above 0 and at most {MAX_RELIABLE_ERROR}, not {target_error!r}."
        )
    whole_number("chains", chains, 3, 1000)
    if max_sweeps is not None:
        whole_number("max_sweeps", max_sweeps, 1)


def judge(sampled: TableFit, found: Replicates, target_error: float) -> Evidence:
    """Check an estimate against the chains' mixing and the lower bounds."""
    (estimate, error), log_shares = found.pooled(), found.log_shares
    replicates = found.log_masses - logsumexp(log_shares, axis=1) + np.log(log_shares.shape[1])
    log_masses = found.log_masses - 3 * found.mass_errors
    # With learned values a log joint is a density, and with shared features it is an estimate.
    is_part = sampled.tuning is None and not sampled.best_draw.overlaps
    certain = max(sampled.best.log_joint if is_part else -np.inf, *log_masses)
    # A chain that stays in one mode estimates that mode's mass, which the evidence must exceed.
    # One chain's word is enough to cast doubt, but it takes two to state a bound.
    *_, second, highest = sorted(map(_mode_bound, log_masses, log_shares))
    bound = float(max(certain, second))

    if np.isnan(log_shares).any():
        problem = "the budget ran out before the posterior was pinned down"
    elif _mixing_problem(sampled):
        problem = _mixing_problem(sampled)
    elif error > MAX_RELIABLE_ERROR:
        problem = "the chains' estimates disagree"
    elif estimate + 2 * error < max(certain, highest) - _MASS_ERROR:
        problem = "the estimate falls below the mass of a mode that was found"
    else:
        problem = ""
    note = _note(sampled, problem, f"{len(replicates)} chains", error, target_error)
    if problem:
        value, error = bound, error if np.isfinite(error) else np.nan
    else:
        value = max(estimate, certain)
        bound = min(bound, value)
    own = tuple(map(float, replicates))
    return Evidence(float(value), error, "pinning", not problem, bound, note, sampled, own)


def _mode_bound(log_mass: float, log_shares: np.ndarray) -> float:
    """One chain's estimate, less its one-sided 99.5% margin."""
    if not np.isfinite(log_shares).all():
        return log_mass
    shares = np.exp(log_shares - log_shares.max())
    margin = stats.t.ppf(0.995, len(shares) - 1) * stats.sem(shares)
    return float(log_mass - log_shares.max() - np.log(shares.mean() + margin))
