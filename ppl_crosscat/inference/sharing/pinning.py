"""Pinning where features are shared. An anchor is in its own system and in no other."""

from typing import Any

import numpy as np
from jax import Array
from scipy import stats
from scipy.special import logsumexp

from ppl_crosscat.inference.chain import Chain
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.sharing import moves
from ppl_crosscat.inference.sharing.masses import anchored_menu, log_mass
from ppl_crosscat.inference.sharing.moves import Permit, Result
from ppl_crosscat.inference.sharing.posterior import SharingState, SharingTarget
from ppl_crosscat.inference.sharing.summits import MOST_SHARED, summit, tabulate_menu
from ppl_crosscat.inference.splitting import Pins, Splitting

_REPLICATES = 6


def moves_within(pins: Pins) -> tuple[Any, ...]:
    def holds(state: SharingState) -> Array:
        """(reference systems, slots)."""
        return (pins.anchors[:, None] & state.members).any(-1)

    def permit(state: SharingState) -> Permit:
        def permitted(members: Array) -> Array:
            strays = (members & ~holds(state).any(0)[:, None]).any(0) | (
                members.sum(0) > MOST_SHARED
            )
            changed = (members != state.members).any(0)
            return ~(pins.confined & strays) & ~(pins.anchors.any(0) & changed)

        return permitted

    def objects(key: Array, target: SharingTarget, state: SharingState) -> Result:
        frozen = (holds(state)[..., None] & pins.objects[:, None]).any(0)
        return moves.gibbs_gated_objects(key, target, state, frozen)

    def memberships(key: Array, target: SharingTarget, state: SharingState) -> Result:
        return moves.metropolis_memberships(key, target, state, permit(state))

    def births(key: Array, target: SharingTarget, state: SharingState) -> Result:
        return moves.birth_death_systems(key, target, state, permit(state))

    return objects, memberships, births, moves.gibbs_gates


class SharingPinning(Splitting):
    """A also confines each feature to at most `MOST_SHARED` of the reference's systems."""

    pinned_moves = staticmethod(moves_within)

    def __init__(self, chain: Chain, draws: Draws) -> None:
        super().__init__(chain)
        best = summit(chain, draws, self.with_key)
        menu, self.anchors = anchored_menu(best)
        self.sorts, self.held = menu.sorts, np.zeros((len(menu.sorts), menu.fits.shape[1]), bool)
        self.put_surest_first(best.below)
        menus = [tabulate_menu(chain, self.sorts, self.with_key, True) for _ in range(_REPLICATES)]
        # Errors multiply over the features, so the replicates are pooled feature by feature.
        fits = logsumexp([each.fits for each in menus], axis=0) - np.log(_REPLICATES)
        menus.append(menu._replace(fits=fits))
        *masses, self.log_mass = (log_mass(each, self.anchors, self.rng) for each in menus)
        self.mass_error = float(stats.sem(masses))

    def anchored(self, draws: Draws) -> np.ndarray:
        return np.bitwise_count(draws.hidden["members"][:, self.anchors]) == 1

    def inside(self, draws: Draws, rows: np.ndarray) -> np.ndarray:
        members = draws.hidden["members"]
        marked = np.bitwise_or.reduce(np.uint32(1) << rows.astype(np.uint32), axis=1)
        return (members & ~marked[:, None] == 0) & (np.bitwise_count(members) <= MOST_SHARED)
