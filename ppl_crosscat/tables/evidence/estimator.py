"""The chains' separate estimates of the evidence, and how they are pooled."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from ppl_crosscat.runner.executors import Executor
from ppl_crosscat.runner.progress import stages
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.evidence.pinning import Pinning
from ppl_crosscat.tables.evidence.splitting import PARTICLES
from ppl_crosscat.tables.overlap.pinning import OverlapPinning
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.result import TableFit

LEAST_ALLOWANCE = 30_000
_BATCHES = 4  # for each chain at a time
_COST_MARGIN = 1.1  # so that a round which is begun is seldom cut off by the budget


class Replicates(NamedTuple):
    log_masses: np.ndarray  # (chains,): log p(table, A)
    log_shares: np.ndarray  # (chains, batches): estimates of log P(A | table)
    mass_errors: np.ndarray  # (chains,)

    @property
    def mass_error(self) -> float:
        return float(np.linalg.norm(self.mass_errors) / len(self.mass_errors))

    def pooled(self) -> tuple[float, float]:
        """The log evidence and its standard error.

        Each batch is nearly unbiased for 1 / p(table), so they are averaged on that scale. Four
        chains say little about their own spread, so the error is never below that of the batches.
        """
        if not np.isfinite(self.log_masses).all():
            return np.nan, np.inf
        log_inverse = self.log_shares - self.log_masses[:, None]
        if np.isnan(log_inverse).any() or not np.isfinite(log_inverse).any(1).all():
            return np.nan, np.inf
        mean = logsumexp(log_inverse) - np.log(log_inverse.size)
        ratios = np.exp(log_inverse - mean)
        by_batch = stats.sem(ratios, axis=None) * stats.t.ppf(0.975, ratios.size - 1) / 1.96
        # On the log scale, so that chains which disagree by far give an error as large.
        by_chain = stats.sem(logsumexp(log_inverse, axis=1))
        return float(-mean), float(max(np.hypot(by_batch, self.mass_error), by_chain))


def _weigh(chain: Chain, draws: Draws) -> tuple[float, float]:
    kind = OverlapPinning if chain.model.overlaps else Pinning
    chain.aides["pinning"] = pinning = kind(chain, draws[chain.number])
    return pinning.log_mass, pinning.mass_error


def pin(
    sampled: TableFit, target_error: float, progress: bool | None, executor: Executor | None = None
) -> Replicates:
    """Take batches until the target error or the budget is reached."""
    chains, settings = sampled.resume_chains(executor), sampled.settings
    # The first round may take twice this, since without it there is no estimate at all.
    allowance = max((settings.max_sweeps or 0) // 2, LEAST_ALLOWANCE)
    end, n_draws = settings.sweeps + allowance, _BATCHES * PARTICLES
    thin = min(settings.thin, allowance // (4 * n_draws))

    def left() -> int:
        return end - max(chain.sweeps for chain in chains.members)

    def shares(draws: Draws, end: int) -> np.ndarray:
        parts = np.array_split(np.arange(draws.log_joint.shape[1]), _BATCHES)

        def batches(chain: Chain) -> list[float]:
            pinning, own = chain.aides["pinning"], draws[chain.number]
            return [pinning.log_probability(own[part], end - chain.sweeps) for part in parts]

        return np.array(chains.each(batches))

    with stages(chains, progress) as stage:
        stage("estimating the evidence", allowance, 0)
        masses, errors = np.transpose(chains.each(partial(_weigh, draws=sampled.run.draws)))
        found = Replicates(masses, shares(sampled.run.draws, end + allowance), errors)
        cost = _COST_MARGIN * (allowance - left()) + n_draws * thin
        # More draws only sharpen an estimate from chains that mix, and do nothing for the masses.
        useful = sampled.diagnostics.modes_agree and found.mass_error < target_error
        while useful and cost <= left() and found.pooled()[1] > target_error:
            more = shares(chains.run(n_draws, thin).draws, end)
            if np.isnan(more).any():
                break
            found = found._replace(log_shares=np.hstack([found.log_shares, more]))
    return found
