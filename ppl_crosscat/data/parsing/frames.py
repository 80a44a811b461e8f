"""Sheets from DataFrames and Parquet files."""

from pathlib import Path

import numpy as np
import pandas as pd

from ppl_crosscat.data.parsing.cells import holds_words, is_binary, is_corner
from ppl_crosscat.data.parsing.long_form import widened
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, Texts, as_texts
from ppl_crosscat.data.parsing.stated_scales import Scale
from ppl_crosscat.data.parsing.subheadings import SAMPLE, count_subheadings, remark_on
from ppl_crosscat.data.table import check_size
from ppl_crosscat.errors import InputError

PARQUET = (".parquet", ".pq")
_MOST_DECLARED = 100  # levels of a Categorical


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file, pyarrow.parquet.ParquetFile(file) as parquet:
            check_size(parquet.metadata.num_rows, max(1, parquet.metadata.num_columns - 1))
            return parquet.read().to_pandas()
    except pyarrow.ArrowException:
        raise InputError("This is not a Parquet file, or it is damaged.") from None


def frame_sheet(frame: pd.DataFrame) -> Sheet:
    """The index names the objects."""
    check_size(len(frame), max(min(1, frame.shape[1]), frame.shape[1] - 1))
    headings = [str(heading).strip() for heading in frame.columns]
    sheet = Sheet.of(headings, [_cells(column) for _, column in frame.items()])
    for heading, kind in zip(headings, frame.dtypes, strict=True):
        if isinstance(kind, pd.CategoricalDtype) and len(kind.categories) <= _MOST_DECLARED:
            levels = tuple(str(level).strip() for level in kind.categories)
            if not all(map(is_binary, levels)):
                sheet.declared[heading] = Scale(levels, bool(kind.ordered))
    if has_names(frame) or frame.index.is_unique:
        sheet.name_objects([str(name) for name in frame.index])
    return sheet


def named_sheet(frame: pd.DataFrame, options: Options) -> Sheet:
    names = options.names
    if options.transpose:
        if not has_names(frame) and frame.size and holds_words(list(map(str, frame.iloc[:, 0]))):
            frame = frame.set_index(frame.columns[0])
        frame = frame.T
    if extra := _count_subheadings(frame, options):
        frame = frame.iloc[extra:]
    # In long form, the index may hold the objects or the pairs.
    if has_names(frame) and (options.long or frame.index.nlevels > 1 or not frame.index.is_unique):
        flat = frame.reset_index(allow_duplicates=True)
        if flat.columns.is_unique and (wide := widened(frame_sheet(flat), options)):
            return wide
    sheet = frame_sheet(frame)
    sheet.remarks += remark_on(extra)
    if not has_names(frame) and (wide := widened(sheet, options)):
        return wide
    # What pandas.read_csv leaves when it is not told which column has the names.
    heading, first = next(iter(sheet.columns.items()))
    if names is None and (has_names(frame) or not (isinstance(first, Texts) or is_corner(heading))):
        names = False
    elif names is None and not isinstance(first, Texts):
        names = None if len(as_texts(first).spellings) == len(frame) else False
    sheet.take_names(names)
    return sheet


def has_names(frame: pd.DataFrame) -> bool:
    return frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index)


def _count_subheadings(frame: pd.DataFrame, options: Options) -> int:
    if options.header is None and any(x.kind != "O" for x in frame.dtypes):
        return 0
    top = frame.iloc[:SAMPLE].astype(object)
    rows = [list(frame.columns), *top.where(top.notna(), "").to_numpy().tolist()]
    cells = [[str(cell).strip() for cell in row] for row in rows]
    if has_names(frame):
        cells = [[str(name), *row] for name, row in zip(["", *top.index], cells, strict=True)]
    return count_subheadings(cells, options)


def _cells(column: pd.Series) -> Texts | np.ndarray:
    if column.dtype.kind == "b":  # as words, which no threshold applies to
        codes, flags = pd.factorize(column, use_na_sentinel=False)
        return Texts(["" if pd.isna(x) else str(x) for x in flags], codes.astype(np.uint8))
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan)
    cells = zip(column.to_numpy(object), column.isna(), strict=True)
    return Texts.of(["" if gap else str(cell).strip() for cell, gap in cells])
