"""Warm-up: short scouting chains map the modes, and fill one chain's library.

Every chain scouts for itself, so chains agree only if their searches found the same modes.
They pool their findings only after those independent searches have found the same best mode.
"""

import numpy as np

from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.collapsed.findings import Findings, Optimum, collect_library
from ppl_crosscat.tables.collapsed.search import search
from ppl_crosscat.tables.posterior.cells.group import filled
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import (
    Pool,
)

_EXPEDITION, _MOST_EXPEDITIONS = 2500, 6  # its least sweeps; and how many in one warm-up
_FRESH, _GUIDED = 8, 8  # scouts from random starts, and from the search's results
_FULL_PACE = 3  # expeditions, after which a jump is tried in every sweep
_TRIALS = 256
_SEARCH_WORK = 220_000  # trials x systems x features
_SEARCHED_SYSTEMS = (8, 16)
_DEPTH = 15  # nats below the best, within which an optimum is worth keeping
_CLEARLY_BETTER = 3  # standard deviations of the log joint


def expeditions(sweeps: int) -> list[int]:
    """The sweeps of each."""
    ends = np.linspace(0, sweeps, np.clip(sweeps // _EXPEDITION, 1, _MOST_EXPEDITIONS) + 1)
    return np.diff(ends.astype(int)).tolist()


class Scouting:
    """Adds to a chain's findings."""

    def __init__(self, chain: Chain) -> None:
        state, self.chain = chain.state, chain
        if state.findings is None:
            state.findings = Findings(np.random.default_rng([int(state.seed), state.number]))
        self.found, self.capacity = state.findings, chain.pool_capacity

    def remember(self, draws: Draws) -> None:
        self.found.seen.append(draws.bare())

    def expedition(self, sweeps: int) -> None:
        """Spend `sweeps` on scouts, and leave the chain with its library."""
        chain, end = self.chain, self.chain.state.sweeps + sweeps
        length = sweeps // (_FRESH + 2 * _GUIDED + 4)
        if length < 2:
            return chain.skip(sweeps)
        self.found.expeditions += 1
        scouts = [self._scout(None, length) for _ in range(_FRESH)]
        self._search(self._restock())
        unscouted = [name for name in self.found.optima if name not in self.found.scouted][:_GUIDED]
        self.found.scouted.update(unscouted)
        scouts += [self._scout(self.found.optima[name].solution, 2 * length) for name in unscouted]
        own = chain.run(2 * length)
        self.remember(own)
        self._restock()

        # On a large table no sort recurs and nothing jumps, so a trapped chain is moved.
        best = max(scouts, key=lambda draws: draws.log_joint.mean())
        margin = _CLEARLY_BETTER * max(best.log_joint.std(), 1)
        if best.log_joint.mean() > own.log_joint[length:].mean() + margin:
            chain.place(best[-1])
        return chain.skip(end - chain.state.sweeps)

    def _scout(self, start: Draws | None, length: int) -> Draws:
        draws = self.chain.detour(start, length)
        # A random start takes a while to reach any mode; a searched one is in its mode at once.
        self.remember(draws[length // 2 :] if start is None else draws)
        return draws[length // 2 :]

    def _restock(self) -> Pool:
        seen, room = Draws.concatenate(self.found.seen, axis=0), 4 * self.capacity
        if len(seen.log_joint) > room:
            seen = seen[np.sort(self.found.rng.choice(len(seen.log_joint), room, replace=False))]
        self.found.seen = [seen]
        pool, sets = collect_library([self.found], self.capacity)
        # Jumps are costly, and a table that needs little scouting needs few of them.
        pace = np.clip((self.found.expeditions / _FULL_PACE) ** 2, 0.1, 1)
        self.chain.stock(pool, sets._replace(chance=pace * sets.chance))
        return pool

    def _search(self, pool: Pool) -> None:
        """Add to the optima by searching the pool."""
        chain = self.chain
        count, n_rows = (trials := self._trials(pool))[0].shape
        padded = (filled(x, (_TRIALS, _SEARCHED_SYSTEMS[1])) for x in trials)
        found = chain.call(search, chain.target, chain.library, *padded, count, np.int32(n_rows))
        for members, systems, score in zip(*(np.asarray(x)[:count] for x in found), strict=True):
            systems = systems[: len(chain.model.table.features)]
            used, systems = np.unique(systems, return_inverse=True)
            values = None if pool.mean is None else pool.mean[members[used]][systems]
            solution = Draws(systems, pool.sorts[members[used]], np.zeros(()), system_values=values)
            self.found.optima[np.sort(pool.hashes[members[used]]).tobytes()] = Optimum(
                score, solution
            )
        ranked = sorted(self.found.optima.items(), key=lambda item: -item[1].score)[
            : self.capacity // 4
        ]
        floor = ranked[0][1].score - _DEPTH
        self.found.optima = {name: optimum for name, optimum in ranked if optimum.score >= floor}

    def _trials(self, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
        """Sets to start from: half at random, and half by shaking up an optimum."""
        rng, optima = self.found.rng, list(self.found.optima.values())
        # Room for a few more systems than the chains use.
        wanted = 4 * int(np.ceil((np.median(self.found.seen[0].n_systems) + 1) / 4))
        n_rows = min(
            int(np.clip(wanted, *_SEARCHED_SYSTEMS)), self.chain.posterior.most_groups.systems
        )
        affordable = _SEARCH_WORK // (n_rows * len(self.chain.model.table.features))
        n_trials = min(_TRIALS, self.capacity // 8, max(affordable, _GUIDED))
        members = rng.integers(pool.size, size=(n_trials, n_rows))
        counts = rng.integers(min(2, n_rows), n_rows + 1, n_trials)
        for trial in range(n_trials // 2 if optima else 0):
            places = pool.places(optima[int(len(optima) * rng.random() ** 2)].solution.categories)
            kept = places[(places >= 0) & (rng.random(len(places)) < 0.6)]
            members[trial, n_rows - len(kept) :] = kept
            counts[trial] = len(kept) + rng.integers(1, 4)
        return members.astype(np.int32), np.arange(n_rows) >= n_rows - counts[:, None]
