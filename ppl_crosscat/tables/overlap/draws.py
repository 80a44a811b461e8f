"""Between the sampler's states and stored draws.

In a draw, the features that are in no system form a last system with a single category.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import UInt

from ppl_crosscat.tables.overlap.target import OverlapState
from ppl_crosscat.tables.posterior.draws import Draws, stored
from ppl_crosscat.tables.posterior.state import Slots, in_slots


@dataclass(frozen=True, eq=False)
class OverlapDraws(Draws):
    """`systems` has each feature's first. Bit s of the fields below is for system s."""

    other_origin = "a program with overlap()"

    memberships: UInt[Any, "*draws features"] = stored("feature", name="members", default=None)
    gates: UInt[Any, "*draws objects features"] = stored("object", "feature", default=None)

    def members(self, system: int) -> np.ndarray:
        return super().members(system) | (self.memberships >> system & 1 == 1)

    def share_a_system(self, pairs: np.ndarray) -> np.ndarray:
        common = self.memberships[..., pairs[:, 0]] & self.memberships[..., pairs[:, 1]]
        return super().share_a_system(pairs) | (common != 0)

    def same_system(self) -> np.ndarray:
        draws, features = self.flat(), np.arange(self.systems.shape[-1])
        pairs = (np.column_stack(np.broadcast_arrays(feature, features)) for feature in features)
        return np.array([draws.share_a_system(row).mean(0) for row in pairs])


def pack(members: Any, categories: Any, gates: Any, log_joint: Any) -> Draws:
    """The arrays of canonical states, with any leading axes."""
    members, categories = np.asarray(members), np.asarray(categories)
    n_used, unshared = members.any(-1).sum(-1), ~members.any(-2)
    members = np.concatenate([members, unshared[..., None, :]], axis=-2)
    systems = np.where(unshared, n_used[..., None], members.argmax(-2))
    sorts = np.concatenate([categories, np.zeros_like(categories[..., :1, :])], axis=-2)
    return replace(
        OverlapDraws.from_slots(systems, sorts, log_joint, n_used + unshared.any(-1)),
        memberships=_as_bits(members[..., :-1, :], -2),
        gates=None if gates is None else _as_bits(np.asarray(gates), -3),
    )


def unpack(draws: OverlapDraws, slots: Slots) -> OverlapState:
    row = np.arange(slots.systems, dtype=np.uint32)
    members = draws.memberships[..., None, :] >> row[:, None] & 1 == 1
    gates = draws.gates[..., None, :, :] >> row[:, None, None] & 1 == 1
    categories = in_slots(draws.systems, draws.categories, slots).categories
    return OverlapState(members, categories, gates, slots.categories)


def _as_bits(flags: np.ndarray, axis: int) -> np.ndarray:
    rows = np.moveaxis(flags, axis, 0)
    bits = np.zeros(rows.shape[1:], np.uint32)
    for place, row in enumerate(rows):
        bits |= row.astype(np.uint32) << np.uint32(place)
    return bits
