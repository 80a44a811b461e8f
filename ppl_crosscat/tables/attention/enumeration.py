"""The exact posterior of a small table under `Attention`."""

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.exact.enumeration import Enumeration, Exact, pick_by
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.posterior import Posterior

_LUMPED = 0  # the place of the sort with one category


class AttentionEnumeration(Enumeration):
    """A solution is the attended subset and its sort. The last subset holds every feature."""

    def __init__(self, posterior: Posterior, max_systems: int | None = None) -> None:
        if max_systems is not None:
            raise InputError("max_systems does not apply under Attention, which has at most two.")
        super().__init__(posterior)
        ignored = (1 - self.subsets) @ self.fits[_LUMPED]
        rest = self.subset_prior[::-1] + self.count_prior[-1] + ignored
        self.log_rest = np.append(rest[:-1], self.count_prior[1])  # all but the attended system
        self.by_subset = self.log_rest + self.sums.weights
        self.parted = np.arange(len(self.subsets)) < len(self.subsets) - 1

    def probabilities(self) -> Exact:
        chance, attended = softmax(self.by_subset), self.subsets.T
        weights = np.vstack([1 / (1 + self.parted), attended]) * chance
        sorts = self.mix_sorts(weights)
        sorts[:, _LUMPED] += np.maximum(1 - weights.sum(1), 0)
        same = sum((side * chance) @ side.T for side in (attended, 1 - attended))
        n_systems = np.array([chance[-1], chance[:-1].sum()])[: len(attended)]
        evidence = float(logsumexp(self.by_subset))
        by_sort, is_system = (self.sorts, sorts[0], sorts[1:]), chance + chance[::-1]
        return Exact(evidence, n_systems, np.minimum(same, 1), *by_sort, is_system)

    def best(self) -> Draws:
        subsets = np.arange(1, len(self.subsets))
        peaks = np.concatenate([scores.argmax(1) for _, scores in self._chunks()])[1:]
        sorts = np.concatenate([peaks, np.full_like(peaks, _LUMPED)])
        solutions = self._as_draws(np.tile(subsets, 2), sorts)
        return solutions[solutions.log_joint.argmax()]

    def sample(self, rng: np.random.Generator, chains: int, draws: int) -> Draws:
        subsets = pick_by(rng, self.by_subset, chains * draws)
        sorts = np.zeros_like(subsets)
        for subset, count in zip(*np.unique(subsets, return_counts=True), strict=True):
            sorts[subsets == subset] = pick_by(rng, self._scores(subset), count)
        return self._as_draws(subsets, sorts)[np.arange(chains * draws).reshape(chains, draws)]

    def _as_draws(self, subsets: np.ndarray, sorts: np.ndarray) -> Draws:
        attended = self.subsets[subsets]
        own = self.subset_prior[subsets] + self.sort_prior[sorts]
        either = np.log(2) * (self.parted[subsets] & (sorts == _LUMPED))
        score = self.log_rest[subsets] + own + (attended * self.fits[sorts]).sum(1) + either
        # The system of the first feature is numbered 0.
        rows = np.stack([attended[:, 0], 1 - attended[:, 0]], axis=1)
        categories = rows[..., None] * self.sorts[sorts, None]
        return Draws.from_slots((attended != attended[:, :1]).astype(int), categories, score)
