"""The posterior of a program with `overlap`, whose solutions have memberships and gates."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.tables.overlap import generating
from ppl_crosscat.tables.overlap.draws import OverlapDraws, pack, unpack
from ppl_crosscat.tables.overlap.target import OverlapBuilder, OverlapState
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import Slots, State

_MOST_SYSTEMS = 32  # a feature's are stored as the bits of one word


def _score_cells(shown: OverlapBuilder, whole: OverlapBuilder, _: None, at: Position) -> Array:
    chance = lax.map(shown.target().chance_of_one, at.state)
    return jnp.log(jnp.where(whole.values == 1, chance, 1 - chance))


class OverlapPosterior(Posterior):
    builder_type = OverlapBuilder
    draws_type = OverlapDraws
    extra_work = 4
    can_enumerate = False
    draw_prior = staticmethod(generating.draw_prior)
    draw_table = staticmethod(generating.draw_table)
    score_cells = staticmethod(_score_cells)

    @property
    def most_slots(self) -> Slots:
        return super().most_slots._replace(systems=_MOST_SYSTEMS)

    def _likely_systems(self) -> int:
        return 8

    def state_of(self, draws: Any, slots: Slots) -> OverlapState:
        return unpack(draws, slots)

    def draws_of(self, state: OverlapState, log_joint: Any) -> Draws:
        return pack(state.members, state.categories, state.gates, log_joint)

    def start_from(self, state: State) -> OverlapState:
        """With each feature in one system, where its gates are its cells."""
        members = np.asarray(state.systems) == np.arange(state.slots.systems)[:, None]
        gates = members[:, None] & (self.model.table.values == 1)
        return OverlapState(members, state.categories, gates, state.slots.categories)
