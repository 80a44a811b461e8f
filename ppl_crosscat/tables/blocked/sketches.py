"""Soft sorts, whose scores estimate the mass of a whole mode. Warm-up improves them greedily.

A sort's own log joint would favour crisp categories over true ones that overlap. Here objects
are shared among categories and their entropy is added (Cheeseman and Stutz 1996).
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ppl_crosscat.tables.blocked.target import BlockedSystem, BlockedTarget

_STEPS = 12
_SINGLE_TRIALS = 2


class Sketch(NamedTuple):
    system: BlockedSystem  # sizes and totals are expected values, and the labels are one draw
    entropy: float

    def score(self, target: BlockedTarget, features: np.ndarray) -> float:
        sizes = np.maximum(self.system.sizes, 1)
        fit = self.system.fits[:, features].sum()
        return target.over_objects.log_prob(sizes, len(self.system.labels)) + fit + self.entropy


def refined(
    rng: Generator,
    target: BlockedTarget,
    features: np.ndarray,
    sizes: np.ndarray,
    totals: np.ndarray,
    places: np.ndarray | slice = slice(None),
) -> Sketch:
    return Sketch(*target.soften(rng, features, places, sizes, totals, _STEPS))


def fresh(rng: Generator, target: BlockedTarget, features: np.ndarray, n_objects: int) -> Sketch:
    """From dealing a few of the objects."""
    dealt, _ = target.deal(rng, features, rng.permutation(len(target.objects))[:n_objects])
    return refined(rng, target, features, dealt.sizes, dealt.totals)


def with_splits(
    rng: Generator, target: BlockedTarget, features: np.ndarray, sketch: Sketch
) -> Sketch:
    """Try to part each category's members, starting from two of them."""
    seats, system = target.over_objects, sketch.system
    parts = list(zip(system.sizes, system.totals, strict=True))
    ends = np.cumsum(np.bincount(system.labels, minlength=len(parts)))
    for label, members in enumerate(np.split(np.argsort(system.labels, kind="stable"), ends[:-1])):
        if len(members) < 2 or len(parts) >= seats.most:
            continue
        seeds = target.matrix.rows[target.objects[rng.choice(members, 2, replace=False)]]
        (_, sizes, totals, fits), entropy = refined(
            rng, target, features, np.ones(2), seeds.astype(float), members
        )
        if len(sizes) == 2 and sizes.min() >= 1:
            prior = (
                seats.log_open(len(parts)) + seats.log_sizes(sizes) - seats.log_sizes(sizes.sum())
            )
            whole = target.fits(totals.sum(0, keepdims=True))
            if prior + entropy + fits[:, features].sum() > whole[:, features].sum():
                parts[label] = sizes[0], totals[0]
                parts.append((sizes[1], totals[1]))
    if len(parts) == len(system.sizes):
        return sketch
    new = refined(rng, target, features, *map(np.array, zip(*parts, strict=True)))
    return max(sketch, pruned(rng, target, features, new), key=lambda s: s.score(target, features))


def pruned(rng: Generator, target: BlockedTarget, features: np.ndarray, sketch: Sketch) -> Sketch:
    """Merge categories, many pairs at a time if that helps, until no trial does."""
    while len(sketch.system.sizes) > 1:
        pairs, (_, sizes, totals, _) = _promising(target, features, sketch.system), sketch.system
        trials = ([pairs] if len(pairs) > 1 else []) + [[pair] for pair in pairs[:_SINGLE_TRIALS]]
        for trial in trials:
            into = np.arange(len(sizes))
            for gone, kept in trial:
                into[gone] = kept
            joins = (np.unique(into)[:, None] == into).astype(float)
            new = refined(rng, target, features, joins @ sizes, joins @ totals)
            if new.score(target, features) > sketch.score(target, features):
                sketch = new
                break
        else:
            break
    return sketch


def _promising(
    target: BlockedTarget, features: np.ndarray, system: BlockedSystem
) -> list[tuple[int, int]]:
    """Disjoint pairs of a category and the likeliest other home for its members, best first.

    Members may scatter once a category has gone, so a small loss does not rule a pair out.
    """
    seats, sizes = target.over_objects, np.maximum(system.sizes, 1)
    nearest, fits = target.nearest(features, system)
    own = system.fits[:, features].sum(1) + seats.log_each(sizes)
    merged = fits[:, features].sum(1) + seats.log_each(sizes + sizes[nearest])
    gains = merged - own - own[nearest] - seats.log_open(len(sizes) - 1)
    pairs: list[tuple[int, int]] = []
    for gone in np.argsort(-gains):
        if gains[gone] > 0 and not np.isin([gone, nearest[gone]], pairs).any():
            pairs.append((gone, nearest[gone]))
    return pairs
