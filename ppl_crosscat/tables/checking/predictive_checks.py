"""Does a real table look like the simulated ones?"""

import numpy as np
import pandas as pd

from ppl_crosscat.data.table import Table

_MOST_COMPARED = 150  # features or objects, in the statistics of their pairs
_COLUMNS = ["table", "5%", "median", "95%", "share_above"]


def predictive_checks(table: Table, simulated: np.ndarray) -> pd.DataFrame:
    """Only the cells that the table has are used, each feature in the units of its spread."""
    real = _with_indicators(table, table.values)
    seen = ~np.isnan(real)
    if not seen.any():
        return pd.DataFrame(columns=_COLUMNS)
    masked = np.ma.masked_invalid(real)
    centre, unit = masked.mean(0).filled(0), masked.std(0).filled(0)
    unit = np.where(unit > 0, unit, 1)
    tables = (_with_indicators(table, cells) for cells in (table.values, *simulated))
    rows = [_statistics((cells - centre) / unit, seen) for cells in tables]
    frame = pd.DataFrame(rows).round(10)
    own, others = frame.iloc[0], frame.iloc[1:]
    # Ties count half, so that a statistic which cannot vary is not an alarm.
    above = (others > own).mean() + (others == own).mean() / 2
    columns = own, *(others.quantile(q) for q in (0.05, 0.5, 0.95)), above
    return pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))).rename_axis("statistic")


def _with_indicators(table: Table, cells: np.ndarray) -> np.ndarray:
    """The codes of three or more labels are in no order, so each label gets a column."""
    columns = [
        np.where(np.isnan(own), np.nan, own == column.levels) if column.is_unordered else own
        for own, column in zip(cells.T[..., None], table.columns.values(), strict=True)
    ]
    return np.hstack(columns)


def _statistics(cells: np.ndarray, seen: np.ndarray) -> dict[str, float]:
    cells = np.where(seen, cells, 0)
    within = np.where(seen, cells - cells.sum(0) / np.maximum(seen.sum(0), 1), 0)
    return {
        "mean cell": cells.sum() / seen.sum(),
        "spread within features": np.sqrt((within**2).sum() / seen.sum()),
        "spread of object means": np.std(within.sum(1) / np.maximum(seen.sum(1), 1)),
        "correlation of features": _mean_correlation(within),
        "correlation of objects": _mean_correlation(within.T),
    }


def _mean_correlation(centred: np.ndarray) -> float:
    """The mean absolute cosine between columns."""
    some = centred[:, :: -(-centred.shape[1] // _MOST_COMPARED)]
    some = some / np.maximum(np.linalg.norm(some, axis=0), 1e-9)
    pairs = np.abs(some.T @ some)[np.triu_indices(some.shape[1], 1)]
    return float(pairs.mean()) if len(pairs) else 0.0
