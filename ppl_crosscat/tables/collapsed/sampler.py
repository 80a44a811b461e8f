"""The collapsed sampler: compiled sweeps, after a warm-up that scouts for modes."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.crossing import still_cross
from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.sampler import Effort, Run, Step, on_each
from ppl_crosscat.runner.settings import Settings
from ppl_crosscat.tables.collapsed.chain import Chain, CollapsedState
from ppl_crosscat.tables.collapsed.climb import best_of_parts, climb
from ppl_crosscat.tables.collapsed.findings import shared_library
from ppl_crosscat.tables.collapsed.moves.catalogue import all_built_in
from ppl_crosscat.tables.collapsed.moves.jump import jump_systems
from ppl_crosscat.tables.collapsed.scouting import Scouting, expeditions
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import Pool, Sets, empty_library
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.tables.sampler import TableSampler
from ppl_crosscat.tables.tuning import TUNING_SWEEPS

_COLLAPSED_OBJECTS, _COLLAPSED_CELLS = 10_000, 1_000_000
_SCOUTING, _LEAST_WARMUP = 5000, 300  # sweeps
_CLIMBS = 10  # from each chain


class CollapsedSampler(TableSampler[CollapsedState]):
    """Sticks and cell parameters are integrated out, and each move visits the objects in turn."""

    def __init__(self, posterior: Posterior, moves: tuple[Callable, ...]) -> None:
        super().__init__(posterior, moves)
        require_collapsible(posterior.model.table, "A sweep of these moves")

    def chain(self, state: CollapsedState) -> Chain:
        return Chain(state, self._moved, self.moves, self.call, self._tables)

    @cached_property
    def _moved(self) -> Posterior:
        """As the moves see it. Those of a user take the table's shape from their state's."""
        return self.posterior.padded() if all_built_in(self.moves) else self.posterior

    @cached_property
    def _tables(self) -> dict[Hashable, Any]:
        return {}

    @property
    def sweep_work(self) -> float:
        return self.posterior.sweep_work

    @property
    def first_slots(self) -> Slots:
        return self._moved.likely_slots

    @property
    def effort(self) -> Effort:
        work, (n_objects, n_features) = self.sweep_work, self.model.table.shape
        # Scouts fill a library with sorts. A tall table's seldom recur, and a tiny one has few.
        scouting = _SCOUTING * min(1, 2 * n_features / n_objects, max(0.5, n_objects / 20))
        tuning = 2 * TUNING_SWEEPS if self.model.learns else 0
        warmup = max(min(scouting, 2e7 / work), min(tuning, 5e7 / work), _LEAST_WARMUP)
        budget = int(np.clip(round(4e8 / work, -3), 7000, 300_000))
        return Effort(int(round(warmup, -2)), self.usual_draws, 2 if work < 10_000 else 1, budget)

    def shares_modes(self, found: Diagnostics) -> bool:
        """On a tall table scouting adds little, so chains that still cross only need draws."""
        n_objects, n_features = self.model.table.shape
        return found.modes_agree or (n_objects > 2 * n_features and still_cross(found))

    @property
    def _jumps(self) -> bool:
        return jump_systems in self.moves and self.posterior.most_groups.categories > 1

    def start(self, seed: int, chain: int) -> CollapsedState:
        state, shape = CollapsedState(**self._common_start(seed, chain)), self.model.table.shape
        if self._jumps:
            values = self.model.by_system and self.model.by_system.usual
            state.library = empty_library(shape[0], self.chain(state).pool_capacity, values)
        self.chain(state).scatter()
        return state

    def run(self, state: CollapsedState, draws: int, thin: int) -> tuple[CollapsedState, Draws]:
        return state, self.chain(state).run(draws, thin)

    def warm_up(self, state: CollapsedState, sweeps: int) -> CollapsedState:
        self.chain(state).skip(sweeps)
        return state

    def warm_up_steps(self, settings: Settings, earlier: Run | None) -> list[Step]:
        steps = super().warm_up_steps(settings, earlier)
        # The first round always runs on each chain's own findings.
        return [*steps, self._share] if earlier is not None and self._jumps else steps

    def _explorations(self, sweeps: int, earlier: Run | None) -> tuple[list[Step], int]:
        if not self._jumps:
            return [], 0
        if earlier is None:
            return [on_each(self._scout, sweeps=length) for length in expeditions(sweeps)], sweeps
        # The discarded draws hold the traps that the chains fell into, and teach more than scouts.
        remember = on_each(self._remember, draws=earlier.draws)
        return [remember, on_each(self._scout, sweeps=sweeps)], sweeps

    def _remember(self, state: CollapsedState, draws: Draws) -> CollapsedState:
        Scouting(self.chain(state)).remember(draws[state.number])
        return state

    def _scout(self, state: CollapsedState, sweeps: int) -> CollapsedState:
        chain = self.chain(state)
        with chain.values_held():
            Scouting(chain).expedition(sweeps)
        return state

    def _share(self, chains: Chains) -> None:
        capacity = self.chain(chains.states[0]).pool_capacity
        if library := shared_library([state.findings for state in chains.states], capacity):
            chains.update(partial(self._stocked, library=library))

    def _stocked(self, state: CollapsedState, library: tuple[Pool, Sets]) -> CollapsedState:
        self.chain(state).stock(*library)
        return state

    def placed(
        self, state: CollapsedState, solution: Draws, library: tuple[Pool, Sets] | None = None
    ) -> CollapsedState:
        self.chain(state if library is None else self._stocked(state, library)).place(solution)
        return state

    def library_of(self, state: CollapsedState) -> tuple[Pool, Sets] | None:
        return state.library

    def log_joints(self, draws: Draws) -> np.ndarray:
        return self.chain(CollapsedState(**self._common_start(0, 0))).log_joints(draws)

    def fingerprint(self, state: CollapsedState) -> np.ndarray:
        return self.log_joints(self.chain(state).here()[None])

    def climb(self, state: CollapsedState, draws: Draws) -> list[Draws]:
        chain = self.chain(state)
        return [climb(chain, start) for start in best_of_parts(draws, _CLIMBS)]

    def _working_bytes(self, chains: int) -> float:
        return 8 * (2 + chains)


def require_collapsible(table: Table, what: str) -> None:
    if table.shape[0] > _COLLAPSED_OBJECTS or table.values.size > _COLLAPSED_CELLS:
        raise InputError(
            f"{what} is limited to {_COLLAPSED_OBJECTS:,} objects "
            f"and {_COLLAPSED_CELLS:,} cells. The table is {table.shape[0]:,} by "
            f"{table.shape[1]:,}; use a random part of its objects."
        )
