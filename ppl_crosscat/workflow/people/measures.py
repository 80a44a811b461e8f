"""The paper's measures, for the accounts and for any weighting of the participants."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from ppl_crosscat.data.sorts import UNPLACED
from ppl_crosscat.tables.posterior.draws import together
from ppl_crosscat.tables.result import TableFit

_TOP = 5
_LEAST_VISITS = 10  # below which a sampled sort's log probability is mostly noise


class Measure(NamedTuple):
    """People's share on each item is their `counts` over their `chances`, added over people."""

    items: list
    counts: Float[np.ndarray, "participants items"]
    chances: np.ndarray
    predicted: dict[str, np.ndarray]  # by account

    def observed(self, weights: np.ndarray | None = None) -> np.ndarray:
        weights = np.ones(len(self.counts)) if weights is None else weights
        chances = weights @ self.chances
        return weights @ self.counts / np.where(chances > 0, chances, np.nan)


class Prediction(NamedTuple):
    """An account's sorts of the objects that people saw."""

    sorts: np.ndarray
    probability: np.ndarray
    floor: float  # the least probability that is known well

    @classmethod
    def of(cls, fit: TableFit, columns: list[int]) -> "Prediction":
        sorts, probability = fit.sorts()
        sorts, which = np.unique(_renumbered(sorts[:, columns]), axis=0, return_inverse=True)
        floor = 0.0 if fit.exact else _LEAST_VISITS / fit.run.draws.log_joint.size
        return cls(sorts, np.bincount(which, probability), floor)

    def pairs(self) -> np.ndarray:
        return together(self.sorts, self.probability)[np.triu_indices(self.sorts.shape[1], 1)]

    def log_probability(self, sort: np.ndarray) -> float:
        chance = self.probability[(self.sorts == sort).all(1)].sum()
        return float(np.log(chance)) if chance > self.floor else np.nan


def pair_measure(piles: np.ndarray, who: np.ndarray, accounts: dict[str, Prediction]) -> Measure:
    """How often two objects share a pile, among the sorts that placed both."""
    first, second = np.triu_indices(piles.shape[1], 1)
    counts, chances = np.zeros((2, who.max() + 1, len(first)), np.float32)
    for person, sort in zip(who, piles, strict=True):
        placed = (sort[first] != UNPLACED) & (sort[second] != UNPLACED)
        counts[person] += placed & (sort[first] == sort[second])
        chances[person] += placed
    predicted = {name: account.pairs() for name, account in accounts.items()}
    return Measure(list(zip(first, second, strict=True)), counts, chances, predicted)


def sort_measure(piles: np.ndarray, who: np.ndarray, accounts: dict[str, Prediction]) -> Measure:
    """People's commonest sorts, and each account's most probable one."""
    whole = (piles != UNPLACED).all(1)
    distinct, counts = np.unique(piles[whole], axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    common = [distinct[i] for i in order if counts[i] >= max(counts[order[:_TOP]].min(), 2)]
    own = [account.sorts[account.probability.round(12).argmax()] for account in accounts.values()]
    items = list(dict.fromkeys(tuple(map(int, sort)) for sort in (*common, *own)))
    made = np.stack([(piles == item).all(1) for item in items], axis=1)
    predicted = {
        name: np.array([account.log_probability(np.array(item)) for item in items])
        for name, account in accounts.items()
    }
    return Measure(items, *_by_person(who, made, whole), predicted)


def size_measure(piles: np.ndarray, who: np.ndarray, accounts: dict[str, Prediction]) -> Measure:
    """The number of categories. The last item stands for all numbers beyond people's largest."""
    whole, sizes = (piles != UNPLACED).all(1), piles.max(1) + 1
    last = min(sizes.max() + 1, piles.shape[1])
    predicted = {
        name: np.bincount(np.minimum(each.sorts.max(1), last - 1), each.probability, last)
        for name, each in accounts.items()
    }
    items = np.arange(1, last + 1)
    made = (sizes[:, None] == items) & whole[:, None]
    return Measure(items.tolist(), *_by_person(who, made, whole), predicted)


def _by_person(
    who: np.ndarray, made: np.ndarray, whole: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    both = made, np.broadcast_to(whole[:, None], made.shape)
    counts, chances = (pd.DataFrame(rows).groupby(who).sum().to_numpy(float) for rows in both)
    return counts, chances


def _renumbered(sorts: np.ndarray) -> np.ndarray:
    first = np.stack([(sorts == column[:, None]).argmax(1) for column in sorts.T], axis=1)
    rank = np.cumsum(first == np.arange(sorts.shape[1]), axis=1) - 1
    return np.take_along_axis(rank, first, 1)
