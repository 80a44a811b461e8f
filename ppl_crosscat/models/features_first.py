"""Clustering the features before the objects (Shafto et al. 2011, footnote 5)."""

from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.priors import DirichletProcess
from ppl_crosscat.language.procedures import Learners, Outcome, Sorter, procedure


@procedure
def features_first(learners: Learners, alpha: float = 0.5, delta: float = 0.25) -> Outcome:
    """Take the most probable clusters of the features, and categorize by each cluster."""
    sorter = Sorter(DirichletProcess(alpha), BetaBernoulli(delta))
    return Outcome(sorter, learners.best_grouping(sorter))
