"""Warm-up on a large table: find the structure on a subsample, and let the subsample grow.

Among a few objects every trial is cheap. Each chain has its own subsample and its own start.
"""

import numpy as np
from numpy.random import Generator

from ppl_crosscat.runner.chains import count_sweeps
from ppl_crosscat.tables.blocked.factors import entangled, product, two_sides
from ppl_crosscat.tables.blocked.sketches import Sketch, fresh, pruned, refined, with_splits
from ppl_crosscat.tables.blocked.target import (
    MAX_CATEGORIES,
    BlockedSolution,
    BlockedTarget,
    by_appearance,
)

_FIRST_OBJECTS, _GROWTH = 96, 4
_SEED_FEATURES, _SEED_OBJECTS, _TRIAL_OBJECTS = 10, 48, 256
_ROUNDS = 20  # at one size
_RELATED = 0.3  # two sides as alike as this are not tried as two systems
_CHEAP = 8192  # objects; among more, only a system that has gained categories is divided
_DISSOLVING = 2.0  # the most fit that a trial may lose, over the cost of the sort that it saves


class Ascent:
    """A greedy search. It reports 0 sweeps between its steps, which lets Ctrl-C stop it."""

    def __init__(self, rng: Generator, target: BlockedTarget) -> None:
        self.rng, self.target = rng, target
        self.homes = np.zeros_like(target.matrix.places)
        self.sketches: list[Sketch] = []

    def from_scratch(self, n_systems: int) -> "Ascent":
        rng, target, everyone = self.rng, self.target, self.target.objects
        shuffled, sizes = rng.permutation(everyone), [len(everyone)]
        while sizes[0] >= _GROWTH * _FIRST_OBJECTS:
            sizes.insert(0, sizes[0] // _GROWTH)
        place = rng.permutation(len(self.homes))
        n_systems = min(n_systems, target.over_features.most, len(place))
        self.homes, seeds = place % n_systems, place < n_systems * _SEED_FEATURES
        try:
            target.objects = shuffled[: sizes[0]]
            self.sketches = [
                fresh(rng, target, seeds & own, _SEED_OBJECTS) for own in self._masks()
            ]
            self._rehouse()
            for size in sizes:
                target.objects = np.sort(shuffled[:size])
                self._settle()
        finally:
            target.objects = everyone
        return self

    def from_solution(self, solution: BlockedSolution) -> "Ascent":
        self.homes, self.sketches = solution.homes, [Sketch(s, 0.0) for s in solution.systems]
        self._settle()
        return self

    def solution(self) -> BlockedSolution:
        systems = (self.target.system(sketch.system.labels) for sketch in self.sketches)
        return BlockedSolution(self.homes, tuple(systems)).canonical()

    def score(self) -> float:
        own = zip(self.sketches, self._masks(), strict=True)
        systems = sum(sketch.score(self.target, features) for sketch, features in own)
        return self.target.over_features.log_prob(np.bincount(self.homes)) + systems

    def _masks(self) -> np.ndarray:
        return self.homes == np.arange(self.homes.max() + 1)[:, None]

    def _settle(self) -> None:
        self.sketches = list(map(self._improved, self.sketches, self._masks()))
        for _ in range(_ROUNDS):
            before = self.score()
            self._rehouse()
            while self._dissolve() or self._unite():
                count_sweeps(0)
            for index, features in enumerate(self._masks()):
                count_sweeps(0)
                old = self.sketches[index]
                self.sketches[index] = with_splits(self.rng, self.target, features, old)
                if len(self.target.objects) <= _CHEAP or self.sketches[index] is not old:
                    self._divide(index)
            if self.score() < before + 1 + 1e-4 * abs(before):
                break

    def _improved(self, sketch: Sketch, features: np.ndarray) -> Sketch:
        again = refined(self.rng, self.target, features, sketch.system.sizes, sketch.system.totals)
        return pruned(self.rng, self.target, features, again)

    def _fits(self) -> np.ndarray:
        """(systems, features), with the systems' seating weights."""
        seats = self.target.over_features.log_join(np.bincount(self.homes))
        return np.array([sketch.system.fits.sum(0) for sketch in self.sketches]) + seats[:, None]

    def _moved(self, homes: np.ndarray, splits: bool = False) -> tuple[np.ndarray, list[Sketch]]:
        (order, numbered), sketches = by_appearance(homes), []
        for index in order:
            sketch, features = self.sketches[index], homes == index
            if not np.array_equal(features, self.homes == index):
                sketch = self._improved(sketch, features)
                sketch = with_splits(self.rng, self.target, features, sketch) if splits else sketch
            sketches.append(sketch)
        return numbered, sketches

    def _rehouse(self) -> None:
        self.homes, self.sketches = self._moved(self._fits().argmax(0))

    def _attempt(self, homes: np.ndarray, sketches: list[Sketch]) -> bool:
        present, before = (self.homes, self.sketches), self.score()
        self.homes, self.sketches = homes, sketches
        if not (better := self.score() > before):
            self.homes, self.sketches = present
        return better

    def _dissolve(self) -> bool:
        """Try sending a system's features to the others."""
        if len(self.sketches) == 1:
            return False
        fits, masks = self._fits(), self._masks()
        others = np.where(masks, -np.inf, fits)
        losses = np.where(masks, fits - others.max(0), 0).sum(1)
        costs = [-sketch.score(self.target, masks[0] & False) for sketch in self.sketches]
        ratios = losses / np.maximum(costs, 1)
        return any(
            self._attempt(
                *self._moved(np.where(masks[i], others.argmax(0), self.homes), bool(ratios[i] > 1))
            )
            for i in np.argsort(ratios)[:2]
            if ratios[i] < _DISSOLVING
        )

    def _unite(self) -> bool:
        """Try the product of some systems' sorts in place of them."""
        systems = [sketch.system for sketch in self.sketches]
        group = entangled(self.rng, systems, np.bincount(self.homes))
        if not group:
            return False
        labels, features = product([systems[i].labels for i in group]), np.isin(self.homes, group)
        if labels.max() >= min(self.target.over_objects.most, MAX_CATEGORIES):
            return False
        sketches = [*self.sketches, self._improved(Sketch(self.target.system(labels), 0), features)]
        order, homes = by_appearance(np.where(features, len(systems), self.homes))
        return self._attempt(homes, [sketches[index] for index in order])

    def _divide(self, index: int) -> None:
        """Try two systems in place of one whose categories may be the product of theirs."""
        rng, target, count = self.rng, self.target, len(self.sketches)
        features, system = self.homes == index, self.sketches[index].system
        if count >= target.over_features.most or features.sum() < 2 or len(system.sizes) < 3:
            return
        second, likeness = two_sides(rng, target, system, features)
        if likeness < _RELATED:
            one, other = (
                pruned(rng, target, side, fresh(rng, target, side, _TRIAL_OBJECTS))
                for side in (features & ~second, second)
            )
            sketches = [*self.sketches[:index], one, *self.sketches[index + 1 :], other]
            self._attempt(np.where(second, count, self.homes), sketches)
