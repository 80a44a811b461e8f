"""Importance sampling as an `EvidenceEstimator` of people's responses."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import logsumexp

from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.generalization.sampling.importance import Importance, Sums
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.evidence import Replicates
from ppl_crosscat.runner.progress import progress_bar
from ppl_crosscat.runner.rounds import RunOptions

_AT_A_TIME, _MOST = 8, 64  # batches
_MAX_SHARE = 0.05  # of all the weight, that one draw may have


class ImportanceEstimator:
    """Each batch is a run. With no pooling, each participant's evidence is a factor of its own."""

    method, unit, least_sweeps = "importance sampling", "batches", 0

    def __init__(self, fit: TrialsFit, options: RunOptions) -> None:
        self.fit, self.options = fit, options

    def replicates(self) -> Iterator[Replicates]:
        fit, batches = self.fit, list[Sums]()
        importance = Importance(fit.population, fit.points, fit.settings.seed)
        workers = Chains[None](importance, (), self.options.executor)
        with progress_bar(self.options.progress, " batches") as bar:
            while len(batches) < _MOST:
                seeds = importance.rng.integers(2**63, size=_AT_A_TIME)
                batches += workers.map(partial(importance.batch, seed) for seed in seeds)
                bar.update(_AT_A_TIME)
                means, squares, largest = np.moveaxis(np.array(batches), 1, 0)
                count = len(means) * importance.batch_size
                mean, square = (logsumexp(x, 0) - np.log(len(x)) for x in (means, squares))
                dominant = np.exp(largest.max(0) - mean).max() / count > _MAX_SHARE
                yield Replicates(
                    means[:, None],
                    variances=np.expm1(square - 2 * mean) / count,
                    problem="one draw has too much of the importance weight" if dominant else "",
                    factors=None if fit.population.pooled else fit.posterior.indexes["participant"],
                )
