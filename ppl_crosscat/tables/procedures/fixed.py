"""A solver that does not search, on which a procedure is tried to see whether it has changed."""

import numpy as np
from scipy.special import logsumexp

from ppl_crosscat.language.model import Model
from ppl_crosscat.language.procedures import BestSorts
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.procedures.archive import Archive

_SORTS, _MOST_ASKED = 24, 6


class SeenEnough(BaseException):
    """A procedure might never finish on such poor sorts. Its own handlers must not catch this."""


class FixedSolver:
    def __init__(self, model: Model, call: Compiler, seen: list[np.ndarray]) -> None:
        """The scores of its sorts, and each subset that it is asked about, are added to `seen`."""
        posterior, self.seen = Posterior(model), seen
        self.archive = Archive(call(target_of, posterior.builder()), call)
        n_objects = len(model.table.objects)
        sorts = np.random.default_rng(0).integers(min(3, n_objects), size=(_SORTS, n_objects))
        self.archive.add(sorts.astype(np.int16), posterior.likely_slots.categories)
        seen.append(self.archive.log_prior + self.archive.fits.sum(1))

    def best(self, subsets: np.ndarray) -> list[BestSorts]:
        self.seen.append(subsets)
        if len(self.seen) > _MOST_ASKED:
            raise SeenEnough
        return self.archive.best(subsets, [True] * len(subsets))

    def log_evidence(self, subsets: np.ndarray) -> np.ndarray:
        return logsumexp(self.archive.scores(subsets), axis=1)
