"""Fitting solutions into slots, for compiled code that runs outside any chain."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ppl_crosscat.errors import InputError
from ppl_crosscat.language.model import Model
from ppl_crosscat.tables.overlap.draws import unpack
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.state import Slots, at_least, in_slots, likely_slots, slots_for
from ppl_crosscat.tables.posterior.work import sweep_work

Result = TypeVar("Result")

_CHUNK = 2_000_000


def chunks_of(model: Model, draws: Draws) -> Iterator[Position]:
    """A row of draws in chunks. The last is filled up, so that one shape is compiled."""
    n_draws, slots = len(draws.log_joint), slots_for(draws, model)
    size = int(np.clip(_CHUNK // sweep_work(model), 1, min(250, n_draws)))
    for start in range(0, n_draws, size):
        chunk = draws[np.arange(start, start + size) % n_draws]
        if model.overlaps:
            yield Position(unpack(chunk, slots))
        else:
            yield Position(
                in_slots(chunk.systems, chunk.categories, slots), chunk.hidden.get("free")
            )


def with_enough_slots(model: Model, attempt: Callable[[Slots], tuple[Result, Any]]) -> Result:
    """Repeat `attempt` with more slots until its (replicates, 2) flags say none ran out."""
    slots = likely_slots(model)
    slots = at_least(Slots(max(slots.systems, 16), slots.categories), model)
    while True:
        result, short = attempt(slots)
        if not np.any(short := np.asarray(short).any(0)):
            return result
        slots, before = at_least(Slots(*map(int, np.multiply(slots, 1 + short))), model), slots
        if slots == before:
            raise InputError(f"The prior draws more than {slots.systems} systems. Lower its alpha.")
