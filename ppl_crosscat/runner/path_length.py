"""How long an annealing path must be for the runs from its two ends to meet."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

AIM, WIDEST = 1.5, 4.0  # nats between the two ways' mean log weights
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 6
_HOPELESS = 5  # times the budget, from which a path that would meet is not pursued
_DOUBTS = 3  # paths in a row that must say so, as one wild run can make a gap


class Path(NamedTuple):
    steps: np.ndarray  # in each stretch
    met: bool
    hopeless: bool

    @property
    def problem(self) -> str:
        return "" if self.met else "the runs from the two ends of the path do not meet"

    @property
    def advice(self) -> str:
        return (
            "A longer run is unlikely to help. Compare by cross_validate." if self.hopeless else ""
        )


def lengthened(
    steps: np.ndarray, try_path: Callable[[np.ndarray], np.ndarray], most: Callable[[], float]
) -> Path:
    """`try_path` gives each stretch's gap between the two ways, and `most` the steps in budget."""
    budget, doubts = most(), 0
    while True:
        gaps = try_path(steps)
        if not gaps.sum() > AIM:
            break
        # Each gap falls as the inverse of its steps. They are noisy, so no stretch is taken to be
        # far easier than the rest.
        lengths = np.sqrt(steps * np.maximum(gaps, gaps.sum() / (10 * len(gaps))))
        met, needed = gaps.sum() <= WIDEST, lengths.sum() ** 2 / WIDEST
        doubts = doubts + 1 if not met and needed > _HOPELESS * budget else 0
        hopeless = doubts >= _DOUBTS and steps.sum() >= budget / _MOST_GROWTH**2
        if hopeless or most() < _LEAST_GROWTH * steps.sum():
            return Path(steps, met, hopeless)
        limits = steps.sum() * np.array([_LEAST_GROWTH, _MOST_GROWTH])
        wanted = min(np.clip(lengths.sum() ** 2 / (AIM / 2), *limits), most())
        steps = np.ceil(wanted * lengths / lengths.sum()).astype(int)
    return Path(steps, gaps.sum() <= WIDEST, False)
