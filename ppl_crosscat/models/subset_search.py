"""Attending to a subset of similar features (Shafto et al. 2011, Appendices A and B)."""

from collections.abc import Sequence

import numpy as np

from ppl_crosscat.errors import ProgramError, one_of
from ppl_crosscat.language.attention import log_subset_weights
from ppl_crosscat.language.families.beta import BetaBernoulli
from ppl_crosscat.language.priors import DirichletProcess
from ppl_crosscat.language.procedures import Learners, Outcome, Sorter, procedure
from ppl_crosscat.models.similarity import INDICES, feature_similarity
from ppl_crosscat.models.subsets import attending, choose_size, fractions, grow, has_room

TENTHS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_GRAIN = 2.0**-36  # sums of its multiples are exact, so the order of choices cannot part a tie
_TIE = 1e-9


@procedure
def subset_search(
    learners: Learners,
    alpha: float = 0.5,
    delta: float = 0.25,
    index: str = "adjusted_rand",
    linkage: str = "average",
    stop: str = "threshold",
    choice: str = "deterministic",
    thresholds: Sequence[float] = TENTHS,
    max_size: int = 10,
) -> Outcome:
    """Start from a random feature, add similar ones, and categorize by them alone.

    The search can `stop` at a "threshold" of similarity (Appendix A), or at a "size" drawn
    beforehand (Appendix B). In the latter the `choice` may be "stochastic".
    """
    one_of("index", index, INDICES)
    one_of("linkage", linkage, ("average", "maximum"))
    one_of("stop", stop, ("threshold", "size"))
    one_of("choice", choice, ("deterministic", "stochastic"))
    if stop == "threshold" and (choice, max_size) != ("deterministic", 10):
        raise ProgramError("choice and max_size belong to Appendix B; set stop=size as well.")
    if stop == "size" and not np.array_equal(thresholds, TENTHS):
        raise ProgramError("thresholds belong to Appendix A, and do not apply with stop=size.")
    sorter = Sorter(DirichletProcess(alpha), BetaBernoulli(delta))
    limits, n_features = fractions("thresholds", thresholds), len(learners.table.features)
    similarity = np.round(feature_similarity(learners.table, index) / _GRAIN) * _GRAIN
    if stop == "size":
        choose_size(learners, alpha, max_size, "subset")
    else:
        learners["threshold"] = limits[learners.choose(np.ones(len(limits)))]
    first = learners.choose(np.ones(n_features))
    learners["chosen"], learners["link"] = np.eye(n_features, dtype=bool)[first], similarity[first]

    def appeal() -> np.ndarray:
        chosen = learners["chosen"]
        close = learners["link"] / (chosen.sum(1, keepdims=True) if linkage == "average" else 1)
        close = np.where(chosen, -np.inf, close)
        top = close.max(1, keepdims=True)
        if choice == "stochastic":
            return has_room(learners) * np.where(top > _TIE, np.maximum(close, 0), 1)
        going = (
            has_room(learners) if stop == "size" else top > learners["threshold"][:, None] - _TIE
        )
        return going & (close > top - _TIE)

    def added(picks: np.ndarray) -> None:
        moved, combine = picks < n_features, np.add if linkage == "average" else np.maximum
        learners["link"][moved] = combine(learners["link"][moved], similarity[picks[moved]])

    grow(learners, appeal, added)
    if stop == "threshold":
        log_weights = np.asarray(log_subset_weights(n_features, alpha))
        learners.weigh(log_weights[learners["chosen"].sum(1) - 1])
    return attending(learners, sorter)
