"""A chain whose features can be in several systems."""

from typing import Any

import numpy as np

from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.overlap.draws import pack, unpack
from ppl_crosscat.tables.overlap.target import OverlapState, overlap_target
from ppl_crosscat.tables.posterior.draws import Draws


class OverlapChain(Chain):
    def _build(self) -> Any:
        return self.call(overlap_target, self.builder)

    def state_of(self, draws: Draws) -> OverlapState:
        return unpack(draws, self.slots)

    def draws_of(self, state: OverlapState, log_joint: np.ndarray) -> Draws:
        return pack(state.members, state.categories, state.gates, log_joint)

    def scatter(self) -> None:
        """Start with each feature in one system, where its gates are its cells."""
        super().scatter()
        members = np.asarray(self.state.systems) == np.arange(self.slots.systems)[:, None]
        gates = members[:, None] & (self.model.table.values == 1)
        self.state = OverlapState(members, self.state.categories, gates, self.slots.categories)
