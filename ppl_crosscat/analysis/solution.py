"""One solution, in the table's own names."""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from ppl_crosscat.data.table import Table
from ppl_crosscat.inference.draws import Draws

Categories = tuple[tuple[str, ...], ...]

_FEW_VALUES = 6


class Sort(NamedTuple):
    """One way to put the objects into categories, and its posterior probability."""

    categories: Categories
    probability: float


@dataclass(frozen=True)
class System:
    """Features, and the categories that explain them."""

    features: tuple[str, ...]
    categories: Categories


@dataclass(frozen=True)
class Solution:
    """Systems of categories, the one with most features first."""

    log_joint: float
    systems: tuple[System, ...]


def named_groups(labels: np.ndarray, names: tuple[str, ...]) -> Categories:
    groups: dict[int, list[str]] = {}
    for label, name in zip(labels.tolist(), names, strict=True):
        groups.setdefault(label, []).append(name)
    return tuple(map(tuple, groups.values()))


def named_solution(draw: Draws, table: Table) -> Solution:
    systems = [
        System(
            tuple(compress(table.features, draw.members(row))),
            named_groups(draw.categories[row], table.objects),
        )
        for row in range(int(draw.n_systems))
    ]
    systems.sort(key=lambda system: -len(system.features))
    return Solution(float(draw.log_joint), tuple(systems))


def telling_features(system: System, table: Table) -> pd.Series:
    """A system's features by the bits of information that its categories carry about them.

    This is the mutual information between category and value over the observed cells. A feature
    with many values is first cut into quartiles.
    """
    category = {name: i for i, names in enumerate(system.categories) for name in names}
    labels = np.array([category[name] for name in table.objects])
    columns = dict(zip(table.features, table.values.T, strict=True))
    bits = pd.Series({name: _information(columns[name], labels) for name in system.features})
    return bits.round(12).sort_values(ascending=False, kind="stable").rename("bits")


def _information(values: np.ndarray, labels: np.ndarray) -> float:
    values, labels = values[~np.isnan(values)], labels[~np.isnan(values)]
    codes, distinct = pd.factorize(values)
    if len(distinct) > _FEW_VALUES:
        codes = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    return _entropy(codes) + _entropy(labels) - _entropy(labels * _FEW_VALUES + codes)


def _entropy(outcomes: np.ndarray) -> float:
    return float(entr(np.bincount(outcomes) / max(len(outcomes), 1)).sum() / np.log(2))
