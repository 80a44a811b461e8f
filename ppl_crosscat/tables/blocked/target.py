"""What the moves work on: systems with their totals, and the passes that make them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.execution import Parts
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.blocked import passes
from ppl_crosscat.tables.blocked.matrix import Matrix
from ppl_crosscat.tables.blocked.seats import Seats

MAX_CATEGORIES = 2047
_LEAST_SLOTS = 16


class BlockedSystem(NamedTuple):
    """A sort of the objects, with no empty category, and what it implies for every feature."""

    labels: Int[np.ndarray, " objects"]
    sizes: Int[np.ndarray, " categories"]
    totals: Float[np.ndarray, "categories columns"]
    fits: Float[np.ndarray, "categories features"]  # log marginal likelihoods

    def renumbered(self, order: np.ndarray) -> "BlockedSystem":
        """With the categories in this order. Those left out must be empty."""
        number = np.zeros(len(self.sizes), np.int32)
        number[order] = np.arange(len(order))
        return BlockedSystem(number[self.labels], *(array[order] for array in self[1:]))


class BlockedSolution(NamedTuple):
    homes: Int[np.ndarray, " features"]  # each one's system
    systems: tuple[BlockedSystem, ...]

    def with_system(self, index: int, system: BlockedSystem) -> "BlockedSolution":
        """Replace one, or add one at the end."""
        return BlockedSolution(
            self.homes, (*self.systems[:index], system, *self.systems[index + 1 :])
        )

    def canonical(self) -> "BlockedSolution":
        """Number the groups in order of appearance, and drop the systems with no features."""
        order, homes = by_appearance(self.homes)
        systems = (self.systems[index] for index in order)
        return BlockedSolution(homes, tuple(s.renumbered(appearing(s.labels)) for s in systems))


def appearing(labels: np.ndarray) -> np.ndarray:
    """The labels in use, in order of first appearance."""
    first = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return np.argsort(first)[: (first < len(labels)).sum()]


def by_appearance(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`appearing`, and the labels renumbered in that order."""
    order, number = appearing(labels), np.zeros(labels.max() + 1, np.int32)
    number[order] = np.arange(len(order))
    return order, number[labels]


class BlockedTarget:
    """The posterior given some of the objects, usually all. Sorts follow the order of `objects`."""

    def __init__(self, matrix: Matrix, rows: Any, parts: Parts, n: int, call: Compiler) -> None:
        self.matrix, self.rows, self.call = matrix, rows, call
        self.objects = np.arange(n, dtype=np.int32)
        self._ready: dict[tuple, Callable] = {}
        self.set_parts(parts)

    def set_parts(self, parts: Parts) -> None:
        self.over_features, self.over_objects = Seats.of(parts.systems), Seats.of(parts.categories)
        self.columns = self.call.put(self.matrix.columns(parts.families))

    def log_system(self, system: BlockedSystem, features: np.ndarray) -> float:
        """log p(a sort, these features' cells)."""
        return self.over_objects.log_prob(system.sizes) + system.fits[:, features].sum()

    def log_joint(self, solution: BlockedSolution) -> float:
        """Without the cells' constants."""
        own = (self.log_system(s, solution.homes == i) for i, s in enumerate(solution.systems))
        return self.over_features.log_prob(np.bincount(solution.homes)) + sum(own)

    def fits(self, totals: np.ndarray) -> np.ndarray:
        n_slots = slots_for(len(totals))
        found = self._run(passes.fits_of, n_slots, self.columns, _pad(totals, n_slots))
        return np.asarray(found)[: len(totals), self.matrix.places]

    def system(self, labels: np.ndarray, before: BlockedSystem | None = None) -> BlockedSystem:
        """Tally a sort. Where sums are exact, only the objects that have moved are visited."""
        sizes = np.bincount(labels, minlength=0 if before is None else len(before.sizes))
        n_slots, old = slots_for(len(sizes)), np.full(len(labels), -1, np.int32)
        totals = np.zeros((0, self.rows.shape[1]))
        if before is not None and self.matrix.is_whole:
            old, totals = before.labels, before.totals
        if not len(moved := np.flatnonzero(labels != old)) and before is not None:
            return before
        changes = self._long(old[moved]), self._long(labels[moved]), _pad(totals, n_slots)
        found = self._pass(passes.retally, n_slots, self.objects[moved], *changes)
        system = self._system(labels, sizes, *found)
        return system if sizes.all() else system.renumbered(np.flatnonzero(sizes))

    def choose(
        self,
        rng: np.random.Generator,
        system: BlockedSystem,
        features: np.ndarray,
        log_weights: np.ndarray,
        anchors: np.ndarray,
        ranks: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `passes.choose`."""
        n_slots, count = slots_for(len(anchors)), len(ranks)
        drawn = np.uint32(rng.integers(2**32)), self.matrix.mask(features), np.int32(len(anchors))
        own = _pad(system.totals, n_slots), _pad(log_weights, n_slots), _pad(anchors, n_slots, 2)
        each = self._long(ranks), self._long(rng.random(count))
        labels, odds = self._pass(passes.choose, n_slots, self.objects, *drawn, *own, *each)
        return np.asarray(labels)[:count], np.asarray(odds)[:count]

    def deal(
        self,
        rng: np.random.Generator,
        features: np.ndarray,
        order: np.ndarray,
        given: np.ndarray | None = None,
        in_two: bool = False,
    ) -> tuple[BlockedSystem, float]:
        """Sort the objects at these places, and give the log probability of dealing that sort.

        The first take the `given` labels. `in_two` makes the first two the anchors of the only
        two categories. The labels returned follow `order`.
        """
        given = by_appearance(np.zeros(1, np.int32) if given is None else given)[1]
        seats = self.over_objects._replace(most=2) if in_two else self.over_objects
        counts = np.int32(len(given)), np.int32(2 * in_two)
        where = self.objects[order], self.matrix.mask(features), seats, self._long(given), *counts
        uniforms, n_slots = self._long(rng.random(len(order))), slots_for(given.max() + 1)
        while True:
            done, labels, log_q, *found = self._pass(
                passes.deal, n_slots, *where, uniforms, n_slots=n_slots
            )
            if done == len(order):
                labels = np.asarray(labels)[: len(order)]
                return self._system(labels, np.bincount(labels), *found), float(log_q)
            n_slots = slots_for(n_slots)

    def weighed(
        self,
        rng: np.random.Generator,
        features: np.ndarray,
        order: np.ndarray,
        system: BlockedSystem | None = None,
    ) -> tuple[BlockedSystem, float]:
        """A system, or else one dealt afresh, and its log joint less its log chance of being dealt.

        For a fresh one, that weight is an unbiased estimate of the features' probability.
        """
        dealt, log_q = self.deal(rng, features, order, system and system.labels[order])
        if system is None:
            labels = np.empty_like(dealt.labels)
            labels[order] = dealt.labels
            # Sums in another order would round differently, and one sort must have one score.
            system = dealt._replace(labels=labels) if self.matrix.is_whole else self.system(labels)
        return system, self.log_system(system, features) - log_q

    def soften(
        self,
        rng: np.random.Generator,
        features: np.ndarray,
        places: np.ndarray | slice,
        sizes: np.ndarray,
        totals: np.ndarray,
        most_steps: int,
        sharpness: float = 1.0,
    ) -> tuple[BlockedSystem, float]:
        """See `passes.soften`."""
        n_slots, objects = slots_for(len(sizes)), self.objects[places]
        start = (
            self.matrix.mask(features),
            _pad(sizes.astype(float), n_slots),
            _pad(totals, n_slots),
        )
        rest = self._long(rng.random(len(objects))), np.int32(most_steps), np.float32(sharpness)
        labels, entropy, sizes, *found = self._pass(passes.soften, n_slots, objects, *start, *rest)
        system = self._system(np.asarray(labels)[: len(objects)], np.asarray(sizes), *found)
        return system.renumbered(np.flatnonzero(system.sizes)), float(entropy)

    def sharpened(self, system: BlockedSystem, features: np.ndarray) -> BlockedSystem:
        """With each object in the category that predicts it best."""
        rng, (_, sizes, totals, _) = np.random.default_rng(0), system
        return self.system(self.soften(rng, features, slice(None), sizes, totals, 1, 1e4)[0].labels)

    def nearest(self, features: np.ndarray, system: BlockedSystem) -> tuple[np.ndarray, np.ndarray]:
        """See `passes.nearest`."""
        count, n_slots = len(system.sizes), slots_for(len(system.sizes))
        own = self.matrix.mask(features), _pad(system.sizes, n_slots), _pad(system.totals, n_slots)
        others, fits = self._run(passes.nearest, n_slots, self.columns, *own)
        return np.asarray(others)[:count], np.asarray(fits)[:count, self.matrix.places]

    def _system(
        self, labels: np.ndarray, sizes: np.ndarray, totals: Any, fits: Any
    ) -> BlockedSystem:
        used = slice(len(sizes))
        return BlockedSystem(
            labels, sizes, np.asarray(totals)[used], np.asarray(fits)[used, self.matrix.places]
        )

    def _long(self, array: np.ndarray) -> np.ndarray:
        """With room for a chunk past the last row."""
        return _pad(array, len(self.rows) + passes.chunk_size(len(self.rows)))

    def _pass(
        self, function: Callable, size: int, objects: np.ndarray, *rest: Any, **static: Any
    ) -> Any:
        listed = self._long(objects), np.int32(len(objects))
        return self._run(function, size, self.rows, self.columns, *listed, *rest, **static)

    def _run(self, function: Callable, size: int, *arguments: Any, **static: Any) -> Any:
        """Only the slots vary, and looking code up by every shape would take longer than a pass."""
        if (function, size) not in self._ready:
            self._ready[function, size] = self.call.prepare(function, *arguments, **static)
        with self.call.running():
            return self._ready[function, size](*arguments)


def slots_for(n_categories: int) -> int:
    """With one to spare. Powers of 2, so that few sizes are compiled."""
    if n_categories > MAX_CATEGORIES:
        raise InputError(
            f"A system needs more than {MAX_CATEGORIES:,} categories. Lower the concentration, "
            "or choose a cell family that allows more variation within a category."
        )
    return max(_LEAST_SLOTS, 1 << int(n_categories).bit_length())


def _pad(array: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    if fill:
        longer[len(array) :] = fill
    longer[: len(array)] = array
    return longer
