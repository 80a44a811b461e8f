"""One set of systems and categories that stands for the whole posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ppl_crosscat.display import as_html
from ppl_crosscat.errors import InputError
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.set_partitions import all_subsets
from ppl_crosscat.tables.questions.predictive import check_fit
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.solution import System, named_groups

Loss = Literal["vi", "binder"]

# A loss is the sum of f(size) over both partitions' groups, less twice that over their overlaps.
_TERMS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "vi": lambda size, n: xlogy(size, size) / (n * np.log(2)),
    "binder": lambda size, n: size * (size - 1) / max(n * (n - 1), 1),
}
_EXACT_ITEMS = 11
_LABELS, _LEAST_DRAWS = 2_000_000, 20  # over all the draws that a search uses
_STARTS = 20
_MOVED_ITEMS = 50_000


@dataclass(frozen=True)
class Summary:
    """What `summarise` found. The expected losses are the features', then each system's."""

    systems: tuple[System, ...]
    loss: str
    expected: tuple[float, ...]
    exact: bool  # whether every partition was tried, and not only searched

    def to_frame(self) -> pd.DataFrame:
        rows = [
            (len(s.categories), loss, ", ".join(s.features))
            for s, loss in zip(self.systems, self.expected[1:], strict=True)
        ]
        index = pd.RangeIndex(1, len(rows) + 1, name="system")
        return pd.DataFrame(rows, index, ["categories", "expected_loss", "features"])

    def _repr_html_(self) -> str:
        return as_html(self.to_frame())


def summarise(fit: TableFit, loss: Loss = "binder") -> Summary:
    """The partition of the features with the least expected loss, and then each system's sort.

    "vi" is the variation of information, in bits. "binder" is the share of the pairs on which
    two partitions disagree. A system's sort is set against that of a random one of its features.
    """
    check_fit(fit)
    if loss not in _TERMS:
        raise InputError(f"loss must be 'vi' or 'binder', not {loss!r}.")
    table, found = fit.table, []
    homes, first = _least_loss(_Target(*_partitions(fit), _TERMS[loss]))
    for home in range(homes.max() + 1):
        sort, expected = least_loss(*_sorts(fit, homes == home), loss)
        categories = sorted(named_groups(sort, table.objects), key=len, reverse=True)
        found.append(
            (System(named_groups(homes, table.features)[home], tuple(categories)), expected)
        )
    systems, losses = zip(*sorted(found, key=lambda pair: -len(pair[0].features)), strict=True)
    return Summary(systems, loss, (first, *losses), max(table.shape) <= _EXACT_ITEMS)


def _some(fit: TableFit, n_items: int) -> Draws:
    draws = fit.run.draws.flat()
    count = min(len(draws.log_joint), max(_LEAST_DRAWS, _LABELS // n_items))
    return draws[((np.arange(count) + 0.5) * len(draws.log_joint) / count).astype(int)]


def _partitions(fit: TableFit) -> tuple[np.ndarray, np.ndarray]:
    """Of the features, with weights under which each group has its probability."""
    n_features = len(fit.table.features)
    chances = None if fit.exact is None else fit.exact.system_probability
    if chances is None or len(chances) != 2**n_features:
        partitions = _some(fit, n_features).systems
        return partitions, np.full(len(partitions), 1 / len(partitions))
    # A lone item adds nothing to a loss, so each system is taken with the other features apart.
    return np.where(all_subsets(n_features), 0, np.arange(n_features) + 1), chances


def _sorts(fit: TableFit, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts and their weights, in the system of a random one of those features."""
    if fit.exact is not None:
        rows = fit.exact.sort_probability_by_feature
        return fit.exact.sorts, rows[np.flatnonzero(features) % len(rows)].sum(0)
    n_systems = fit.run.draws.categories.shape[-2]
    draws = _some(fit, len(fit.table.objects) * n_systems)
    weights = np.stack([(draws.systems[:, features] == row).sum(1) for row in range(n_systems)], 1)
    return draws.categories[weights > 0], weights[weights > 0]


def least_loss(partitions: np.ndarray, weights: np.ndarray, loss: str) -> tuple[np.ndarray, float]:
    """Labels in order of appearance, and their mean loss against the rows of `partitions`."""
    return _least_loss(_Target(partitions, weights / weights.sum(), _TERMS[loss]))


def _least_loss(target: "_Target") -> tuple[np.ndarray, float]:
    partitions, weights = target.rows
    if partitions.shape[1] <= _EXACT_ITEMS:
        labels = _best_of_all(target)
    else:
        places = np.linspace(0, len(partitions) - 1, _STARTS).astype(int)
        starts = [*partitions[[weights.argmax(), *places]].astype(int)]
        ends = (_descend(target, start) for start in sorted(starts, key=target.loss)[:2])
        labels = min([*ends, np.zeros_like(starts[0])], key=target.loss)
    _, first, labels = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[labels], max(target.loss(labels), 0.0)


class _Target:
    """The groups of all the partitions, numbered one after another."""

    def __init__(self, partitions: np.ndarray, weights: np.ndarray, term: Callable) -> None:
        self.rows = partitions, weights
        n_items, counts = partitions.shape[1], partitions.max(1).astype(int) + 1
        self.groups = partitions + (np.cumsum(counts) - counts)[:, None]
        self.weights, self.terms = weights.repeat(counts), term(np.arange(n_items + 2.0), n_items)
        self.constant = (
            self.weights @ self.terms[np.bincount(self.groups.ravel(), minlength=len(self.weights))]
        )

    def overlaps(self, labels: np.ndarray, width: int) -> np.ndarray:
        pairs = (self.groups * width + labels).ravel()
        return np.bincount(pairs, minlength=len(self.weights) * width).reshape(-1, width)

    def loss(self, labels: np.ndarray) -> float:
        shared = self.weights @ self.terms[self.overlaps(labels, labels.max() + 1)].sum(1)
        return float(self.constant + self.terms[np.bincount(labels)].sum() - 2 * shared)


def _best_of_all(target: _Target) -> np.ndarray:
    """The loss adds over groups, so the best partition of each subset builds on smaller ones."""
    n_items = target.groups.shape[1]
    subsets, bits = np.arange(2**n_items), 2 ** np.arange(n_items)
    masks = np.bincount(
        target.groups.ravel(), np.tile(bits, len(target.groups)), len(target.weights)
    )
    weights = np.bincount(masks.astype(int), target.weights, len(subsets))
    terms = target.terms[np.bitwise_count(subsets)]
    costs = terms - 2 * terms[subsets[:, None] & subsets] @ weights
    least, first = np.zeros(len(subsets)), subsets.copy()
    for whole in subsets[1:]:
        parts = subsets[(subsets & whole == subsets) & (subsets & (whole & -whole) > 0)]
        totals = costs[parts] + least[whole ^ parts]
        least[whole], first[whole] = totals.min(), parts[totals.argmin()]
    labels, left = np.zeros(n_items, int), subsets[-1]
    while left:
        labels[first[left] & bits > 0] = left
        left ^= first[left]
    return labels


def _descend(target: _Target, labels: np.ndarray) -> np.ndarray:
    """Merge groups and move items for as long as either lowers the loss."""
    terms, steps, before = target.terms, np.diff(target.terms), np.inf
    while (now := target.loss(labels)) < before - 1e-9:
        before, labels = now, np.unique(labels, return_inverse=True)[1]
        width = labels.max() + 5  # with room for new groups
        counts, sizes = target.overlaps(labels, width), np.bincount(labels, minlength=width)
        for group in np.flatnonzero(sizes):
            met = np.flatnonzero(counts[:, group])
            own, others = counts[met, group, None], counts[met]
            fit = np.arange(width) != group
            shared = terms[own + others * fit] - terms[own] - terms[others * fit]
            change = terms[sizes[group] + sizes * fit] - terms[sizes[group]] - terms[sizes * fit]
            change -= 2 * target.weights[met] @ shared
            if change[other := change.argmin()] < -1e-12:
                labels[labels == group] = other
                counts[:, other] += counts[:, group]
                sizes[other] += sizes[group]
                counts[:, group] = sizes[group] = 0
        for item, groups in enumerate(
            target.groups.T[: len(labels) * (len(labels) <= _MOVED_ITEMS)]
        ):
            counts[groups, labels[item]] -= 1
            sizes[labels[item]] -= 1
            change = steps[sizes] - 2 * target.weights[groups] @ steps[counts[groups]]
            if change.min() < change[labels[item]] - 1e-12:
                labels[item] = change.argmin()
            counts[groups, labels[item]] += 1
            sizes[labels[item]] += 1
    return labels
