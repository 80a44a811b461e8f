"""The marginal likelihood of a table under a hypothesis, with an error that can be trusted."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from ppl_crosscat.analysis.fitting import fit
from ppl_crosscat.analysis.result import Fit
from ppl_crosscat.analysis.running import stages
from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.inference.chain import Chain
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.exact import enumerable
from ppl_crosscat.inference.pinning import PARTICLES, Pinning
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import ModelLike, find_program

Method = Literal["auto", "exact", "estimate"]

MAX_RELIABLE_ERROR = 0.5
_MASS_ERROR = 0.02  # allowed for the Monte Carlo error of a pinned set's mass
_LEAST_ALLOWANCE = 30_000
_BATCHES = 4  # for each chain at a time
_COST_MARGIN = 1.1  # so that a round which is begun is seldom cut off by the budget


@dataclass(frozen=True, eq=False)
class Evidence:
    """log p(table | hypothesis). If it is not `reliable`, `log_evidence` is only a lower bound."""

    log_evidence: float
    error: float  # the estimate's standard error in nats, or NaN; it says nothing about a bound
    method: str
    reliable: bool
    lower_bound: float
    note: str
    fit: Fit = field(repr=False)
    replicates: tuple[float, ...] = ()  # each chain's own estimate
    seconds: float = 0.0


def evidence(
    table: TableLike,
    model: ModelLike = "crosscat",
    arguments: Mapping[str, Any] | None = None,
    *,
    method: Method = "auto",
    target_error: float = 0.1,
    seed: int = 0,
    chains: int = 4,
    max_sweeps: int | None = None,
    progress: bool | None = None,
) -> Evidence:
    """Compute a table's marginal likelihood: exactly where that is quick, or else by estimate.

    Args:
        table, model, arguments, seed, progress: As in `fit`.
        method: "auto", or "exact" or "estimate" to force one.
        target_error: The standard error, in nats, at which an estimate stops.
        chains: The independent replicates of an estimate; at least 3.
        max_sweeps: Each chain's budget for converging. Estimating may then take half as many
            again, or 30,000 if that is more.
    """
    began = time.perf_counter()
    table = read_table(table)
    _check_effort(target_error, chains, max_sweeps)
    if uses_exact(table, model, arguments or {}, method):
        exact = fit(table, model, arguments, method="exact", seed=seed)
        assert exact.log_evidence is not None
        value, seconds = exact.log_evidence, time.perf_counter() - began
        return Evidence(value, 0.0, "exact", True, value, "Exact.", exact, seconds=seconds)
    sampled = fit(
        table, model, arguments, seed=seed, chains=chains, max_sweeps=max_sweeps, progress=progress
    )
    log_masses, log_shares = _pin(sampled, target_error, progress)
    return judge(sampled, log_masses, log_shares, target_error, time.perf_counter() - began)


def uses_exact(
    table: TableLike, model: ModelLike, arguments: Mapping[str, Any], method: str
) -> bool:
    """Whether to enumerate. This reads the program, and so refuses a bad one."""
    if method not in ("auto", "exact", "estimate"):
        raise InputError(f"method must be 'auto', 'exact' or 'estimate', not {method!r}.")
    program = find_program(model)
    small = enumerable(read_program(program, read_table(table), arguments))
    return method == "exact" or (method == "auto" and small)


def _check_effort(target_error: float, chains: int, max_sweeps: int | None) -> None:
    if not (isinstance(target_error, int | float) and 0 < target_error <= MAX_RELIABLE_ERROR):
        raise InputError(
            f"target_error must be above 0 and at most {MAX_RELIABLE_ERROR}, not {target_error!r}."
        )
    whole_number("chains", chains, 3, 1000)
    if max_sweeps is not None:
        whole_number("max_sweeps", max_sweeps, 1)


def _pin(sampled: Fit, target_error: float, progress: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Each chain's log p(table, A), and its batches' estimates of log P(A | table)."""
    chains, settings = sampled.resume_chains(), sampled.settings
    allowance = max((settings.max_sweeps or 0) // 2, _LEAST_ALLOWANCE)
    end, n_draws = settings.sweeps + allowance, _BATCHES * PARTICLES
    thin = min(settings.thin, allowance // (4 * n_draws))

    def left() -> int:
        return end - max(chain.sweeps for chain in chains.members)

    def shares(draws: Draws) -> np.ndarray:
        parts = np.array_split(np.arange(draws.log_joint.shape[1]), _BATCHES)

        def batches(chain: Chain) -> list[float]:
            pinning, own = pinnings[chain.number], draws[chain.number]
            return [pinning.log_probability(own[part], end - chain.sweeps) for part in parts]

        return np.array(chains.each(batches))

    with stages(chains, progress) as stage:
        stage("estimating the evidence", allowance)
        pinnings = chains.each(lambda chain: Pinning(chain, sampled.run.draws[chain.number]))
        log_masses = np.array([pinning.log_mass for pinning in pinnings])
        log_shares = shares(sampled.run.draws)
        cost = _COST_MARGIN * (allowance - left()) + n_draws * thin
        # More draws only sharpen an estimate from chains that mix.
        mixing = sampled.diagnostics.modes_agree
        while mixing and cost <= left() and pool(log_masses, log_shares)[1] > target_error:
            more = shares(chains.run(n_draws, thin).draws)
            if np.isnan(more).any():
                break
            log_shares = np.hstack([log_shares, more])
    return log_masses, log_shares


def pool(log_masses: np.ndarray, log_shares: np.ndarray) -> tuple[float, float]:
    """The log evidence and its standard error, from (chains,) masses and (chains, batches) shares.

    Each batch is nearly unbiased for 1 / p(table), so they are averaged on that scale. Four
    chains say little about their own spread, so the error is never below that of the batches.
    """
    log_inverse = log_shares - log_masses[:, None]
    if np.isnan(log_inverse).any() or not np.isfinite(log_inverse).any(1).all():
        return np.nan, np.inf
    mean = logsumexp(log_inverse) - np.log(log_inverse.size)
    ratios = np.exp(log_inverse - mean)
    by_batch = stats.sem(ratios, axis=None) * stats.t.ppf(0.975, ratios.size - 1) / 1.96
    # On the log scale, so that chains which disagree by far give an error as large.
    by_chain = stats.sem(logsumexp(log_inverse, axis=1))
    return float(-mean), float(max(by_batch, by_chain))


def judge(
    sampled: Fit,
    log_masses: np.ndarray,
    log_shares: np.ndarray,
    target_error: float,
    seconds: float,
) -> Evidence:
    """Check an estimate against the chains' mixing and the lower bounds."""
    estimate, error = pool(log_masses, log_shares)
    replicates = log_masses - logsumexp(log_shares, axis=1) + np.log(log_shares.shape[1])
    certain = max(sampled.best.log_joint, *log_masses)
    # A chain that stays in one mode estimates that mode's mass, which the evidence must exceed.
    # One chain's word is enough to cast doubt, but it takes two to state a bound.
    *_, second, highest = sorted(map(_mode_bound, log_masses, log_shares))
    bound = float(max(certain, second))

    if np.isnan(log_shares).any():
        problem = "the budget ran out before the posterior was pinned down"
    elif not sampled.diagnostics.modes_agree:
        problem = "the chains sit in different modes"
    elif error > MAX_RELIABLE_ERROR:
        problem = "the chains' estimates disagree"
    elif estimate + 2 * error < max(certain, highest) - _MASS_ERROR:
        problem = "the estimate falls below the mass of a mode that was found"
    else:
        problem = ""
    if problem:
        larger = 3 * max(sampled.settings.max_sweeps or 0, _LEAST_ALLOWANCE)
        note = f"Unreliable, so only a lower bound: {problem}. Try max_sweeps of {larger:,}."
        value, error = bound, error if np.isfinite(error) else np.nan
    else:
        reached = "reached" if error <= target_error else "not reached within the budget"
        note = f"From {len(replicates)} chains; the target error {target_error:g} was {reached}."
        if not sampled.diagnostics.converged:
            note += " They mixed enough for this, but not for the fit's own probabilities."
        value = max(estimate, certain)
        bound = min(bound, value)
    own = tuple(map(float, replicates))
    return Evidence(float(value), error, "pinning", not problem, bound, note, sampled, own, seconds)


def _mode_bound(log_mass: float, log_shares: np.ndarray) -> float:
    """One chain's estimate, less its one-sided 99.5% margin."""
    if not np.isfinite(log_shares).all():
        return log_mass
    shares = np.exp(log_shares - log_shares.max())
    margin = stats.t.ppf(0.995, len(shares) - 1) * stats.sem(shares)
    return float(log_mass - log_shares.max() - np.log(shares.mean() + margin))
