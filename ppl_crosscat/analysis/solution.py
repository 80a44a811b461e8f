"""One solution, in the table's own names."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_crosscat.data.table import Table
from ppl_crosscat.inference.draws import Draws

Categories = tuple[tuple[str, ...], ...]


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
        System(features, named_groups(draw.categories[row], table.objects))
        for row, features in enumerate(named_groups(draw.systems, table.features))
    ]
    systems.sort(key=lambda system: -len(system.features))
    return Solution(float(draw.log_joint), tuple(systems))


def telling_features(system: System, table: Table) -> pd.Series:
    """A system's features by the bits of information that its categories carry about them.

    This is the mutual information between category and value over the observed cells.
    """
    frame = table.to_frame()[list(system.features)]
    within = sum(_total_entropy(frame.loc[list(members)]) for members in system.categories)
    bits = (_total_entropy(frame) - within) / frame.count().clip(lower=1)
    return bits.round(12).sort_values(ascending=False, kind="stable").rename("bits")


def _total_entropy(cells: pd.DataFrame) -> pd.Series:
    ones, count = cells.sum(), cells.count()
    return _n_log_n(count) - _n_log_n(ones) - _n_log_n(count - ones)


def _n_log_n(n: pd.Series) -> pd.Series:
    return n * np.log2(n.clip(lower=1))
