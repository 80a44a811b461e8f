"""A chain whose features can be in several systems."""

from typing import Any

import numpy as np

from ppl_crosscat.inference.chain import Chain
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.sharing.posterior import SharingState, sharing_target
from ppl_crosscat.inference.sharing.storage import pack, unpack


class SharingChain(Chain):
    def _build(self) -> Any:
        return self.call(sharing_target, self.blueprint)

    def state_of(self, draws: Draws) -> SharingState:
        return unpack(draws, self.slots)

    def draws_of(self, state: SharingState, log_joint: np.ndarray) -> Draws:
        return pack(state.members, state.categories, state.gates, log_joint)

    def scatter(self) -> None:
        """Start with each feature in one system, where its gates are its cells."""
        super().scatter()
        members = np.asarray(self.state.systems) == np.arange(self.slots.systems)[:, None]
        gates = members[:, None] & (self.model.table.values == 1)
        self.state = SharingState(members, self.state.categories, gates, self.slots.categories)
