"""Tables with planted systems, and the test of whether a solution recovers them."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, comb

DELTA = 0.25
ENOUGH = 0.95
_CEILING_DRAWS = 20


class Shape(NamedTuple):
    objects: int
    features: int
    categories: tuple[int, ...] = (4, 4, 4)  # of each system
    missing: float = 0.0


SHAPES = {
    "1000x100": Shape(1000, 100),
    "10000x100": Shape(10_000, 100),
    "100000x50": Shape(100_000, 50),
    "wide": Shape(200, 2000),
    "uneven": Shape(5000, 120, (2, 3, 5, 8, 12, 20), 0.2),
}


class Planted(NamedTuple):
    cells: np.ndarray  # int8 (objects, features), with -1 where missing
    systems: np.ndarray
    sorts: np.ndarray
    rates: np.ndarray  # (categories, features)

    @property
    def values(self):
        return np.where(self.cells < 0, np.float32("nan"), self.cells)


def plant(shape, seed):
    """Systems of equal size, each with categories of equal size."""
    rng = np.random.default_rng(seed)
    systems = rng.permutation(shape.features) % len(shape.categories)
    sorts = np.array([rng.permutation(shape.objects) % n for n in shape.categories])
    rates = rng.beta(DELTA, DELTA, (max(shape.categories), shape.features))
    cells = np.empty(shape[:2], np.int8)
    for feature, system in enumerate(systems):
        present = rng.random(shape.objects) < rates[sorts[system], feature]
        cells[:, feature] = np.where(rng.random(shape.objects) < shape.missing, -1, present)
    return Planted(cells, systems, sorts, rates)


def crossed(first, second):
    width = int(second.max()) + 1
    pairs = first.astype(int) * width + second
    return np.bincount(pairs, minlength=(int(first.max()) + 1) * width).reshape(-1, width)


def adjusted_rand(first, second):
    counts = crossed(first, second)
    both, rows, columns = (comb(x, 2).sum() for x in (counts, counts.sum(1), counts.sum(0)))
    chance = rows * columns / comb(len(first), 2)
    return (both - chance) / ((rows + columns) / 2 - chance)


def thresholds(truth):
    """The index to reach on the features, and then on each system's objects.

    Samplers return draws, so a ceiling is the lowest index of 20 draws given all else as planted.
    """
    rng, ones, zeros = np.random.default_rng(0), truth.cells == 1, truth.cells == 0

    def ceiling(labels, scores):
        draws = ((scores + rng.gumbel(size=scores.shape)).argmax(1) for _ in range(_CEILING_DRAWS))
        return min(ENOUGH, *(adjusted_rand(labels, draw) for draw in draws))

    fits, found = [], []
    for system, sort in enumerate(truth.sorts):
        own, members = truth.systems == system, np.eye(sort.max() + 1)[sort].T
        counts = DELTA + members @ ones, DELTA + members @ zeros
        fits.append((betaln(*counts) - betaln(DELTA, DELTA)).sum(0))
        rates = truth.rates[: len(members), own].T.clip(1e-15, 1 - 1e-15)
        found.append(ceiling(sort, ones[:, own] @ np.log(rates) + zeros[:, own] @ np.log1p(-rates)))
    return np.array([ceiling(truth.systems, np.transpose(fits)), *found])


def indices(truth, systems, sorts):
    """A planted system is set against the one that has most of its features."""
    homes = crossed(truth.systems, systems).argmax(1)
    pairs = [(truth.systems, systems), *zip(truth.sorts, (sorts[s] for s in homes), strict=True)]
    return np.array([adjusted_rand(np.asarray(a), np.asarray(b)) for a, b in pairs])
