"""Spot a system that is the product of two sorts, and systems that are better as their product."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.random import Generator
from scipy.special import entr

from ppl_crosscat.tables.blocked.target import BlockedSystem, BlockedTarget

_ROUNDS = 5
_SAMPLE = 4096  # objects
_TRIPLES_AMONG = 16  # systems


def two_sides(
    rng: Generator, target: BlockedTarget, system: BlockedSystem, features: np.ndarray
) -> tuple[np.ndarray, float]:
    """Cluster features by the squared correlation of their means over the categories.

    Gives the second side, and the likeness between the sides over that within them, which is
    near 0 for a product. Sides are summed up by category, so no pair of features is visited.
    """
    columns = np.flatnonzero((target.matrix.owners >= 0) & features[target.matrix.owners])
    owners, totals, sizes = target.matrix.owners[columns], system.totals[:, columns], system.sizes
    profiles = (totals - np.outer(sizes, totals.sum(0) / sizes.sum())) / np.sqrt(sizes)[:, None]
    profiles /= np.maximum(np.linalg.norm(profiles, axis=0), 1e-6)
    lumped = target.fits(system.totals.sum(0, keepdims=True))[0]
    strength = features * np.maximum(system.fits.sum(0) - lumped, 1e-3)
    depth = np.maximum(np.bincount(owners, minlength=len(features)), 1)

    def likeness(side: np.ndarray) -> np.ndarray:
        weights = (side * strength / depth)[owners]
        spread = (profiles * weights) @ profiles.T / weights.sum()
        return np.bincount(owners, (profiles * (spread @ profiles)).sum(0), len(features)) / depth

    def one_of(weights: np.ndarray) -> np.ndarray:
        return rng.multinomial(1, weights / weights.sum()).astype(bool)

    first = one_of(strength)
    other = one_of(strength * ~first / (likeness(first) + 0.01) ** 2)
    sides = first, other
    for _ in range(_ROUNDS):
        near = [likeness(side) for side in sides]
        second = features & ((near[1] > near[0]) | other) & ~first
        sides = features & ~second, second
    means = np.array(near) @ (np.array(sides) * strength).T / (np.array(sides) @ strength)
    return second, means[0, 1] / np.sqrt(means[0, 0] * means[1, 1] + 1e-12)


def product(sorts: Sequence[np.ndarray]) -> np.ndarray:
    """The sort in which two objects share a category only if they do in all of these."""
    codes = np.ravel_multi_index(tuple(sorts), [sort.max() + 1 for sort in sorts])
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)


def entangled(
    rng: Generator, systems: Sequence[BlockedSystem], n_features: np.ndarray
) -> list[int]:
    """The two or three systems whose sorts tell most about each other, if enough to pay for
    their features' extra parameters. Two sorts can fix a third, though each alone says nothing.
    """
    n_objects, numbers = len(systems[0].labels), range(len(systems))
    some = rng.integers(n_objects, size=_SAMPLE) if n_objects > _SAMPLE else slice(None)
    sorts = [system.labels[some] for system in systems]

    def cost(group: tuple[int, ...]) -> float:
        counts = np.bincount(product([sorts[i] for i in group]))
        parameters = (
            n_features[list(group)].sum() * np.log1p(n_objects * counts / counts.sum()).sum() / 4
        )
        return n_objects * entr(counts / counts.sum()).sum() + parameters

    apart = [cost((index,)) for index in numbers]
    groups = [
        *combinations(numbers, 2),
        *combinations(numbers if len(systems) <= _TRIPLES_AMONG else (), 3),
    ]
    gains = {group: sum(apart[i] for i in group) - cost(group) for group in groups}
    best = max(gains, key=gains.__getitem__, default=())
    return list(best) if best and gains[best] > 0 else []
