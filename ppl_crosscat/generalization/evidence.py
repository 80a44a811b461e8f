"""The marginal likelihood of people's responses, and whether it can be trusted."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.generalization.sampling.importance import Importance
from ppl_crosscat.runner.compiling import one_to_a_core
from ppl_crosscat.runner.progress import progress_bar

_FIRST, _MOST = 8, 64  # batches
_MAX_SHARE = 0.05  # of all the weight, that one draw may have
_DOUBT = 200


class Estimate(NamedTuple):
    value: float
    error: float
    lower_bound: float
    replicates: tuple[float, ...]
    problem: str
    by_participant: pd.DataFrame | None


def estimate(fit: TrialsFit, target_error: float, progress: bool | None) -> Estimate:
    """Take batches until the error is reached and no draw dominates, or there are too many."""
    sampler = Importance(fit.population, fit.points, fit.settings.seed)
    batches: list = []
    bar = progress_bar(progress, " batches")
    with bar, one_to_a_core(_FIRST) as pool:
        while True:
            for batch in pool.map(sampler.batch, sampler.rng.integers(2**63, size=_FIRST)):
                batches.append(batch)
                bar.update()
            means, squares, largest = np.moveaxis(np.array(batches), 1, 0)
            count = len(means) * sampler.batch_size
            mean, square = (logsumexp(x, 0) - np.log(len(x)) for x in (means, squares))
            # From all the weights, and from the spread between the batches.
            variances = np.expm1(square - 2 * mean) / count, stats.sem(np.exp(means - mean)) ** 2
            error = float(np.sqrt(np.sum(variances, 1).max()))
            dominant = np.exp(largest.max(0) - mean).max() / count > _MAX_SHARE
            hopeless = not fit.diagnostics.modes_agree
            if (error <= target_error and not dominant) or len(batches) >= _MOST or hopeless:
                break
    problem = "one draw has too much of the importance weight" * bool(dominant)
    # By Markov's inequality, an unbiased estimate is this much too high once in 200 times at most.
    bound = float(mean.sum() - np.log(_DOUBT))
    own = {"log_evidence": mean, "error": np.sqrt(np.max(variances, 0))}
    each = (
        None if fit.population.pooled else pd.DataFrame(own, fit.posterior.indexes["participant"])
    )
    return Estimate(float(mean.sum()), error, bound, tuple(means.sum(1).tolist()), problem, each)
