"""What the accounts that attend to a subset of the features have in common."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from ppl_crosscat.errors import ProgramError, whole_number
from ppl_crosscat.language.attention import log_size_weights, log_subset_weights
from ppl_crosscat.language.procedures import IGNORED, Learners, Outcome, Sorter


def fractions(name: str, values: object) -> np.ndarray:
    given = np.ravel(np.array(values, dtype=object))
    if not len(given) or not all(isinstance(x, int | float) and 0 <= x <= 1 for x in given):
        raise ProgramError(f"{name} must be one or more numbers from 0 to 1, not {values!r}.")
    return given.astype(float)


def choose_size(learners: Learners, alpha: float, max_size: int, weighting: str) -> None:
    """Under "size" a size has the weight of one subset; otherwise, that of all its subsets."""
    weigh = log_subset_weights if weighting == "size" else log_size_weights
    log_weights = np.asarray(weigh(len(learners.table.features), alpha))
    learners["size"] = 1 + learners.choose(
        softmax(log_weights[: whole_number("max_size", max_size, 1)])
    )


def grow(
    learners: Learners, appeal: Callable[[], np.ndarray], added: Callable[[np.ndarray], object] = id
) -> None:
    """Add features to `learners["chosen"]` by their weights; a learner with none left stops."""
    n_features = len(learners.table.features)
    while (weights := appeal() * ~learners["chosen"]).any():
        picks = learners.choose(np.column_stack([weights, ~weights.any(1)]))
        learners["chosen"] |= picks[:, None] == np.arange(n_features)
        added(picks)


def has_room(learners: Learners) -> np.ndarray:
    return (learners["chosen"].sum(1) < learners["size"])[:, None]


def attending(learners: Learners, sorter: Sorter) -> Outcome:
    return Outcome(sorter, np.where(learners["chosen"], 0, IGNORED))
