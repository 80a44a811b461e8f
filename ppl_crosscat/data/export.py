"""CSV files in which no name or label can run as a formula."""

from pathlib import Path

import pandas as pd

from ppl_crosscat.data.parsing.cells import escaped
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials


def data_to_csv(table: Table | Trials, file: Path) -> None:
    frame = table.to_frame() if isinstance(table, Trials) else table.to_frame(labels=True)
    frame_to_csv(frame if isinstance(table, Trials) else frame.rename_axis("name"), file)


def frame_to_csv(frame: pd.DataFrame, file: Path) -> None:
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    frame.map(_as_text, na_action="ignore").rename(columns=_as_text).to_csv(file, index=False)


def _as_text(cell: object) -> object:
    if isinstance(cell, str):
        return escaped(cell)
    return f"{cell:.15g}" if isinstance(cell, float) else cell
