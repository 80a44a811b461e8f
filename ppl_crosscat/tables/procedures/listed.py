"""Sorts for many subsets by enumeration."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.procedures import BestSorts
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.exact.enumeration import score_every_sort
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.procedures.archive import TIE

MAX_LISTED = 10  # objects, and features


def listable(shape: tuple[int, int]) -> bool:
    return max(shape) <= MAX_LISTED


class ListedSolver:
    def __init__(self, model: Model, call: Compiler) -> None:
        if not listable(model.table.shape):
            raise InputError(
                f"Exact answers for a procedure need at most {MAX_LISTED} objects and "
                f"{MAX_LISTED} features. Use method mcmc."
            )
        self.model, posterior = model, Posterior(model)
        target, self.n_slots = call(target_of, posterior.builder()), posterior.most_slots.categories
        self.sorts, self.log_prior, self.fits = score_every_sort(call, target, self.n_slots)
        if target.constants is not None:
            self.fits = self.fits + np.asarray(target.constants).sum(0)

    def scores(self, subsets: np.ndarray) -> Iterator[np.ndarray]:
        """For each subset, log p(sort, its cells) for every sort."""
        return (self.log_prior + self.fits @ subset for subset in subsets.astype(float))

    def best(self, subsets: np.ndarray) -> list[BestSorts]:
        tops = (scores > scores.max() - TIE for scores in self.scores(subsets))
        return [BestSorts(self.sorts[top], self.fits[top], True) for top in tops]

    def log_evidence(self, subsets: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(subsets, axis=0, return_inverse=True)
        return np.array(list(map(logsumexp, self.scores(distinct))))[which]
