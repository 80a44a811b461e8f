"""Pinning where features are shared. An anchor is in its own system and in no other."""

from typing import Any

import numpy as np
import scipy
from jax import Array
from scipy.special import logsumexp

from ppl_crosscat.tables.collapsed.chain import Chain
from ppl_crosscat.tables.evidence.splitting import Pins, Splitting
from ppl_crosscat.tables.overlap import moves
from ppl_crosscat.tables.overlap.masses import anchored_fits, log_mass
from ppl_crosscat.tables.overlap.modes import MOST_SHARED, best_mode, tabulate_fits
from ppl_crosscat.tables.overlap.moves import Permit, Result
from ppl_crosscat.tables.overlap.target import OverlapState, OverlapTarget
from ppl_crosscat.tables.posterior.draws import Draws

_REPLICATES = 6


def moves_within(pins: Pins) -> tuple[Any, ...]:
    def holds(state: OverlapState) -> Array:
        """(reference systems, slots)."""
        return (pins.anchors[:, None] & state.members).any(-1)

    def permit(state: OverlapState) -> Permit:
        def permitted(members: Array) -> Array:
            strays = (members & ~holds(state).any(0)[:, None]).any(0) | (
                members.sum(0) > MOST_SHARED
            )
            changed = (members != state.members).any(0)
            return ~(pins.confined & strays) & ~(pins.anchors.any(0) & changed)

        return permitted

    def objects(key: Array, target: OverlapTarget, state: OverlapState) -> Result:
        frozen = (holds(state)[..., None] & pins.objects[:, None]).any(0)
        return moves.gibbs_gated_objects(key, target, state, frozen)

    def memberships(key: Array, target: OverlapTarget, state: OverlapState) -> Result:
        return moves.metropolis_memberships(key, target, state, permit(state))

    def births(key: Array, target: OverlapTarget, state: OverlapState) -> Result:
        return moves.birth_death_systems(key, target, state, permit(state))

    return objects, memberships, births, moves.gibbs_gates


class OverlapPinning(Splitting):
    """A also confines each feature to at most `MOST_SHARED` of the reference's systems."""

    pinned_moves = staticmethod(moves_within)
    best_is_bound = False  # its log joint is only an estimate

    def __init__(self, chain: Chain, draws: Draws, sweeps: int) -> None:
        super().__init__(chain, sweeps)
        best = best_mode(chain, draws)
        scored, self.anchors = anchored_fits(best)
        self.sorts, self.held = (
            scored.sorts,
            np.zeros((len(scored.sorts), scored.fits.shape[1]), bool),
        )
        self.put_surest_first(chain, best.below)
        replicates = [tabulate_fits(chain, self.sorts, True) for _ in range(_REPLICATES)]
        # Errors multiply over the features, so the replicates are pooled feature by feature.
        fits = logsumexp([each.fits for each in replicates], axis=0) - np.log(_REPLICATES)
        replicates.append(scored._replace(fits=fits))
        *masses, self.log_mass = (log_mass(each, self.anchors, self.rng) for each in replicates)
        self.mass_error = float(scipy.stats.sem(masses))

    def anchored(self, draws: Any) -> np.ndarray:
        return np.bitwise_count(draws.memberships[:, self.anchors]) == 1

    def inside(self, draws: Any, rows: np.ndarray) -> np.ndarray:
        members = draws.memberships
        marked = np.bitwise_or.reduce(np.uint32(1) << rows.astype(np.uint32), axis=1)
        return (members & ~marked[:, None] == 0) & (np.bitwise_count(members) <= MOST_SHARED)
