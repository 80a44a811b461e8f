"""The type of a feature, and the type that its numbers suggest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ppl_crosscat.display import figure

Kind = Literal["binary", "categorical", "count", "number"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_LEVELS = 1000

_FEW_LEVELS, _REPEATS = 10, 3
_STRAY = 0.02


@dataclass(frozen=True)
class Column:
    """What a feature's cells can be. It stays as it is when cells are hidden or added."""

    kind: Kind = "binary"
    levels: tuple[float, ...] = (0, 1)  # the values of a binary or categorical feature
    labels: tuple[str, ...] = ()  # what the levels 0, 1, ... stand for, if they were text
    centre: float = 0.0
    spread: float = 1.0
    threshold: float | None = None  # the count from which a cell was read as "yes"

    @classmethod
    def of(cls, kind: Kind, cells: np.ndarray) -> "Column":
        seen = cells[~np.isnan(cells)]
        if kind == "binary":
            return cls()
        if kind == "categorical":
            return cls(kind, tuple(np.unique(seen).tolist()) or (0,))
        unit = float(np.abs(seen).max(initial=0))  # or squares could overflow
        if not unit:
            return cls(kind, ())
        centre, spread = float(np.mean(seen / unit)), float(np.std(seen / unit))
        return cls(kind, (), centre=unit * centre, spread=unit * (spread or 1))

    @classmethod
    def labelled(cls, labels: Sequence[str]) -> "Column":
        kind: Kind = "binary" if len(labels) == 2 else "categorical"
        return cls(kind, tuple(range(len(labels))), tuple(labels))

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
    mostly_binary = 2 * np.count_nonzero(odd) <= len(odd)

    def infer(cells: np.ndarray, n_odd: int) -> Column:
        seen = cells[~np.isnan(cells)]
        # A stray 2 among binary cells is a slip, which a fit reports, and not a third level.
        if mostly_binary and n_odd <= max(1, _STRAY * len(seen)) and n_odd < len(seen):
            return Column()
        n_levels = len(np.unique(seen))
        few = n_levels <= _FEW_LEVELS and n_levels * _REPEATS <= len(seen)
        return Column.of("categorical" if few and is_whole(seen) else "number", seen)

    binary = Column()
    return [infer(values[:, j], odd[j]) if odd[j] else binary for j in wanted]


def is_whole(cells: np.ndarray) -> bool:
    return not ((cells % 1 > 0) | (np.abs(cells) > 2**53)).any()
