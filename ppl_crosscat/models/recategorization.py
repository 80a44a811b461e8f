"""Repeated recategorization (Shafto et al. 2011, Appendix A)."""

import itertools
from collections.abc import Sequence

import numpy as np

from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.priors import DirichletProcess
from ppl_crosscat.language.procedures import Learners, Outcome, Sorter, procedure
from ppl_crosscat.models.subset_search import TENTHS
from ppl_crosscat.models.subsets import fractions


@procedure
def recategorization(
    learners: Learners, alpha: float = 0.5, delta: float = 0.25, cutoffs: Sequence[float] = TENTHS
) -> Outcome:
    """Categorize, set aside the features that the best categories explain, and repeat.

    A feature's goodness is its probability over that of the best explained one.
    """
    sorter = Sorter(DirichletProcess(alpha), BetaBernoulli(delta))
    limits = fractions("cutoffs", cutoffs)
    learners["cutoff"] = limits[learners.choose(np.ones(len(limits)))]
    learners["system"] = np.zeros((1, len(learners.table.features)), int)
    for stage in itertools.count():
        if not (learners["system"] == stage).any():
            break
        fits = learners.best_fits(sorter, learners["system"] == stage)
        left = learners["system"] == stage
        best = fits.max(1, keepdims=True, where=left, initial=fits.min())
        goodness = np.exp(np.minimum(fits - best, 0))
        learners["system"] += left & (goodness < learners["cutoff"][:, None] - 1e-9)
    return Outcome(sorter, learners["system"], nested=True)
