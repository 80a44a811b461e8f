"""A chain on a large table."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ppl_crosscat.tables.blocked import values
from ppl_crosscat.tables.blocked.ascent import Ascent
from ppl_crosscat.tables.blocked.features import batched_system_splits, screened_features
from ppl_crosscat.tables.blocked.matrix import matrix_on, padded
from ppl_crosscat.tables.blocked.objects import (
    batched_category_splits,
    blocked_objects,
    resort_objects,
)
from ppl_crosscat.tables.blocked.target import BlockedSolution, BlockedTarget, slots_for
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.sampler import Run, Walker

BLOCKED_MOVES = (
    blocked_objects,
    batched_category_splits,
    resort_objects,
    screened_features,
    batched_system_splits,
)

FIRST_SYSTEMS = (2, 6, 1, 12)  # that successive chains, and searches, start from
_CLIMBS = 5


class BlockedChain(Walker):
    """A sweep's randomness depends only on the seed, the chain's number and the sweep's."""

    derived = ("target",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.solution: BlockedSolution | None = None  # until the first search
        self.searches, self.offset = 0, 0.0

    @cached_property
    def target(self) -> BlockedTarget:
        matrix, rows = matrix_on(self.model, self.call)
        target = BlockedTarget(
            matrix, rows, self.model.parts, len(self.model.table.objects), self.call
        )
        self._adopt(target, self.free)
        return target

    def search(self) -> BlockedSolution:
        """Search from scratch. A chain that has a solution keeps it unless that is worse."""
        rng = np.random.default_rng([int(self.seed), self.number, 3, self.searches])
        n_systems = FIRST_SYSTEMS[(self.number + self.searches) % len(FIRST_SYSTEMS)]
        if self.solution is None and self.tuning is not None:
            self._hold(self.tuning.centre)

        def ascent() -> Ascent:
            return Ascent(rng, self.target, lambda: self.count(0))

        found = [ascent().from_scratch(n_systems)]
        if self.solution is not None:
            found.append(ascent().from_solution(self.solution))
        self.searches += 1
        self.solution = max(found, key=Ascent.score).solution()
        return self.solution

    def place(self, solution: Draws) -> None:
        self.solution = None
        self._hold(solution.hidden.get("free", self.free))
        sorts = solution.categories[: int(solution.n_systems)].astype(np.int32)
        self.solution = BlockedSolution(
            solution.systems.astype(np.int32), tuple(map(self.target.system, sorts))
        )

    def here(self) -> Draws:
        solution = self.solution or self.search()
        sorts = np.array([system.labels for system in solution.systems])
        log_joint = self.target.log_joint(solution) + self.target.matrix.constant + self.offset
        draw = Draws.from_slots(solution.homes, sorts, log_joint)
        if (own := self.model.own) is None:
            return draw
        spare = padded(len(sorts), 8, 1) - len(sorts)
        labels = solution.homes, np.pad(sorts, ((0, spare), (0, 0)))
        found = self.call(values.site_values, self.free, labels, own=own)
        named = {name: np.asarray(value) for name, value in found.items()}
        return replace(draw, values=named, hidden={"free": np.asarray(self.free)})

    def log_joints(self, draws: Draws) -> np.ndarray:
        scorer = BlockedChain(self.model, (), 0, 0, self.slots, self.call, int)
        scores = np.empty(len(draws.log_joint))
        for index in range(len(scores)):
            scorer.place(draws[index])
            scores[index] = scorer.here().log_joint
        return scores

    def run(self, draws: int, thin: int = 1) -> Run:
        kept, tally = [], np.zeros((2, 1, len(self.moves)), int)
        for _ in range(draws):
            made = zip(*(self.sweep() for _ in range(thin)), strict=True)
            counts, report = (np.sum(each, axis=0) for each in made)
            draw, tally = self.here(), tally + counts.T[:, None]
            extra = {} if self.model.own is None else {"nuts": report}
            kept.append(replace(draw, hidden=draw.hidden | extra)[None, None])
        return Run(Draws.concatenate(kept, axis=1), *tally)

    def skip(self, sweeps: int) -> None:
        for _ in range(sweeps):
            self.sweep()

    def sweep(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives each move's proposals and acceptances, and the report of `redraw_values`."""
        rng = np.random.default_rng([int(self.seed), self.number, 4, self.sweeps])
        solution, counts, report = self.solution or self.search(), [], np.zeros(3)
        for move in self.moves:
            solution, *made = move(rng, self.target, solution)
            counts.append(made)
        self.solution = solution = solution.canonical()
        if self.model.learns and self.tuning is not None and rng.random() < self.tuning.rate:
            where = self.target.columns, values.counts_of(self.target, solution), self.free
            program = {"own": self.model.own, "layout": self.target.matrix.layout}
            seed = np.uint32(rng.integers(2**32))
            free, report = self.call(values.redraw, seed, *where, self.tuning, **program)
            self._hold(np.asarray(free))
        needed = len(solution.systems), slots_for(max(len(s.sizes) for s in solution.systems))
        self.slots = Slots(*map(max, self.slots, needed))
        self.count(1)
        return np.array(counts, int), np.asarray(report)

    def climb(self, start: Draws) -> Draws:
        """Give each object its likeliest category, for as long as that helps."""
        climber = BlockedChain(self.model, (), 0, 0, self.slots, self.call, int)
        held = {} if self.tuning is None else {"free": self.tuning.centre}
        climber.place(replace(start, hidden=held))
        target, best = climber.target, climber.solution
        assert best is not None
        for _ in range(_CLIMBS):
            homes = best.homes
            higher = BlockedSolution(
                homes, tuple(target.sharpened(s, homes == i) for i, s in enumerate(best.systems))
            )
            if not target.log_joint(higher) > target.log_joint(best):
                break
            best = higher
        climber.solution = best.canonical()
        return climber.here().bare()

    def _hold(self, free: Any) -> None:
        """Move the learned values."""
        self.free = free
        self._adopt(self.target, free)
        if self.solution is not None:
            systems = (s._replace(fits=self.target.fits(s.totals)) for s in self.solution.systems)
            self.solution = self.solution._replace(systems=tuple(systems))

    def _adopt(self, target: BlockedTarget, free: Any) -> None:
        if self.model.own is not None:
            parts, offset = self.call(values.parts_at, free, own=self.model.own)
            target.set_parts(jax.tree.map(np.asarray, parts))
            self.offset = float(offset)
