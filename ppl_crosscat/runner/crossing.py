"""Would a longer run help? Only if the chains share their modes, or still cross between them."""

import numpy as np
from jaxtyping import Float

from ppl_crosscat.runner.diagnostics import Diagnostics
from ppl_crosscat.runner.settings import Settings


def in_separate_modes(found: Diagnostics, settings: Settings) -> bool:
    """Whether the chains disagree, and either the run stopped for that or they never crossed."""
    if found.modes_agree:
        return False
    return settings.stopped == "modes" or not still_cross(found)


def still_cross(found: Diagnostics) -> bool:
    return not any(map(_has_a_gap, found.traces.values()))


def _has_a_gap(trace: Float[np.ndarray, "chain draw"]) -> bool:
    """Whether there is a level with chains on both sides, which no chain ever passed."""
    lows, highs = np.sort(trace.min(1)), np.sort(trace.max(1))
    return bool((lows[1:] > highs[:-1]).any())


def all_apart(found: Diagnostics) -> bool:
    """Whether no two chains share a mode: on some quantity, the one never reached the other."""
    if not found.traces:
        return False
    traces = np.stack(list(found.traces.values()), axis=-1)
    above = (traces.min(1)[:, None] > traces.max(1)).any(-1)
    return bool((above | above.T | np.eye(len(above), dtype=bool)).all())
