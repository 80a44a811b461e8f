"""One chain's estimate of the evidence, by pinning the posterior down to a known set.

Let A be the solutions that have exactly the sorts of one good solution, each with its own
anchor feature. Then p(table) = p(table, A) / P(A | table). The numerator only sums over where
the features go. The denominator is tiny, so it is taken as a product over nested sets: keep
the draws that satisfy a few more of A's conditions, note their share, move them about with
those conditions pinned, and repeat. This is multilevel splitting, whose bias falls with
the number of draws. The likelihood is never tempered, so it meets no phase transition.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jaxtyping import Bool, Int
from scipy.special import logsumexp

from ppl_crosscat.loops import Stream, fused, repeat
from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.posterior.cells.group import filled
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Learning, Position, advance
from ppl_crosscat.tables.posterior.moves import Move
from ppl_crosscat.tables.posterior.target import TargetLike

PARTICLES = 250
_SURVIVING = 0.35
_PILOT = 100


class Pins(NamedTuple):
    """The conditions in force. Rows are the reference's systems, padded to the slots."""

    anchors: Bool[Any, "systems features"]  # those that stay in each system, and so mark it
    objects: Bool[Any, "systems objects"]  # those that keep their categories in that system
    confined: Bool[Any, " features"]  # those that stay within the marked systems


class Splitting(ABC):
    """A reference solution, and the order in which it is pinned.

    Conditions are numbered: the anchors, each system's objects, then the confined features.
    """

    sorts: Int[np.ndarray, "systems objects"]
    anchors: Int[np.ndarray, " systems"]
    held: Bool[np.ndarray, "systems features"]  # those that are confined to that one system
    log_mass: float  # log p(table, A)
    mass_error: float
    best_is_bound = True  # whether the best solution's log joint is part of the evidence
    pinned_moves: Callable[[Pins], tuple[Move, ...]]  # invariant for the pinned posterior

    def __init__(self, chain: Chain, sweeps: int) -> None:
        """Each particle makes so many `sweeps` at each level."""
        self.sweeps = sweeps
        self.rng = np.random.default_rng([int(chain.state.seed), chain.state.number, 1])

    @abstractmethod
    def anchored(self, draws: Draws) -> np.ndarray:
        """(draws, systems): whether each anchor is fit to mark a system."""

    @abstractmethod
    def inside(self, draws: Draws, rows: np.ndarray) -> np.ndarray:
        """(draws, features): whether each is confined to the marked systems, which are `rows`."""

    def log_probability(self, chain: Chain, draws: Draws, max_sweeps: int) -> float:
        """The log of an estimate of P(A | table); NaN if the sweeps run out first."""
        total, pinned, end = 0.0, 0, chain.state.sweeps + max_sweeps
        while chain.state.sweeps <= end:
            depth = self._depth(draws)
            # Pin down to the first condition that few enough of the draws reach.
            level = int(np.sort(depth)[::-1][int(_SURVIVING * len(depth))]) + 1
            pinned = min(max(level, pinned + 1), len(self.order))
            alive = np.flatnonzero(depth >= pinned)
            if not len(alive):
                return -np.inf
            total += np.log(len(alive) / len(depth))
            if pinned == len(self.order):
                return total
            picks = (np.arange(PARTICLES) + self.rng.random()) * len(alive) / PARTICLES
            draws = self.move(chain, draws[alive[picks.astype(int)]], pinned)
        return np.nan

    def put_surest_first(self, chain: Chain, start: Draws) -> None:
        """The order comes from a separate run, so that it cannot favour the draws it is used on."""
        pilot, n_systems = chain.detour(start, _PILOT), len(self.anchors)
        rows = pilot.systems[:, self.anchors]
        found = np.take_along_axis(pilot.categories, rows[..., None], 1)
        alike = [_agreement(found[:, system], sort) for system, sort in enumerate(self.sorts)]
        inside = self.inside(pilot, rows).mean(0)
        rest = np.argsort(-np.concatenate([*alike, inside]), kind="stable")
        self.order = np.concatenate([np.arange(n_systems), n_systems + rest])

    def _depth(self, draws: Draws) -> np.ndarray:
        """How many of the conditions, in order, each draw meets."""
        sorts, n_systems = self.sorts, len(self.sorts)
        rows = draws.systems[:, self.anchors]
        found = np.take_along_axis(draws.categories, rows[..., None], 1)
        rank = np.argsort(self.order)[n_systems : n_systems + sorts.size].reshape(sorts.shape)
        objects = np.empty(found.shape, bool)
        for system, order in enumerate(np.argsort(rank)):
            same = _first_alike(found[:, system, order]) == _first_alike(sorts[None, system, order])
            objects[:, system, order] = same
        repeated = np.tril(rows[:, :, None] == rows[:, None], -1).any(-1)
        marking = ~repeated & self.anchored(draws)
        met = np.hstack([marking, objects.reshape(len(rows), sorts.size), self.inside(draws, rows)])
        return np.logical_and.accumulate(met[:, self.order], axis=1).sum(1)

    def move(self, chain: Chain, draws: Draws, pinned: int, rate: float = 0.5) -> Draws:
        """Move each draw with the first `pinned` conditions in force."""
        number, learning = chain.state.keys, chain.learning
        on = np.isin(np.arange(len(self.order)), self.order[:pinned])
        anchored, objects, confined = np.split(on, np.cumsum([len(self.sorts), self.sorts.size]))
        anchors = (self.anchors[:, None] == np.arange(len(confined))) & anchored[:, None]
        rows = anchors | (self.held & confined), objects.reshape(self.sorts.shape)
        if learning is not None:
            learning = learning._replace(tuning=learning.tuning._replace(rate=np.float64(rate)))

        def attempt() -> tuple[Position, np.ndarray]:
            chain.state.keys, positions = number, chain.positions(draws)
            n_systems = chain.state.slots.systems
            n_objects, n_features = chain.posterior.room or chain.model.table.shape
            shapes = (n_systems, n_features), (n_systems, n_objects), (n_features,)
            pins = Pins(*map(filled, (*rows, confined), shapes))
            where = chain.target, learning, pins, positions, np.int32(self.sweeps)
            return chain.with_key(_move_pinned, *where, pinned_moves=self.pinned_moves)

        states, free = chain.with_room(attempt)
        chain.count(PARTICLES * self.sweeps)
        moved = chain.posterior.draws_of(states, np.zeros(PARTICLES))
        return moved if free is None else replace(moved, free=np.asarray(free))


def mean_and_error(log_weights: np.ndarray) -> tuple[float, float]:
    """The log of the mean of independent weights, and its standard error."""
    if not np.isfinite(log_weights).any():
        return -np.inf, np.inf
    mean = logsumexp(log_weights) - np.log(len(log_weights))
    return float(mean), float(scipy.stats.sem(np.exp(log_weights - mean)))


def _first_alike(labels: np.ndarray) -> np.ndarray:
    """For each item of each row, the first item that has its label."""
    first = (labels[..., None] == np.arange(int(labels.max()) + 1)).argmax(1)
    return np.take_along_axis(first, labels, 1)


def _agreement(found: np.ndarray, sort: np.ndarray) -> np.ndarray:
    """How far each object's category in the rows of `found` overlaps its category in `sort`."""
    row = np.arange(len(found))[:, None]
    table = np.zeros((len(found), int(found.max()) + 1, int(sort.max()) + 1))
    np.add.at(table, (row, found, sort), 1)
    both = table[row, found, sort]
    return (both / (table.sum(2)[row, found] + table.sum(1)[row, sort] - both)).mean(0)


@fused
def _move_pinned(
    key: Array,
    target: TargetLike,
    learning: Learning | None,
    pins: Pins,
    positions: Position,
    sweeps: Array,
    pinned_moves: Callable[[Pins], tuple[Move, ...]],
) -> tuple[Position, Array]:
    def particle(start: tuple[Array, Position]) -> tuple[Position, Array]:
        def one_sweep(number: Array, carry: tuple[Position, Array]) -> tuple[Position, Array]:
            key = Stream.of(start[0]).part(number).key()
            position, tally, _ = advance(pinned_moves(pins), key, target, learning, carry[0])
            return position, carry[1] | tally[:, 2:].any(0)

        (state, free), short = repeat(sweeps, one_sweep, (start[1], jnp.zeros(2, bool)))
        return Position(state.canonical(), free), short

    positions, short = lax.map(particle, (jax.random.split(key, PARTICLES), positions))
    return positions, jnp.any(short, 0)
