"""A chain whose features can be in several systems."""

from typing import Any

import numpy as np

from ppl_crosscat.inference.chain import Chain
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.sharing.posterior import SharingState, sharing_target
from ppl_crosscat.inference.sharing.storage import pack, unpack

_STARTS = 8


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

    def try_starts(self, sweeps: int) -> None:
        """Go on from the best of several short runs, this chain's own among them."""
        length = sweeps // _STARTS
        if length > 1:
            runs = [self.run(length), *(self.detour(None, length) for _ in range(_STARTS - 1))]
            best = max(runs, key=lambda run: run.draws.log_joint[0, length // 2 :].mean())
            self.place(best.draws[0, -1])
