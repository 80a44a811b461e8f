"""Numbers such as -99 and 999, which may stand for a missing cell. One rule serves every reader.

A number is in doubt if it is written as such codes are, and lies apart from the rest of its column.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ppl_crosscat.data.columns import is_whole
from ppl_crosscat.data.parsing.cells import cell_value

PROBLEM = "These look like codes for missing:"

_SHAPE = re.compile(r"-?(9+[78]|99+(\.9+)?|66+|77+|88+)|9|-[1789]")
# How many times the largest other value a code must be. 9 after a scale of 1 to 5 is the closest.
_FAR_FOR_NINES, _FAR = 1.8, 5
_HEAP = 3  # cells with one value, which then need not lie so far out
_SIGNED_SCALE = 3  # up to here, -1 may be the other side of a scale


def suspects(
    columns: Mapping[str, np.ndarray], not_missing: Sequence[str] | bool = ()
) -> dict[str, set[float]]:
    """The numbers in doubt, by column. Only a column that ends in such a number is searched."""
    if not_missing is True:
        return {}
    allowed = {_written(x) for text in not_missing or () if (x := cell_value(text)) is not None}
    ends = {
        name: (np.fmin.reduce(cells), np.fmax.reduce(cells))
        for name, cells in columns.items()
        if len(cells)
    }
    # Other columns can show that the table has a scale up to 9, or one below 0.
    digits = [name for name, (low, high) in ends.items() if -9 <= low <= high <= 9]
    beyond = {name: _beyond_a_scale(columns[name]) for name in digits}
    if any(
        8 in columns[x] and not beyond.get(x) for x, (_, high) in ends.items() if high in (8, 9)
    ):
        allowed |= {"6", "7", "8", "9"}
    if any(low < 0 and not (_is_shaped(low) or beyond.get(x)) for x, (low, _) in ends.items()):
        allowed |= {"-1", "-2", "-3"}
    ordinary = np.unique(
        [x for pair in ends.values() for x in pair if x == x and not _is_shaped(x)]
    )
    found = {}
    for name, pair in ends.items():
        apart = _apart(columns[name], ordinary) if any(map(_is_shaped, pair)) else []
        if codes := {x for x in (*apart, *beyond.get(name, ())) if _written(x) not in allowed}:
            found[name] = codes
    return found


def _beyond_a_scale(cells: np.ndarray) -> list[float]:
    """Single digits past a gap at either end of a scale from 1, which is well used up to there.

    Surveys write "don't know" and "refused" as 8 and 9 after 1 to 5, or as -1 and -2 before.
    """
    if 0 in cells or not is_whole(seen := cells[np.isfinite(cells)]):
        return []
    counts = np.bincount(seen[seen > 0].astype(int), minlength=11)
    if (top := int(np.argmin(counts[1:] > 0))) < 2:
        return []
    above, below, found = seen[seen > top], seen[seen < 0], set()
    if counts[top] > _HEAP and 2 <= len(above) < len(seen) / 2 and above.min() >= max(top + 3, 6):
        found |= set(above.tolist())
    # A scale such as -2, -1, 1, 2 has no middle.
    if counts[1] > _HEAP and 2 <= len(below) < len(seen) / 2 and below.min() != -top:
        found |= set(below.tolist())
    return sorted(found)


def advice(codes: set[float]) -> str:
    listed = ",".join(map(_written, sorted(codes)))
    if len(codes) > 1:
        listed = f"[{listed}]"
    return f"Read with missing={listed} if they are, or not_missing={listed} if they are values."


def _written(number: float) -> str:
    """As it was typed, even if it has been through a float32."""
    return f"{number:.0f}" if number % 1 == 0 else f"{number:.7g}"


def _is_shaped(number: float) -> bool:
    return bool(np.isfinite(number) and _SHAPE.fullmatch(_written(number)))


def _apart(cells: np.ndarray, ordinary: np.ndarray) -> list[float]:
    """A column with nothing but such numbers is set against the `ordinary` ones of the others."""
    values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    low, high = 0, len(values)
    while low < high and values[low] < 0 and _is_shaped(values[low]):
        low += 1
    while low < high and values[high - 1] > 0 and _is_shaped(values[high - 1]):
        high -= 1
    rest, n_rest = values[low:high] if low < high else ordinary, counts[low:high].sum()
    steps, found = np.diff(values), []
    for i in [*range(low), *range(high, len(values))] if len(rest) else []:
        # The 99 at the end of 96, 97, 98 is past no gap.
        gap = (steps[i:low] if i < low else steps[max(high - 1, 0) : i]).max(initial=0)
        heaped = counts[i] >= _HEAP and high - low > _HEAP and gap > np.diff(rest).max()
        if _is_apart(values[i], rest, n_rest, heaped):
            found.append(float(values[i]))
    return found


def _is_apart(code: float, rest: np.ndarray, n_rest: int, heaped: bool) -> bool:
    # A single digit is too common a value to be doubted among any but a few whole numbers.
    if abs(code) < 10 and not (is_whole(rest) and rest[0] >= 0 and n_rest >= 2):
        return False
    if code == -1:
        return rest[-1] > _SIGNED_SCALE and n_rest > 2 * _HEAP
    if code == 9 and not (len(rest) == rest[-1] - rest[0] + 1 > 1 and n_rest >= 2 * len(rest)):
        return False
    if code < 0 <= rest[0]:
        return True
    far = _FAR_FOR_NINES if set(_written(code)) <= set("-9.") else _FAR
    return heaped or abs(code) >= far * np.abs(rest).max()
