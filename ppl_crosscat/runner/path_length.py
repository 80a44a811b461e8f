"""How long an annealing path must be for the runs from its two ends to meet."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

AIM, WIDEST = 1.5, 4.0  # nats between the two ways' mean log weights
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 6
_HOPELESS = 5  # times the budget, from which a path that would meet is not pursued
_LEAST_TRIES = 3  # as the gap of a very short path says little of a long one's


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
    budget = most()
    for tries in count(1):
        gaps = try_path(steps)
        if not gaps.sum() > AIM:
            break
        # Each gap falls as the inverse of its steps. They are noisy, so no stretch is taken to be
        # far easier than the rest.
        lengths = np.sqrt(steps * np.maximum(gaps, gaps.sum() / (10 * len(gaps))))
        met, needed = gaps.sum() <= WIDEST, lengths.sum() ** 2 / WIDEST
        hopeless = not met and tries >= _LEAST_TRIES and needed > _HOPELESS * budget
        if hopeless or most() < _LEAST_GROWTH * steps.sum():
            return Path(steps, met, hopeless)
        limits = steps.sum() * np.array([_LEAST_GROWTH, _MOST_GROWTH])
        wanted = min(np.clip(lengths.sum() ** 2 / (AIM / 2), *limits), most())
        steps = np.ceil(wanted * lengths / lengths.sum()).astype(int)
    return Path(steps, gaps.sum() <= WIDEST, False)
