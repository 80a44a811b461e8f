"""One chain on a large table at work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ppl_crosscat.arrays import padded
from ppl_crosscat.language.model import Model
from ppl_crosscat.nuts import NutsCounts
from ppl_crosscat.runner.chains import count_sweeps
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.blocked import values
from ppl_crosscat.tables.blocked.ascent import Ascent
from ppl_crosscat.tables.blocked.matrix import matrix_on
from ppl_crosscat.tables.blocked.target import BlockedSolution, BlockedTarget, slots_for
from ppl_crosscat.tables.posterior.builder import parts_at
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.sampler import ChainState

FIRST_SYSTEMS = (2, 6, 1, 12)  # that successive chains, and searches, start from
_CLIMBS = 5


@dataclass
class BlockedState(ChainState):
    solution: BlockedSolution | None = None  # until the first search
    searches: int = 0


class BlockedChain:
    def __init__(self, state: BlockedState, model: Model, call: Compiler) -> None:
        self.state, self.model, self.call, self.offset = state, model, call, 0.0
        matrix, rows = matrix_on(model, call)
        self.target = BlockedTarget(matrix, rows, model.parts, len(model.table.objects), call)
        self._adopt_values()

    def search(self) -> BlockedSolution:
        """Search from scratch. A chain that has a solution keeps it unless that is worse."""
        state = self.state
        rng = np.random.default_rng([int(state.seed), state.number, 3, state.searches])
        n_systems = FIRST_SYSTEMS[(state.number + state.searches) % len(FIRST_SYSTEMS)]
        if state.solution is None and state.tuning is not None:
            self._hold(state.tuning.centre)
        found = [Ascent(rng, self.target).from_scratch(n_systems)]
        if state.solution is not None:
            found.append(Ascent(rng, self.target).from_solution(state.solution))
        state.searches += 1
        state.solution = max(found, key=Ascent.score).solution()
        return state.solution

    def place(self, solution: Draws) -> BlockedSolution:
        self.state.solution = None
        self._hold(self.state.free if solution.free is None else solution.free)
        sorts = solution.categories[: int(solution.n_systems)].astype(np.int32)
        systems = tuple(map(self.target.system, sorts))
        self.state.solution = BlockedSolution(solution.systems.astype(np.int32), systems)
        return self.state.solution

    def here(self) -> Draws:
        solution = self.state.solution or self.search()
        sorts = np.array([system.labels for system in solution.systems])
        log_joint = self.target.log_joint(solution) + self.target.matrix.constant + self.offset
        draw = Draws.from_slots(solution.homes, sorts, log_joint)
        if (own := self.model.own) is None:
            return draw
        spare = padded(len(sorts), 8, 1) - len(sorts)
        labels = solution.homes, np.pad(sorts, ((0, spare), (0, 0)))
        found = self.call(values.site_values, self.state.free, labels, own=own)
        named = {name: np.asarray(value) for name, value in found.items()}
        return replace(draw, values=named, free=np.asarray(self.state.free))

    def sweep(self, moves: Sequence[Callable]) -> NutsCounts:
        state, target, nuts = self.state, self.target, np.zeros(3)
        rng = np.random.default_rng([int(state.seed), state.number, 4, state.sweeps])
        solution = state.solution or self.search()
        for counts, move in zip(state.move_counts.T, moves, strict=True):
            solution, *made = move(rng, target, solution)
            counts += np.array(made, int)
        state.solution = solution = solution.canonical()
        if self.model.learns and state.tuning is not None and rng.random() < state.tuning.rate:
            where = target.columns, values.counts_of(target, solution), state.free
            program = {"own": self.model.own, "layout": target.matrix.layout}
            seed = np.uint32(rng.integers(2**32))
            free, nuts = self.call(values.redraw, seed, *where, state.tuning, **program)
            self._hold(np.asarray(free))
        needed = len(solution.systems), slots_for(max(len(s.sizes) for s in solution.systems))
        state.slots, state.sweeps = Slots(*map(max, state.slots, needed)), state.sweeps + 1
        count_sweeps(1)
        return np.asarray(nuts)

    def climb(self, start: Draws) -> Draws:
        """Give each object its likeliest category, for as long as that helps."""
        target, tuning = self.target, self.state.tuning
        best = self.place(replace(start, free=tuning and tuning.centre))
        for _ in range(_CLIMBS):
            sharper = (target.sharpened(s, best.homes == i) for i, s in enumerate(best.systems))
            higher = BlockedSolution(best.homes, tuple(sharper))
            if not target.log_joint(higher) > target.log_joint(best):
                break
            best = higher
        self.state.solution = best.canonical()
        return self.here().bare()

    def _hold(self, free: Any) -> None:
        """Move the learned values."""
        self.state.free = free
        self._adopt_values()
        if (solution := self.state.solution) is not None:
            systems = (s._replace(fits=self.target.fits(s.totals)) for s in solution.systems)
            self.state.solution = solution._replace(systems=tuple(systems))

    def _adopt_values(self) -> None:
        if self.model.own is not None:
            parts, offset = self.call(parts_at, self.state.free, own=self.model.own)
            self.target.set_parts(jax.tree.map(np.asarray, parts))
            self.offset = float(offset)
