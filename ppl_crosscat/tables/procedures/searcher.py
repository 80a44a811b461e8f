"""One chain's side of many small runs: it scouts each subset, and then samples it."""

from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from ppl_crosscat.runner.chains import count_sweeps
from ppl_crosscat.runner.compiling import Compiler
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import collect_pool, pool_capacity
from ppl_crosscat.tables.posterior.state import Slots, with_room
from ppl_crosscat.tables.posterior.target import Target
from ppl_crosscat.tables.procedures.runs import (
    BATCH,
    SEGMENT,
    Pooled,
    Schedule,
    Segment,
    run_batch,
    score_pool,
)

_POOL = 512, 2048  # its least and most sorts
_LEAST_RUNS = 16
_LONGEST = 10  # segments in one run; more are taken side by side


class SearcherState(NamedTuple):
    rng: np.random.Generator
    n_slots: int


class Searcher:
    def __init__(self, target: Target, state: SearcherState, call: Compiler) -> None:
        self.target, (self.rng, self.n_slots), self.call = target, state, call
        self.n_objects, _, self.n_features = target.statistics.shape

    def sample(
        self, subsets: np.ndarray, lengths: np.ndarray, schedule: Schedule, known: np.ndarray
    ) -> list[Segment]:
        """For each subset, at least `lengths` segments. The pool also has the `known` sorts."""
        seen = self.anneal(subsets, Schedule(schedule.heating, power=schedule.power))
        sorts = np.concatenate([found.sorts for found in seen])
        visits = np.tile(np.append(np.ones(SEGMENT), SEGMENT), len(sorts))
        visits = np.append(visits, np.full(len(known), SEGMENT))
        pooled = self._pool(np.vstack([*sorts, known]), visits)

        copies = -(-lengths // _LONGEST)
        owner, lengths = (
            np.repeat(np.arange(len(subsets)), copies),
            np.repeat(-(-lengths // copies), copies),
        )
        ends = np.zeros((len(owner), self.n_objects), np.int16)
        schedule, parts, runs = schedule._replace(heating=0, from_pool=True), [], []
        for number in range(lengths.max()):
            runs.append(going := np.flatnonzero(lengths > number))
            parts.append(self._run(subsets[owner[going]], ends[going], pooled, schedule))
            ends[going] = parts[-1].sorts[:, -2]
            schedule = schedule._replace(warmup=0, from_pool=False)
        order = np.argsort(np.concatenate(runs), kind="stable")
        found = Segment(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))
        return _dealt(found, owner[np.concatenate(runs)[order]])

    def anneal(
        self, subsets: np.ndarray, schedule: Schedule, starts: np.ndarray | None = None
    ) -> list[Segment]:
        """Runs for each subset, from `starts` (subsets, restarts, objects) or else scattered."""
        owner = np.repeat(np.arange(len(subsets)), restarts(len(subsets)))
        if starts is None:
            groups = self.rng.integers(1, min(8, self.n_slots) + 1, (len(owner), 1))
            starts = self.rng.integers(groups, size=(len(owner), self.n_objects))
        starts = starts.reshape(-1, self.n_objects)
        no_pool = self._pool(np.zeros((1, self.n_objects), int), np.ones(1))
        return _dealt(self._run(subsets[owner], starts, no_pool, schedule), owner)

    def search(self, *task: Any) -> list[Segment]:
        """Like `anneal`, but of the sorts only each run's mode is kept."""
        return [runs._replace(sorts=runs.sorts[:, -1:].copy()) for runs in self.anneal(*task)]

    def _make_room(self, sorts: np.ndarray) -> None:
        self.n_slots = max(self.n_slots, min(8 * (int(sorts.max()) // 8 + 1), self.n_objects))

    def _pool(self, sorts: np.ndarray, visits: np.ndarray) -> Pooled:
        self._make_room(sorts)
        draws = Draws(np.zeros((len(sorts), 1), int), sorts[:, None], np.zeros(len(sorts)))
        capacity = int(np.clip(pool_capacity(self.n_objects, self.n_features), *_POOL))
        pool = collect_pool(draws, visits, capacity)
        return self.call(score_pool, self.target, pool, n_slots=self.n_slots)

    def _run(
        self, subsets: np.ndarray, starts: np.ndarray, pooled: Pooled, schedule: Schedule
    ) -> Segment:
        if len(subsets) > BATCH:
            cuts = (slice(start, start + BATCH) for start in range(0, len(subsets), BATCH))
            parts = [self._run(subsets[rows], starts[rows], pooled, schedule) for rows in cuts]
            return Segment(*map(np.concatenate, zip(*parts, strict=True)))
        count, seed = len(subsets), self.rng.integers(2**63)
        self._make_room(starts)
        rows = (np.pad(x, ((0, BATCH - count), (0, 0))) for x in (subsets, starts.astype(np.int16)))
        given = seed, self.target, pooled, schedule, *rows, count

        def attempt(slots: Slots) -> tuple[Segment, ArrayLike]:
            segment, short = self.call(run_batch, *given, n_slots=slots.categories)
            return segment, np.array([False, short])

        most = Slots(1, self.n_objects)
        segment, (_, self.n_slots) = with_room(attempt, Slots(1, self.n_slots), most)
        count_sweeps(count * (schedule.heating + schedule.warmup + SEGMENT * schedule.thin))
        return Segment(*(np.asarray(array)[:count] for array in segment))


def restarts(n_subsets: int) -> int:
    """For each subset. A few subsets get several each."""
    return max(_LEAST_RUNS // n_subsets, 1)


def _dealt(found: Segment, owner: np.ndarray) -> list[Segment]:
    """The rows of each subset in turn. `owner` is in order."""
    parts = (np.split(array, np.flatnonzero(np.diff(owner)) + 1) for array in found)
    return [Segment(*arrays) for arrays in zip(*parts, strict=True)]
