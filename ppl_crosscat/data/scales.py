"""Which columns of whole numbers are on one scale.

A column need not reach its scale's ends, so the values that it could have taken are found from
all the columns together.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

MAX_STEPS = 10  # from one end of an inferred scale to the other
_ODDS = 100  # against reaching no further by chance, at which a scale is taken to end
_RAGGED = 4  # columns with a range, for each other as narrow that shows it to be no scale


@dataclass
class _Group:
    """Columns, each with how often it has each of its values."""

    columns: dict[int, dict[float, int]]

    @property
    def low(self) -> float:
        return min(map(min, self.columns.values()))

    @property
    def high(self) -> float:
        return max(map(max, self.columns.values()))

    def counts(self, value: float) -> list[int]:
        return [own.get(value, 0) for own in self.columns.values()]


def shared_scales(counts: Mapping[int, dict[float, int]]) -> dict[int, tuple[float, ...]]:
    """The scale of each column that shares one, from how often each column has each value."""
    ranges: dict[tuple[float, float], _Group] = defaultdict(lambda: _Group({}))
    for column, own in counts.items():
        if own and max(own) - min(own) <= MAX_STEPS:
            ranges[min(own), max(own)].columns[column] = own
    scales: list[_Group] = []
    for (low, high), group in sorted(
        ranges.items(), key=lambda item: (item[0][0] - item[0][1], -len(item[1].columns), item[0])
    ):
        near = [scale for scale in scales if scale.low <= high and low <= scale.high]
        if homes := [scale for scale in near if _belongs(group, scale, ranges)]:
            min(homes, key=lambda scale: scale.high - scale.low).columns.update(group.columns)
        else:
            scales.append(_Group(dict(group.columns)))
    found: dict[int, tuple[float, ...]] = {}
    for scale in scales:
        values = [value for own in scale.columns.values() for value in own]
        if len(scale.columns) > 1 and scale.low < scale.high:
            found |= dict.fromkeys(scale.columns, even_steps(np.array(values)))
    return found


def even_steps(values: np.ndarray) -> tuple[float, ...]:
    """From the lowest to the highest, by the longest step that meets them all."""
    step = max(1, np.gcd.reduce((values - values.min()).astype(int)))
    return tuple(np.arange(values.min(), values.max() + 1, step).tolist())


def _belongs(group: _Group, scale: _Group, ranges: Mapping[tuple[float, float], _Group]) -> bool:
    """Whether columns of one range are on a scale that is at least as wide."""
    low, high = group.low, group.high
    if _stands_out(group, scale) or _stands_out(scale, group):
        return False
    if low < scale.low or high > scale.high:
        end = scale.low if low < scale.low else scale.high
        beyond = max(scale.low - low, high - scale.high)
        return (
            min(high, scale.high) > max(low, scale.low)
            and scale.high - scale.low + beyond <= MAX_STEPS
            and not _ends_there(sum(scale.counts(end)), beyond)
        )
    # A shorter scale would start at 0 or 1, and stop before the longer one does.
    if low not in (0, 1) or low == high or (high == scale.high and high > 1):
        return True
    typical = float(np.median(group.counts(high)))
    if high > 1 and not _ends_there(typical, scale.high - high):
        return True
    ragged = sum(
        len(other.columns)
        for (start, end), other in ranges.items()
        if max(1, scale.low) < start < end <= scale.high
        and end > high
        and end - start <= high - low
    )
    return _RAGGED * ragged >= len(group.columns)


def _stands_out(few: _Group, many: _Group) -> bool:
    """Whether a few columns have too many cells beyond the range on which more others agree.

    So a count of children does not stretch the scale of five ratings.
    """
    if len(few.columns) >= len(many.columns) or many.high - many.low < 2 or many.low not in (0, 1):
        return False
    cells = [item for own in few.columns.values() for item in own.items()]
    beyond = sum(count for value, count in cells if not many.low <= value <= many.high)
    # The chance that all of those would fall in these columns, were the columns alike.
    share = len(few.columns) / (len(few.columns) + len(many.columns))
    return share**beyond < 1 / _ODDS


def _ends_there(count: float, beyond: float) -> bool:
    """Whether `beyond` further values would have been seen, were each half as common as this."""
    return bool(count * np.log1p(beyond / 2) > np.log(_ODDS))
