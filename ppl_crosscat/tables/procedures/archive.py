"""Every mode that any search has reached, scored for every feature.

A procedure asks about many subsets that differ in a few features, and a mode that is hard to
reach for one of them is often found for another.
"""

from collections.abc import Iterable

import numpy as np

from ppl_crosscat.language.procedures import BestSorts
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.library import sort_hashes
from ppl_crosscat.tables.posterior.target import Target
from ppl_crosscat.tables.procedures.runs import BATCH

TIE = 1e-7  # nats


class Archive:
    def __init__(self, target: Target, call: Compiler) -> None:
        self.target, self.call = target, call
        n_objects, _, n_features = target.statistics.shape
        self.sorts = np.zeros((0, n_objects), np.int16)
        self.log_prior, self.fits = np.zeros(0), np.zeros((0, n_features))
        self.constants = 0 if target.constants is None else np.asarray(target.constants).sum(0)
        self.add(np.zeros((1, n_objects), np.int16), 1)

    def add(self, sorts: np.ndarray, n_slots: int) -> None:
        hashes, first = np.unique(sort_hashes(sorts), return_index=True)
        new = sorts[first[~np.isin(hashes, sort_hashes(self.sorts))]]
        log_priors, fits = [self.log_prior], [self.fits]
        for part in (new[start : start + BATCH] for start in range(0, len(new), BATCH)):
            padded = np.pad(part, ((0, BATCH - len(part)), (0, 0)))
            log_prior, fit = self.call(Target.score_sorts, self.target, padded, n_slots=n_slots)
            log_priors.append(np.asarray(log_prior)[: len(part)])
            fits.append(np.asarray(fit)[: len(part)])
        self.sorts = np.concatenate([self.sorts, new])
        self.log_prior, self.fits = np.concatenate(log_priors), np.concatenate(fits)

    def scores(self, subsets: np.ndarray) -> np.ndarray:
        """(subsets, sorts)."""
        return self.log_prior + subsets.astype(float) @ self.fits.T

    def best(self, subsets: np.ndarray, agreed: Iterable[bool]) -> list[BestSorts]:
        tops = (scores > scores.max() - TIE for scores in self.scores(subsets))
        pairs = zip(tops, agreed, strict=True)
        return [BestSorts(self.sorts[top], self.fits[top] + self.constants, x) for top, x in pairs]

    def leaders(self, subsets: np.ndarray, count: int) -> np.ndarray:
        """(subsets, count, objects): the best sorts for each, repeated if there are too few."""
        order = np.argsort(-self.scores(subsets), axis=1, kind="stable")
        return self.sorts[order[:, np.arange(count) % order.shape[1]]]
