"""A cross-check of the single system model's sampler (Shafto et al. 2011, footnote 10)."""

import numpy as np

from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.priors import DirichletProcess
from ppl_crosscat.language.procedures import Learners, Outcome, Sorter, procedure


@procedure
def relaxed_importance(
    learners: Learners, alpha: float = 0.5, delta: float = 0.25, power: float = 0.7
) -> Outcome:
    """Draw with the likelihood raised to `power`, and weigh each draw by the rest of it."""
    if not (isinstance(power, int | float) and 0 < power <= 1):
        raise ProgramError(f"power must be above 0 and at most 1, not {power!r}.")
    everything = np.zeros((len(learners), len(learners.table.features)), int)
    sorter = Sorter(DirichletProcess(alpha), BetaBernoulli(delta))
    return Outcome(sorter, everything, power=float(power))
