"""Counting, listing and summing over the partitions of a small set."""

from collections.abc import Callable

import numpy as np


def count_partitions(n_items: int, max_groups: int, cap: int) -> int:
    """The number of partitions into at most `max_groups`, or some number above `cap`."""
    by_groups = [1]
    for _ in range(n_items):
        padded = [0, *by_groups, 0]
        by_groups = [padded[k] + k * padded[k + 1] for k in range(len(padded) - 1)]
        by_groups = by_groups[: max_groups + 1]
        if sum(by_groups) > cap:
            break
    return sum(by_groups)


def all_partitions(n_items: int, max_groups: int) -> np.ndarray:
    """(partitions, items), with groups numbered in order of first appearance."""
    labels = np.zeros((1, 1), np.int8)
    for _ in range(n_items - 1):
        options = np.minimum(labels.max(1) + 2, max_groups)
        rows, label = np.nonzero(np.arange(max_groups) < options[:, None])
        labels = np.column_stack([labels[rows], label.astype(np.int8)])
    return labels


def all_subsets(n_items: int) -> np.ndarray:
    """(subsets, items): row i holds the bits of i."""
    return (np.arange(2**n_items)[:, None] >> np.arange(n_items)) & 1


class SubsetSums:
    """Combines a log weight per subset over all partitions of each subset, in 3^n steps.

    `totals[k, A]` combines, over the partitions of A into k groups, the sum of their weights:
    by `np.logaddexp` for a total probability, or by `np.maximum` for the best.
    """

    def __init__(self, weights: np.ndarray, max_groups: int, combine: np.ufunc) -> None:
        self.weights = weights
        self.totals = np.full((max_groups + 1, len(weights)), -np.inf)
        self.totals[0, 0] = 0
        for subset in range(1, len(weights)):
            groups = self._first_groups(subset)
            terms = weights[groups] + self.totals[:-1, subset ^ groups]
            self.totals[1:, subset] = combine.reduce(terms, axis=1)

    def _first_groups(self, subset: int) -> np.ndarray:
        """Every part of `subset` that holds its lowest member."""
        parts = np.arange(subset + 1)
        return parts[((parts & ~subset) == 0) & ((parts & subset & -subset) != 0)]

    def choose(self, n_groups: int, select: Callable[[np.ndarray], int]) -> list[int]:
        """One partition of the whole set, taking each group by `select(log weights)`."""
        left, chosen = len(self.weights) - 1, []
        for remaining in reversed(range(n_groups)):
            groups = self._first_groups(left)
            terms = self.weights[groups] + self.totals[remaining, left ^ groups]
            chosen.append(int(groups[select(terms)]))
            left ^= chosen[-1]
        return chosen
