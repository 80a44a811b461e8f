"""Spot a system whose categories are the product of two sorts, from its totals alone."""

import numpy as np
from numpy.random import Generator

from ppl_crosscat.inference.blocked.bench import Bench, System

_ROUNDS = 5


def two_sides(
    rng: Generator, bench: Bench, system: System, features: np.ndarray
) -> tuple[np.ndarray, float]:
    """Cluster features by the squared correlation of their means over the categories.

    Gives the second side, and the likeness between the sides over that within them, which is
    near 0 for a product. Sides are summed up by category, so no pair of features is visited.
    """
    columns = np.flatnonzero((bench.matrix.owners >= 0) & features[bench.matrix.owners])
    owners, totals, sizes = bench.matrix.owners[columns], system.totals[:, columns], system.sizes
    profiles = (totals - np.outer(sizes, totals.sum(0) / sizes.sum())) / np.sqrt(sizes)[:, None]
    profiles /= np.maximum(np.linalg.norm(profiles, axis=0), 1e-6)
    lumped = bench.fits(system.totals.sum(0, keepdims=True))[0]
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
