"""The design of Vong et al. (2013), as read from their Figures 2 and 5.

The paper does not state the ends of its scale, so 0 to 100 is an assumption.
"""

import numpy as np
import pandas as pd

NAME, RANGE = "vong2013", (0.0, 100.0)
COVER_STORIES = ("strong", "weak")
BASE_RATES = ("two_equal", "two_lower", "two_higher")

_STEP = 0.625
# In steps: the examples that each block adds.
_ADDED = {
    ("one_category", "target"): ((65, 79, 95), (71, 85), (89,)),
    ("two_equal", "left"): ((26, 42, 60), (34, 47), (54,)),
    ("two_equal", "right"): ((100, 113, 134), (108, 121), (125,)),
    ("two_lower", "left"): ((26, 60), (42,), (47,)),
    ("two_lower", "right"): ((100, 108, 113, 134), (121, 125), (104, 130)),
    ("two_higher", "left"): ((26, 42, 47, 60), (34, 54), (30, 38)),
    ("two_higher", "right"): ((100, 134), (113,), (108,)),
}
# The points within a category are known only as rounded labels.
_ONE = np.sort([*(15.625 + 2.5 * np.arange(10)), 47, 51, *(61.875 + 2.5 * np.arange(10))])
_TWO = np.array([32, *(40 + 2.5 * np.arange(9)), 69])


def design_examples() -> pd.DataFrame:
    """Each block lists all the examples shown so far."""
    rows = [
        (task, block + 1, category, _STEP * step)
        for (task, category), added in _ADDED.items()
        for block in range(len(added))
        for step in sorted(sum(added[: block + 1], ()))
    ]
    return pd.DataFrame(rows, columns=["task", "block", "category", "x"])


def design_trials(participants: list[str]) -> pd.DataFrame:
    """99 trials each, with cover stories and base rates crossed as evenly as can be."""
    rows = [
        (name, COVER_STORIES[number % 2], task, block, x)
        for number, name in enumerate(participants)
        for task, points in (("one_category", _ONE), (BASE_RATES[number % 3], _TWO))
        for block in (1, 2, 3)
        for x in points
    ]
    return pd.DataFrame(rows, columns=["participant", "condition", "task", "block", "x"])
