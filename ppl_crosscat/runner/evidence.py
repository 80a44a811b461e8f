"""The one judge of evidence: from any estimator's replicates to an error, bounds and a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float
from scipy.special import expit, logsumexp

from ppl_crosscat.runner.result import Fit

MAX_RELIABLE_ERROR = 0.5
_FLOOR_ERROR = 0.02  # allowed for the Monte Carlo error of a mass that is known to be there
_DOUBT = 200  # a bound fails once in so many times


@dataclass(frozen=True, eq=False)
class Evidence:
    """log p(data | hypothesis). If it is not `reliable`, `log_evidence` is only a lower bound."""

    log_evidence: float
    error: float  # the estimate's standard error in nats, or NaN; it says nothing about a bound
    method: str
    reliable: bool
    lower_bound: float
    note: str
    fit: Any = field(repr=False)  # the `Fit` behind it
    replicates: tuple[float, ...] = ()  # each independent run's own estimate
    seconds: float = 0.0
    # Of trials with no pooling, if reliable: each one's log_evidence and error.
    by_participant: pd.DataFrame | None = field(default=None, repr=False)
    given: tuple[str, ...] = ()  # the sites that it is conditional on
    # The features whose own cells helped to set their prior.
    priors_from_cells: tuple[str, ...] = ()


class Replicates(NamedTuple):
    """Estimates of the log evidence, or of the logs of factors whose product it is."""

    log_estimates: Float[np.ndarray, "runs batches factors"]  # runs are independent
    # Whether it is the inverse of an estimate that is unbiased, and not the estimate itself.
    inverse: bool = False
    run_errors: Float[np.ndarray, " runs"] | float = 0.0  # shared by all the batches of a run
    # Of each factor's log, where the estimator has its own measure.
    variances: Float[np.ndarray, " factors"] | float = 0.0
    floor: float = -np.inf  # a log mass that is known to be there
    problem: str = ""  # that the estimator has seen itself
    factors: pd.Index | None = None  # their names
    lasting: bool = True  # whether `run_errors` stay as they are when there are more batches
    advice: str = ""  # for its problem, where a larger budget is not the answer

    @property
    def shared_error(self) -> float:
        """The part of the error that the batches' spread does not show."""
        return float(np.linalg.norm(self.run_errors) / len(self.log_estimates))

    def averaged(self, axis: int | tuple[int, ...]) -> np.ndarray:
        """On the scale on which the estimates are unbiased."""
        sign = -1 if self.inverse else 1
        total = logsumexp(sign * self.log_estimates, axis)
        return sign * (total - np.log(self.log_estimates.size / total.size))

    def variance_by_factor(self, cautious: bool = True) -> Float[np.ndarray, "measures factors"]:
        """Between the batches, between the runs, and by the estimator's own measure.

        A few runs say little about their own spread, so the largest of these counts.
        """
        n_runs, n_batches, n_factors = self.log_estimates.shape
        gaps = (self.log_estimates - self.averaged((0, 1))).reshape(-1, n_factors)
        widening = scipy.stats.t.ppf(0.975, n_factors * (n_runs * n_batches - 1)) / 1.96
        logs = -gaps if self.inverse else gaps
        # Skewed estimates show too little of their spread, so it is also taken as a lognormal's.
        deviation = np.diff(np.quantile(np.maximum(logs, -50), [0.16, 0.84], axis=0), axis=0)[0] / 2
        skewed = np.expm1(np.minimum(deviation**2, 50)) / len(logs)
        by_batch = widening**2 * np.maximum(scipy.stats.sem(np.exp(logs)) ** 2, skewed)
        by_batch += self.shared_error**2 / n_factors
        # On the log scale, so that runs which disagree by far give an error as large.
        by_run = scipy.stats.sem(self.averaged(1)) ** 2
        # What the batches do not account for is known from only a few runs.
        few = (scipy.stats.t.ppf(0.975, n_factors * (n_runs - 1)) / 1.96) ** 2
        by_run += cautious * (few - 1) * np.maximum(by_run - by_batch, 0)
        return np.stack(np.broadcast_arrays(by_batch, by_run, self.variances))

    def pooled(self, cautious: bool = True) -> tuple[float, float]:
        """The log evidence and its standard error."""
        if np.isnan(self.log_estimates).any() or not np.isfinite(self.averaged(1)).all():
            return np.nan, np.inf
        error = np.sqrt(self.variance_by_factor(cautious).sum(1).max())
        return float(self.averaged((0, 1)).sum()), float(error)

    def bounds(self) -> tuple[float, float]:
        """A lower bound to state, and a higher one that is enough to cast doubt."""
        if not self.inverse:
            # By Markov's inequality, an unbiased estimate is seldom this much too high.
            bound = np.fmax(self.floor, self.averaged((0, 1)).sum() - np.log(_DOUBT))
            return float(bound), float(bound)
        # A run that stays in one mode estimates that mode's mass, which the evidence must exceed.
        # It takes two runs to state that as a bound.
        own = _less_margins(self.log_estimates.sum(-1))
        *_, second, highest = np.sort(own - 3 * self.run_errors)
        return float(max(self.floor, second)), float(max(self.floor, highest))


class EvidenceEstimator(Protocol):
    method: str
    unit: str  # what its runs are called
    least_sweeps: int  # that it takes, however small the fit's budget

    def replicates(self) -> Iterator[Replicates]:
        """All its replicates so far, with more each time, until its budget is spent."""


def estimate_evidence(estimator: EvidenceEstimator, fit: Fit, target_error: float) -> Evidence:
    """Take replicates until the target error is reached, or more could not help."""
    for found in estimator.replicates():
        reached = found.pooled()[1] <= target_error and not found.problem
        hopeless = found.lasting and not found.shared_error < target_error
        if reached or hopeless or not fit.diagnostics.modes_agree:
            break
    return judge(estimator, found, fit, target_error)


def judge(estimator: EvidenceEstimator, found: Replicates, fit: Fit, target: float) -> Evidence:
    """Check an estimate against the chains' mixing, its own spread and the lower bounds."""
    (estimate, error), (bound, suspected) = found.pooled(), found.bounds()
    runs = tuple(found.averaged(1).sum(-1).tolist())
    if not fit.diagnostics.modes_agree:
        problem = "the chains sit in different modes"
    elif fit.diagnostics.diverging:
        problem = "the updates of the learned values diverge"
    elif found.problem:
        problem = found.problem
    elif not error <= MAX_RELIABLE_ERROR:
        problem = f"the {estimator.unit}' estimates disagree"
    # A cautious error would excuse the very run that made it large.
    elif estimate + 2 * found.pooled(cautious=False)[1] < suspected - _FLOOR_ERROR:
        problem = "the estimate falls below the mass of a mode that was found"
    else:
        value, parts = max(estimate, found.floor), None
        if found.factors is not None:
            errors = np.sqrt(found.variance_by_factor().max(0))
            parts = {"log_evidence": found.averaged((0, 1)), "error": errors}
        reached = "reached" if error <= target else "not reached within the budget"
        note = f"From {len(runs)} {estimator.unit}; the target error {target:.2g} was {reached}."
        if not fit.diagnostics.converged:
            note += " The chains mixed enough for this, but not for the fit's own probabilities."
        result = Evidence(value, error, estimator.method, True, min(bound, value), note, fit, runs)
        return replace(result, by_participant=parts and pd.DataFrame(parts, found.factors))
    larger = 3 * max(fit.settings.max_sweeps or 0, estimator.least_sweeps)
    advice = found.advice or f"Try max_sweeps of {larger:,}."
    advice = fit.advice_on_modes if fit.in_separate_modes else advice
    note = f"Unreliable, so only a lower bound: {problem}. {advice}"
    # Where one batch outweighs the rest, the error that allows for skew is astronomical.
    error = (
        min(error, max(np.ptp(found.log_estimates.sum(-1)), 1)) if np.isfinite(error) else np.nan
    )
    return Evidence(bound, error, estimator.method, False, bound, note, fit, runs)


def bridged(onward: np.ndarray, back: np.ndarray) -> float:
    """The log of the mean of exp(`onward`), by bridge sampling (Bennett 1976; Meng and Wong 1996).

    That mean may rest on a few large values. `back` has draws in proportion to them.
    """

    def excess(level: float) -> float:
        return expit(onward - level).mean() - expit(level - back).mean()

    both = np.concatenate([onward, back])
    finite = both[np.isfinite(both)]
    return float(scipy.optimize.brentq(excess, finite.min() - 50, finite.max() + 50))


def _less_margins(log_estimates: Float[np.ndarray, "runs batches"]) -> np.ndarray:
    """Each run's estimate, less its one-sided margin, from batches whose inverses are unbiased."""
    finite, n = np.isfinite(log_estimates).all(1), log_estimates.shape[1]
    bounds, logs = np.full(len(finite), -np.inf), log_estimates[finite]
    if finite.any():
        inverses, doubt = np.exp(logs.min(1, keepdims=True) - logs), 1 - 1 / _DOUBT
        margins = scipy.stats.t.ppf(doubt, n - 1) * scipy.stats.sem(inverses, axis=1)
        # Cox's limit for a lognormal's mean, which is the wider where the batches are skewed.
        variance, freedom = logs.var(1, ddof=1).mean(), len(logs) * (n - 1)
        error = np.sqrt(variance / n + variance**2 / (2 * freedom))
        skewed = logs.mean(1) - variance / 2 - scipy.stats.t.ppf(doubt, freedom) * error
        bounds[finite] = np.minimum(logs.min(1) - np.log(inverses.mean(1) + margins), skewed)
    return bounds
