"""How alike two features are, when each is taken as a partition of the objects."""

import itertools

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError

INDICES = ("rand", "adjusted_rand", "wallace")
_MAX_VALUES = 32


def feature_similarity(table: Table, index: str) -> np.ndarray:
    """(features, features), each pair over the objects that have both values."""
    values = np.unique(table.values[table.observed])
    if len(values) > _MAX_VALUES:
        raise InputError(
            f"The similarity of features needs cells with at most {_MAX_VALUES} different values."
        )
    seen, has = table.observed.astype(float), [(table.values == x).astype(float) for x in values]
    total = _pairs(seen.T @ seen)
    first = sum((_pairs(each.T @ seen) for each in has), 0 * total)
    both = sum((_pairs(a.T @ b) for a, b in itertools.product(has, repeat=2)), 0 * total)
    return agreement(index, both, first, first.T, total)


def agreement(
    index: str, both: np.ndarray, first: np.ndarray, second: np.ndarray, total: np.ndarray
) -> np.ndarray:
    """An index from the pairs that are together in both partitions, in each, and all pairs."""
    chance = first * second / np.maximum(total, 1)
    above, below = {
        "rand": (total + 2 * both - first - second, total),
        "adjusted_rand": (both - chance, (first + second) / 2 - chance),
        "wallace": (both, np.sqrt(first * second)),
    }[index]
    # An index is 0 / 0 only between trivial partitions, or where no pair is seen.
    alike = (total > 0) & (first == second)
    return np.where(below > 0, above / np.where(below > 0, below, 1), alike)


def _pairs(counts: np.ndarray) -> np.ndarray:
    return counts * (counts - 1) / 2
