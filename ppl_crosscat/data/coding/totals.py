"""Columns that only sum up other columns."""

import re
from collections.abc import Mapping

import numpy as np

from ppl_crosscat.data.parsing.cells import SUMMARIES

_ROWS = 200  # that are checked
_ENOUGH = 6  # rows, for a sum under any heading not to be chance
_ROUNDING = 0.051  # of a mean with one decimal


def totals(columns: Mapping[str, np.ndarray]) -> list[str]:
    """Those headed Total; those headed like a sum or mean that are one; and a sum of all others."""
    if len(columns) < 3:
        return []
    cells, found = np.array([own[:_ROWS] for own in columns.values()]), []
    for j, name in enumerate(columns):
        words = re.findall(r"[^\W\d_]+", name.casefold())
        if " ".join(words) in ("total", "totals", "grand total", "sum") and name[-1].isalpha():
            found.append(name)
        elif set(words) & set(SUMMARIES):
            before = [i for i, other in enumerate(columns) if i < j and other not in found]
            # The two columns after a mean are often the ends of its interval.
            if _sums_a_run(cells[j], cells[before][::-1], 2) or _sums_a_run(
                cells[j], cells[j + 1 :], 3
            ):
                found.append(name)
        elif j in (0, len(cells) - 1) and len(cells) > 3 and cells.shape[1] >= _ENOUGH:
            others = np.delete(cells, j, 0)
            if len(np.unique(cells[j])) > 2 and np.allclose(
                cells[j], np.nansum(others, 0), 1e-9, 0
            ):
                found.append(name)
    return found


def _sums_a_run(own: np.ndarray, beside: np.ndarray, least: int) -> bool:
    """Whether it is the sum or the mean of the nearest `least` or more columns."""
    seen = ~np.isnan(own)
    own, beside = own[seen], beside[:, seen]
    sums, counts = (
        np.nancumsum(beside, 0)[least - 1 :],
        np.cumsum(~np.isnan(beside), 0)[least - 1 :],
    )
    close = np.abs(np.stack([sums, sums / np.maximum(counts, 1)]) - own) < _ROUNDING
    return len(own) > 2 and np.ptp(own) > 4 * _ROUNDING and bool(close.all(-1).any())
