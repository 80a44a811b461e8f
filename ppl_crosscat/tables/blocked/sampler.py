"""The blocked sampler, for large tables: all the objects move at once, by matrix products."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_crosscat.errors import InputError
from ppl_crosscat.runner.sampler import Effort, Run, Step, on_each
from ppl_crosscat.tables.blocked.chain import FIRST_SYSTEMS, BlockedChain, BlockedState
from ppl_crosscat.tables.blocked.features import batched_system_splits, screened_features
from ppl_crosscat.tables.blocked.objects import (
    batched_category_splits,
    blocked_objects,
    resort_objects,
)
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.moves import named_moves
from ppl_crosscat.tables.posterior.posterior import binary_width
from ppl_crosscat.tables.posterior.scoring.plan import plans_of
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.sampler import TableSampler

BLOCKED_MOVES = (
    blocked_objects,
    batched_category_splits,
    resort_objects,
    screened_features,
    batched_system_splits,
)
_BY_NAME: dict[str, Callable] = {move.__name__: move for move in BLOCKED_MOVES}
_SEARCHES = 3  # once the chains have disagreed
_QUICK_TO_SEARCH = 5000  # objects; up to here, every chain tries every kind of start
_SWEEPS_AT_ONCE = 40  # each has a fixed cost in Python, and many categories can make it far dearer
_ACCELERATED_CELLS = 1_500_000  # below this, a GPU's launches cost more than its speed saves


def is_blocked_move(move: Any) -> bool:
    """By name or function, with or without its parameters."""
    return getattr(move, "func", move) in (*_BY_NAME, *BLOCKED_MOVES)


def blocked_moves(moves: Sequence[Callable | str] | None) -> tuple[Callable, ...]:
    if others := [move for move in moves or () if not is_blocked_move(move)]:
        raise InputError(
            f"{getattr(others[0], '__name__', others[0])} cannot share a sweep with the moves for "
            f"large tables, which are {', '.join(_BY_NAME)}."
        )
    return named_moves(moves or BLOCKED_MOVES, _BY_NAME)


class BlockedSampler(TableSampler[BlockedState]):
    """Its warm-up begins with a search, on a subsample that grows."""

    n_rescored = 4

    def chain(self, state: BlockedState) -> BlockedChain:
        return BlockedChain(state, self.model, self.call.for_chain(state.number, self.accelerated))

    @property
    def accelerated(self) -> bool:
        """Only long matrix products gain from a GPU."""
        return len(self.model.table.objects) * binary_width(self.model.table) >= _ACCELERATED_CELLS

    @property
    def first_slots(self) -> Slots:
        return Slots(1, 16)

    @property
    def sweep_work(self) -> float:
        model, plans = self.model, plans_of(self.model)
        columns = sum(plan.depth * len(plan.columns) for plan in plans)
        # Many labels make for many categories, and each draws a chance for every label.
        labels = sum(plan.depth * len(plan.columns) for plan in plans if plan.depth > 3)
        work = (len(model.table.objects) + 1000) * (columns + 100) / 50 + 200 * labels
        return work * (1 + model.learns / 2)

    @property
    def effort(self) -> Effort:
        warmup = int(np.clip(round(2e7 / self.sweep_work, -1), 30, 200))
        budget = int(np.clip(round(3e8 / self.sweep_work, -2), 150, 20_000))
        return Effort(warmup + 150 if self.model.learns else warmup, self.usual_draws, 1, budget)

    @property
    def path(self) -> tuple[str, ...]:
        return f"{self.model.categories.site}: blocked Gibbs", *super().path

    def draws_at_once(self, thin: int) -> int:
        return min(super().draws_at_once(thin), 2 * math.ceil(_SWEEPS_AT_ONCE / (2 * thin)))

    def start(self, seed: int, chain: int) -> BlockedState:
        return BlockedState(**self._common_start(seed, chain))

    def run(self, state: BlockedState, draws: int, thin: int) -> tuple[BlockedState, Draws]:
        chain, kept = self.chain(state), []
        for _ in range(draws):
            nuts = np.sum([chain.sweep(self.moves) for _ in range(thin)], axis=0)
            kept.append(replace(chain.here(), nuts=None if self.model.own is None else nuts)[None])
        return state, Draws.concatenate(kept, axis=0)

    def warm_up(self, state: BlockedState, sweeps: int) -> BlockedState:
        chain = self.chain(state)
        for _ in range(sweeps):
            chain.sweep(self.moves)
        return state

    def _searches(self, earlier: Run | None) -> list[Step]:
        first = len(FIRST_SYSTEMS) if len(self.model.table.objects) <= _QUICK_TO_SEARCH else 1
        return [on_each(self._search) for _ in range(first if earlier is None else _SEARCHES)]

    def _search(self, state: BlockedState) -> BlockedState:
        self.chain(state).search()
        return state

    def placed(self, state: BlockedState, solution: Draws, library: object = None) -> BlockedState:
        self.chain(state).place(solution)
        return state

    def log_joints(self, draws: Draws) -> np.ndarray:
        chain, scores = self.chain(self.start(0, 0)), np.empty(len(draws.log_joint))
        for index in range(len(scores)):
            chain.place(draws[index])
            scores[index] = chain.here().log_joint
        return scores

    def fingerprint(self, state: BlockedState) -> np.ndarray:
        return self.log_joints(self.chain(copy.copy(state)).here()[None])

    def climb(self, state: BlockedState, draws: Draws) -> list[Draws]:
        return [self.chain(state).climb(draws[draws.log_joint.argmax()])]

    def _working_bytes(self, chains: int) -> float:
        return 3 if all(block.discrete for block in self.model.blocks) else 20
