"""The type of a feature, and the type that its numbers suggest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ppl_crosscat.data.scales import MAX_STEPS, even_steps, shared_scales
from ppl_crosscat.display import figure

Kind = Literal["binary", "categorical", "ordinal", "count", "number"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_LEVELS, MAX_RATINGS = 1000, 21

_FEW_LEVELS, _REPEATS = 10, 3
_STRAY = 0.02


@dataclass(frozen=True)
class Column:
    """What a feature's cells can be. It stays as it is when cells are hidden or added."""

    kind: Kind = "binary"
    levels: tuple[float, ...] = (0, 1)  # the values that it can take, if they can be listed
    labels: tuple[str, ...] = ()  # what the levels 0, 1, ... stand for, if they were text
    centre: float = 0.0
    spread: float = 1.0
    threshold: float | None = None  # the count from which a cell was read as "yes"
    own_levels: bool = False  # whether the levels are just those that its own cells have

    @classmethod
    def of(cls, kind: Kind, cells: np.ndarray) -> "Column":
        seen = cells[~np.isnan(cells)]
        if kind == "binary":
            return cls()
        if kind == "categorical":
            return cls(kind, tuple(np.unique(seen).tolist()) or (0,), own_levels=True)
        if kind == "ordinal":
            return cls(kind, even_steps(seen) if len(seen) else (0,), own_levels=True)
        unit = float(np.abs(seen).max(initial=0))  # or squares could overflow
        if not unit:
            return cls(kind, ())
        centre, spread = float(np.mean(seen / unit)), float(np.std(seen / unit))
        return cls(kind, (), centre=unit * centre, spread=unit * (spread or 1))

    @classmethod
    def labelled(cls, labels: Sequence[str], own_levels: bool = True) -> "Column":
        kind: Kind = "binary" if len(labels) == 2 else "categorical"
        return cls(
            kind,
            tuple(range(len(labels))),
            tuple(labels),
            own_levels=own_levels and len(labels) > 2,
        )

    @classmethod
    def rated(cls, levels: Sequence[float], labels: Sequence[str] = ()) -> "Column":
        """On a scale with these values. Two values have no order to heed."""
        if len(levels) > 2:
            return cls("ordinal", tuple(levels), tuple(labels))
        return cls(
            "binary" if tuple(levels) == (0, 1) else "categorical", tuple(levels), tuple(labels)
        )

    def with_prior_from(self, cells: np.ndarray, levels: bool) -> "Column":
        """Take from these cells whatever was taken from its own; with `levels`, those too."""
        if not self.levels or (levels and self.own_levels):
            return Column.of(self.kind, cells)
        return self

    @property
    def is_unordered(self) -> bool:
        """Whether the sizes of its codes mean nothing."""
        return len(self.labels) > 2 and self.kind != "ordinal"

    def admits(self, cells: np.ndarray) -> np.ndarray:
        if self.levels:
            return np.isin(cells, self.levels) | np.isnan(cells)
        return ~((cells < 0) | (cells % 1 > 0)) | (self.kind == "number")

    def decode(self, cells: np.ndarray) -> np.ndarray:
        """Labels in place of their codes, with None for a missing one."""
        if not self.labels:
            return cells
        codes = np.nan_to_num(cells, nan=len(self.labels)).astype(int)
        return np.array([*self.labels, None], object)[codes]

    def name_of(self, value: float) -> str:
        if self.labels:
            return self.labels[int(value)]
        return f"{value:.15g}" if self.levels else figure(value, 4)


def infer_columns(values: np.ndarray, wanted: Sequence[int]) -> list[Column]:
    """The types of those columns of `values`."""
    if not len(wanted):
        return []
    odd = np.count_nonzero((values != 0) & (values != 1) & (values == values), axis=0)
    if not odd.any():
        return [Column()] * len(wanted)
    mostly_binary = 2 * np.count_nonzero(odd) <= len(odd)

    found: dict[int, Column] = {}
    counts: dict[int, dict[float, int]] = {}
    for j in wanted:
        seen = values[~np.isnan(values[:, j]), j]
        # A stray 2 among binary cells is a slip, which a fit reports, and not a third level.
        stray = mostly_binary and odd[j] <= max(1, _STRAY * len(seen)) and odd[j] < len(seen)
        found[j] = Column() if stray or not odd[j] else _alone(seen)
        if not (stray and odd[j]):
            counts[j] = value_counts(seen)
    scales = shared_scales(counts)
    for levels in set(scales.values()):
        members = [j for j in scales if scales[j] == levels]
        if sum(sum(counts[j].values()) for j in members) >= _REPEATS * len(levels):
            found |= dict.fromkeys(members, Column.rated(levels))
    return [found[j] for j in wanted]


def _alone(seen: np.ndarray) -> Column:
    """One value says nothing of what others there could be, so it is taken as a number."""
    n_levels = len(np.unique(seen))
    few = 1 < n_levels <= _FEW_LEVELS and n_levels * _REPEATS <= len(seen)
    return Column.of("categorical" if few and is_whole(seen) else "number", seen)


def value_counts(cells: np.ndarray) -> dict[float, int]:
    """How often each value occurs, if they could be points of a scale; else nothing."""
    seen = cells[~np.isnan(cells)]
    if not len(seen) or seen.max() > seen.min() + MAX_STEPS or not is_whole(seen):
        return {}
    counts = np.bincount((seen - seen.min()).astype(int))
    return {float(seen.min() + step): int(counts[step]) for step in np.flatnonzero(counts)}


def is_whole(cells: np.ndarray) -> bool:
    return not ((cells % 1 > 0) | (np.abs(cells) > 2**53)).any()
