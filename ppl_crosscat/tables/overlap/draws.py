"""Between the sampler's states and stored draws.

In a draw, the features that are in no system form a last system with a single category.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_crosscat.tables.overlap.target import OverlapState
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.state import Slots, in_slots


def pack(members: Any, categories: Any, gates: Any, log_joint: Any) -> Draws:
    """The arrays of canonical states, with any leading axes."""
    members, categories = np.asarray(members), np.asarray(categories)
    n_used, unshared = members.any(-1).sum(-1), ~members.any(-2)
    members = np.concatenate([members, unshared[..., None, :]], axis=-2)
    systems = np.where(unshared, n_used[..., None], members.argmax(-2))
    sorts = np.concatenate([categories, np.zeros_like(categories[..., :1, :])], axis=-2)
    hidden = {"members": _as_bits(members[..., :-1, :], -2)}
    if gates is not None:
        hidden["gates"] = _as_bits(np.asarray(gates), -3)
    draws = Draws.from_slots(systems, sorts, log_joint, n_used + unshared.any(-1))
    return replace(draws, hidden=hidden)


def unpack(draws: Draws, slots: Slots) -> OverlapState:
    row = np.arange(slots.systems, dtype=np.uint32)
    members = draws.hidden["members"][..., None, :] >> row[:, None] & 1 == 1
    gates = draws.hidden["gates"][..., None, :, :] >> row[:, None, None] & 1 == 1
    categories = in_slots(draws.systems, draws.categories, slots).categories
    return OverlapState(members, categories, gates, slots.categories)


def _as_bits(flags: np.ndarray, axis: int) -> np.ndarray:
    rows = np.moveaxis(flags, axis, 0)
    bits = np.zeros(rows.shape[1:], np.uint32)
    for place, row in enumerate(rows):
        bits |= row.astype(np.uint32) << np.uint32(place)
    return bits
