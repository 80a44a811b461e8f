"""One solution, in the table's own names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.table import Table
from ppl_crosscat.tables.posterior.draws import Draws

Categories = tuple[tuple[str, ...], ...]

_FEW_VALUES = 6
_PROFILED = 24  # features


class Sort(NamedTuple):
    """One way to put the objects into categories, and its posterior probability."""

    categories: Categories
    probability: float


@dataclass(frozen=True)
class System:
    """Features, and the categories that explain them, largest first."""

    features: tuple[str, ...]
    categories: Categories


@dataclass(frozen=True)
class Solution:
    """Systems of categories, the one with most features first."""

    log_joint: float
    systems: tuple[System, ...]


def memberships(systems: Sequence[System], table: Table) -> pd.DataFrame:
    """Each object's category in each system, both counted from 1."""
    labels = {f"system {i}": _labels(system, table) + 1 for i, system in enumerate(systems, 1)}
    return pd.DataFrame(labels, pd.Index(table.objects, name="name"))


def named_groups(labels: np.ndarray, names: tuple[str, ...]) -> Categories:
    groups: dict[int, list[str]] = {}
    for label, name in zip(labels.tolist(), names, strict=True):
        groups.setdefault(label, []).append(name)
    return tuple(map(tuple, groups.values()))


def named_solution(draw: Draws, table: Table) -> Solution:
    systems = [
        System(
            tuple(compress(table.features, draw.members(row))),
            tuple(sorted(named_groups(draw.categories[row], table.objects), key=len, reverse=True)),
        )
        for row in range(int(draw.n_systems))
    ]
    systems.sort(key=lambda system: -len(system.features))
    return Solution(float(draw.log_joint), tuple(systems))


def telling_features(system: System, table: Table) -> pd.Series:
    """A system's features by the bits of information that its categories carry about them.

    This is the mutual information between category and value over the observed cells. A number
    with many values is first cut into quartiles.
    """
    labels, columns = _labels(system, table), dict(zip(table.features, table.values.T, strict=True))
    listed = {name: bool(column.levels) for name, column in table.columns.items()}
    bits = pd.Series({f: _information(columns[f], labels, listed[f]) for f in system.features})
    return bits.round(12).sort_values(ascending=False, kind="stable").rename("bits")


def profiles(system: System, table: Table, n_features: int = 4) -> pd.DataFrame:
    """Each category's `size`, its `members`, and in words the features that set it apart most."""
    labels, marks = _labels(system, table), []
    for name in telling_features(system, table).index[:_PROFILED]:
        cells, column = pd.Series(table.values[:, table.features.index(name)]), table.columns[name]
        marks.append(_marks(cells, labels, column).assign(feature=name))
    ranked = pd.concat(marks).dropna().sort_values("gap", ascending=False, kind="stable")
    top = ranked.groupby(level=0).head(n_features)
    typical = (top["feature"] + top["words"].astype(str)).groupby(level=0).agg(", ".join)
    rows = [(len(names), typical.get(i, ""), names) for i, names in enumerate(system.categories)]
    index = pd.RangeIndex(1, len(rows) + 1, name="category")
    return pd.DataFrame(rows, index, ["size", "typical", "members"])


def _marks(cells: pd.Series, labels: np.ndarray, column: Column) -> pd.DataFrame:
    """Each category's usual value, and on a scale of 0 to 1 how unlike the table's that is."""
    if not column.levels:
        gap = (2 * cells.rank(pct=True).groupby(labels).mean() - 1).abs()
        words = cells.groupby(labels).median().map(lambda x: f" about {column.name_of(x)}")
        return pd.DataFrame({"gap": gap, "words": words})
    shares = cells.groupby(labels).value_counts(normalize=True).groupby(level=0).head(1)
    usual, overall = shares.index.get_level_values(1), cells.value_counts(normalize=True)
    words = [
        f" = {column.name_of(x)} ({share:.0%})" for x, share in zip(usual, shares, strict=True)
    ]
    found = {"gap": shares.to_numpy() - overall[usual].to_numpy(), "words": words}
    return pd.DataFrame(found, shares.index.get_level_values(0))


def _labels(system: System, table: Table) -> np.ndarray:
    category = {name: i for i, names in enumerate(system.categories) for name in names}
    return np.array([category[name] for name in table.objects])


def _information(values: np.ndarray, labels: np.ndarray, listed: bool) -> float:
    values, labels = values[~np.isnan(values)], labels[~np.isnan(values)]
    codes, distinct = pd.factorize(values)
    if len(distinct) > _FEW_VALUES and not listed:
        codes = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    return (
        _entropy(codes) + _entropy(labels) - _entropy(labels * (codes.max(initial=0) + 1) + codes)
    )


def _entropy(outcomes: np.ndarray) -> float:
    return float(entr(np.bincount(outcomes) / max(len(outcomes), 1)).sum() / np.log(2))
