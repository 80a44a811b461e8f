"""Attending to a random subset of the features (Shafto et al. 2011, Equation 9)."""

import numpy as np

from ppl_crosscat.errors import one_of
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.priors import DirichletProcess
from ppl_crosscat.language.procedures import Learners, Outcome, Sorter, procedure
from ppl_crosscat.models.subsets import attending, choose_size, grow, has_room


@procedure
def subset_attention(
    learners: Learners,
    alpha: float = 0.5,
    delta: float = 0.25,
    max_size: int = 10,
    weighting: str = "subset",
) -> Outcome:
    """Draw a subset by its Chinese restaurant weight, and categorize by it alone.

    `weighting` "size" gives that weight to each size and not to each subset. "joint" also
    weighs a subset by the evidence of its cells.
    """
    one_of("weighting", weighting, ("subset", "size", "joint"))
    sorter = Sorter(DirichletProcess(alpha), BetaBernoulli(delta))
    choose_size(learners, alpha, max_size, weighting)
    learners["chosen"] = np.zeros((1, len(learners.table.features)), bool)
    grow(learners, lambda: has_room(learners))
    if weighting == "joint":
        learners.weigh(learners.log_evidence(sorter, learners["chosen"]))
    return attending(learners, sorter)
