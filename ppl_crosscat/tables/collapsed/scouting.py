"""Warm-up: short scouting chains map the modes, and fill one chain's library.

Every chain scouts for itself, so chains agree only if their searches found the same modes.
They pool their findings only after those independent searches have reached the same mode.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.library import (
    Pool,
    Sets,
    collect_pool,
    collect_sets,
    pool_capacity,
)
from ppl_crosscat.tables.collapsed.search import search
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import most_slots

_EXPEDITION = 2500  # sweeps
_FRESH, _GUIDED = 8, 8  # scouts from random starts, and from the search's results
_FULL_PACE = 6  # expeditions, after which a jump is tried in every sweep
_TRIALS = 256
_SEARCH_WORK = 220_000  # trials x systems x features
_SEARCHED_SYSTEMS = (8, 16)
_DEPTH = 15  # nats below the best, within which an optimum is worth keeping
_OPTIMUM_VISITS = 10  # the weight of an optimum, beside a draw's 1
_CLEARLY_BETTER = 3  # standard deviations of the log joint
_SAME_MODE = 1.0  # nats
_SHARED_ROOM = 4  # times one chain's


class _Optimum(NamedTuple):
    score: float
    solution: Draws


def expeditions(sweeps: int) -> list[int]:
    """The sweeps of each."""
    ends = np.linspace(0, sweeps, max(1, sweeps // _EXPEDITION) + 1)
    return np.diff(ends.astype(int)).tolist()


class Scouting:
    """What one chain has learned of the posterior so far."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.rng = np.random.default_rng([int(chain.seed), chain.number])
        self.capacity = pool_capacity(*chain.model.table.shape)
        self.seen: list[Draws] = []
        self.optima: dict[bytes, _Optimum] = {}  # best first
        self.scouted: set[bytes] = set()
        self.expeditions = 0

    def remember(self, draws: Draws) -> None:
        self.seen.append(draws.bare().flat())

    def expedition(self, sweeps: int) -> None:
        """Spend `sweeps` on scouts, and leave the chain with its library."""
        chain, end = self.chain, self.chain.sweeps + sweeps
        length = sweeps // (_FRESH + 2 * _GUIDED + 4)
        if length < 2:
            return chain.skip(sweeps)
        self.expeditions += 1
        scouts = [self._scout(None, length) for _ in range(_FRESH)]
        self._restock()
        self._search()
        unscouted = [name for name in self.optima if name not in self.scouted][:_GUIDED]
        self.scouted.update(unscouted)
        scouts += [self._scout(self.optima[name].solution, 2 * length) for name in unscouted]
        own = chain.run(2 * length).draws
        self.remember(own)
        self._restock()

        # On a large table no sort recurs and nothing jumps, so a trapped chain is moved.
        best = max(scouts, key=lambda draws: draws.log_joint.mean())
        margin = _CLEARLY_BETTER * max(best.log_joint.std(), 1)
        if best.log_joint.mean() > own.log_joint[0, length:].mean() + margin:
            chain.place(best[0, -1])
        return chain.skip(end - chain.sweeps)

    def _scout(self, start: Draws | None, length: int) -> Draws:
        draws = self.chain.detour(start, length).draws
        # A random start takes a while to reach any mode; a searched one is in its mode at once.
        self.remember(draws[:, length // 2 :] if start is None else draws)
        return draws[:, length // 2 :]

    def _restock(self) -> None:
        seen, room = Draws.concatenate(self.seen, axis=0), 4 * self.capacity
        if len(seen.log_joint) > room:
            seen = seen[np.sort(self.rng.choice(len(seen.log_joint), room, replace=False))]
        self.seen = [seen]
        pool, sets = _collect([self], self.capacity)
        # Jumps are costly, and a table that needs little scouting needs few of them.
        pace = np.clip((self.expeditions / _FULL_PACE) ** 2, 0.1, 1)
        self.chain.stock(pool, sets._replace(chance=pace * sets.chance))

    def _search(self) -> None:
        """Add to the optima by searching the pool."""
        chain, pool = self.chain, self.chain.pool
        found = chain.call(search, chain.target, *self._trials())
        for members, systems, score in zip(*map(np.asarray, found), strict=True):
            used, systems = np.unique(systems, return_inverse=True)
            solution = Draws(systems, pool.sorts[members[used]], np.zeros(()))
            self.optima[np.sort(pool.hashes[members[used]]).tobytes()] = _Optimum(score, solution)
        ranked = sorted(self.optima.items(), key=lambda item: -item[1].score)[: self.capacity // 4]
        floor = ranked[0][1].score - _DEPTH
        self.optima = {name: optimum for name, optimum in ranked if optimum.score >= floor}

    def _trials(self) -> tuple[np.ndarray, np.ndarray]:
        """Sets to start from: half at random, and half by shaking up an optimum."""
        rng, pool, optima = self.rng, self.chain.pool, list(self.optima.values())
        # Room for a few more systems than the chains use, in steps that are seldom recompiled.
        wanted = 4 * int(np.ceil((np.median(self.seen[0].n_systems) + 1) / 4))
        n_rows = min(int(np.clip(wanted, *_SEARCHED_SYSTEMS)), most_slots(self.chain.model).systems)
        affordable = _SEARCH_WORK // (n_rows * len(self.chain.model.table.features))
        n_trials = min(_TRIALS, self.capacity // 8, max(affordable, _GUIDED))
        members = rng.integers(pool.size, size=(n_trials, n_rows))
        counts = rng.integers(min(2, n_rows), n_rows + 1, n_trials)
        for trial in range(n_trials // 2 if optima else 0):
            places = pool.places(optima[int(len(optima) * rng.random() ** 2)].solution.categories)
            kept = places[(places >= 0) & (rng.random(len(places)) < 0.6)]
            members[trial, n_rows - len(kept) :] = kept
            counts[trial] = len(kept) + rng.integers(1, 4)
        return members, np.arange(n_rows) >= n_rows - counts[:, None]


def shared_library(scoutings: Sequence[Scouting]) -> tuple[Pool, Sets] | None:
    """What all the chains have found, if each search reached the same mode on its own.

    The searches then differ in minor modes, which would trap a chain that did not know them.
    """
    if len(scoutings) < 2 or not all(scouting.optima for scouting in scoutings):
        return None
    modes = [next(iter(scouting.optima.values())).score for scouting in scoutings]
    if np.ptp(modes) > _SAME_MODE:
        return None
    return _collect(scoutings, _SHARED_ROOM * scoutings[0].capacity)


def _collect(scoutings: Sequence[Scouting], capacity: int) -> tuple[Pool, Sets]:
    """Optima stand for the modes that no scout had time to visit."""
    seen = [draws for scouting in scoutings for draws in scouting.seen]
    optima = [o.solution[None] for scouting in scoutings for o in scouting.optima.values()]
    draws = Draws.concatenate([*seen, *optima], axis=0)
    visits = np.ones(len(draws.log_joint), int)
    visits[len(visits) - len(optima) :] = _OPTIMUM_VISITS
    pool = collect_pool(draws, visits, capacity)
    return pool, collect_sets(draws, visits, pool)
