"""Where the best solution puts a cell, and what the rest of its category looks like."""

from functools import cache

import numpy as np
import pandas as pd

from ppl_crosscat.tables.result import TableFit


def numbers(sizes: np.ndarray) -> np.ndarray:
    """Groups are counted from 1, largest first, as in a `Solution`."""
    return np.argsort(np.argsort(-sizes, axis=-1, kind="stable"), axis=-1) + 1


def reasons(
    fit: TableFit,
    listed: np.ndarray,
    features: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    own: bool = False,
) -> pd.DataFrame:
    """`system`, `category` and `reason` for each cell. An `own` cell is itself in the table.

    `listed` says which features' values can be listed.
    """
    best, table = fit.best_draw, fit.table
    sorts = best.categories[: best.n_systems]
    sizes = np.array(
        [np.bincount(sort, minlength=int(sorts.max()) + 2) for sort in sorts.astype(int)]
    )
    systems = best.systems[features]

    @cache
    def known(feature: int, slot: int) -> np.ndarray:
        cells = table.values[sorts[best.systems[feature]] == slot, feature]
        return np.sort(cells[~np.isnan(cells)])

    def reason(feature: int, slot: int, value: float) -> str:
        cells, name_of = known(feature, slot), table.columns[table.features[feature]].name_of
        first, last = np.searchsorted(cells, value), np.searchsorted(cells, value, "right")
        if not (n := len(cells) - own):
            return "no other member has a known value"
        if listed[feature]:
            return f"{last - first - own:,} of {n:,} other members have {name_of(value)}"
        places = np.array([0, (n - 1) // 2, n // 2, n - 1])
        ordered = cells[places + own * (places >= first)]
        low, middle, high = map(name_of, (ordered[0], ordered[1:3].mean(), ordered[3]))
        return f"{n:,} other members have {low} to {high}, median {middle}"

    return pd.DataFrame(
        {
            "system": numbers(np.bincount(best.systems))[systems],
            "category": numbers(sizes)[systems, slots],
            "reason": list(map(reason, features, slots, values)),
        }
    )
