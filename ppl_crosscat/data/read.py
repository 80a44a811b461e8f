"""One way in for every kind of table."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_crosscat.data.cells import holds_words, is_corner, parse_cells
from ppl_crosscat.data.delimited import read_delimited
from ppl_crosscat.data.table import Table, check_size
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, suggestion

TableLike: TypeAlias = "Table | str | os.PathLike[str] | pd.DataFrame | ArrayLike"

BUILT_IN_TABLES = {
    "animals": "model-labelled: the names are those of Shafto et al. (2011), but a language "
    "model filled in the cells, so these are not the paper's data",
    "bugs_3_3": "a reconstruction: it follows from the text of Shafto et al. (2011)",
    "bugs_3_2": "a reconstruction: it gives the scores printed in Figure 5 of Shafto et al. "
    "(2011); object numbers may differ from the paper's",
    "bugs_2": "a reconstruction: a stand-in that fits the description in Shafto et al. (2011)",
}


def read_table(source: TableLike) -> Table:
    """Make a table from a built-in name, a CSV file, a DataFrame or a two-dimensional array.

    Cells are numbers, true/false or yes/no, and empty ones are missing. `source` is not changed.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, Trials):
        raise InputError("This needs a table of objects by features, and not trials.")
    if isinstance(source, str) and source in BUILT_IN_TABLES:
        if Path(source).is_file():
            raise InputError(f"{source!r} is both a built-in table and a file; write ./{source}.")
        table = read_delimited(Path(__file__).with_name("tables") / f"{source}.csv")
        return replace(table, name=source, note=BUILT_IN_TABLES[source])
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).expanduser())
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    return _from_array(source)


def _from_file(path: Path) -> Table:
    try:
        return read_delimited(path)
    except FileNotFoundError:
        raise InputError(
            f"There is no file or built-in table named {str(path)!r}."
            f"{suggestion(path, BUILT_IN_TABLES)} Built in: {', '.join(BUILT_IN_TABLES)}."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_frame(frame: pd.DataFrame) -> Table:
    if frame.size and frame.index.name is None and pd.api.types.is_integer_dtype(frame.index):
        # What pandas.read_csv leaves when it is not told which column has the names.
        first = _text(frame.iloc[:, :1])[:, 0]
        labelled = is_corner(str(frame.columns[0])) and len(set(first)) == len(first)
        if labelled or holds_words(list(first)):
            if "" in first:
                row = frame.index[list(first).index("")]
                raise InputError(f"Row {row} has no object name in column {frame.columns[0]!r}.")
            frame = frame.iloc[:, 1:].set_axis(first)
    return _from_cells(frame)


def _from_array(source: ArrayLike) -> Table:
    array = source if isinstance(source, np.ndarray) else np.asarray(source, dtype=object)
    if array.ndim != 2:
        raise InputError(
            "A table is a file, a DataFrame or equally long rows of objects by features; "
            f"this {type(source).__name__} has shape {array.shape}."
        )
    check_size(*array.shape)
    objects = [f"object{i + 1}" for i in range(array.shape[0])]
    features = [f"feature{j + 1}" for j in range(array.shape[1])]
    return _from_cells(pd.DataFrame(array, objects, features, copy=False))


def _from_cells(frame: pd.DataFrame) -> Table:
    check_size(*frame.shape)
    objects, features = tuple(map(str, frame.index)), tuple(map(str, frame.columns))
    if all(kind in "biuf" for kind in frame.dtypes.map(lambda dtype: dtype.kind)):
        return Table(frame.to_numpy(float, na_value=np.nan), objects, features)
    values = parse_cells(_text(frame).tolist(), [f"row {name!r}" for name in objects], features)
    return Table(values, objects, features)


def _text(frame: pd.DataFrame) -> np.ndarray:
    as_text = np.frompyfunc(lambda cell: str(cell).strip(), 1, 1)
    return np.where(frame.isna(), "", as_text(frame.to_numpy(dtype=object)))
