"""One way in for every kind of table."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_crosscat.data.coding import code_sheet
from ppl_crosscat.data.frames import PARQUET, named_sheet, read_parquet
from ppl_crosscat.data.headings import find_sheet
from ppl_crosscat.data.lines import read_rows
from ppl_crosscat.data.table import MAX_OBJECTS, Table, check_size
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


def read_table(
    source: TableLike,
    *,
    types: Mapping[str, str] | None = None,
    names: str | bool | None = None,
    header: bool | None = None,
    transpose: bool = False,
    threshold: float | None = None,
    missing: Sequence[str | float] | str | float = (),
    sheet: str | None = None,
) -> Table:
    """Make a table from a file, a DataFrame, a two-dimensional array or a built-in name.

    Args:
        source: A file may be delimited text, .xlsx or .parquet. It is not changed.
        types: "binary", "categorical", "count", "number" or "ignore", by column. The others
            are inferred, and `Table.types()` shows them.
        names: The column that names the objects; True for the first, and False for none.
        header: Whether a text file or worksheet has one.
        transpose: Whether the features are in rows.
        threshold: Make the columns of numbers binary: "yes" from this value up.
        missing: More spellings of a missing cell, such as -99.
        sheet: The worksheet, if several have cells.
    """
    gaps = tuple(map(str, np.ravel(np.array(missing, object))))
    _check_options(types, names, header, transpose, threshold)
    plain = not (types or transpose or gaps) and (names, header, threshold, sheet) == (None,) * 4
    if isinstance(source, Trials):
        raise InputError("This needs a table of objects by features, and not trials.")
    if isinstance(source, Table):
        if not plain:
            raise InputError("This table is already read. Give the options with its source.")
        return source
    about = {}
    if isinstance(source, str) and source in BUILT_IN_TABLES:
        if Path(source).is_file():
            raise InputError(f"{source!r} is both a built-in table and a file; write ./{source}.")
        about = {"name": source, "note": BUILT_IN_TABLES[source]}
        source = Path(__file__).with_name("tables") / f"{source}.csv"
    coding = {str(name): kind for name, kind in (types or {}).items()}, threshold, gaps
    if not isinstance(source, str | os.PathLike):
        frame = source if isinstance(source, pd.DataFrame) else array_frame(source)
        if (header, sheet) != (None, None):
            raise InputError("header and sheet apply only to files.")
        if plain and isinstance(source, np.ndarray) and source.dtype.kind in "biuf":
            return Table(frame.to_numpy(), tuple(frame.index), tuple(frame.columns))
        return code_sheet(named_sheet(frame, names, transpose), *coding)
    with in_file(path := Path(source).expanduser()):
        if path.suffix.lower() in PARQUET:
            found = named_sheet(read_parquet(path), names, transpose)
        else:
            found = find_sheet(
                read_rows(path, MAX_OBJECTS, "objects", sheet), header, names, transpose
            )
        return replace(code_sheet(found, *coding), **({"name": path.name} | about))  # type: ignore[arg-type]


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Name the file in any complaint."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(
            f"There is no file or built-in table named {str(path)!r}."
            f"{suggestion(path, BUILT_IN_TABLES)} Built in: {', '.join(BUILT_IN_TABLES)}."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def array_frame(source: object) -> pd.DataFrame:
    array = source if isinstance(source, np.ndarray) else np.asarray(source, dtype=object)
    if array.ndim != 2:
        raise InputError(
            "A table is a file, a DataFrame or equally long rows of objects by features; "
            f"this {type(source).__name__} has shape {array.shape}."
        )
    check_size(*array.shape)
    objects = [f"object{i + 1}" for i in range(array.shape[0])]
    features = [f"feature{j + 1}" for j in range(array.shape[1])]
    return pd.DataFrame(array, pd.Index(objects, object), features, copy=False)


def _check_options(
    types: object, names: object, header: object, transpose: object, threshold: object
) -> None:
    finite = isinstance(threshold, Real) and math.isfinite(threshold)
    for name, value, right, what in (
        ("types", types, isinstance(types, Mapping), "a dict from columns to types"),
        ("names", names, isinstance(names, str | bool), "a column's heading, True or False"),
        ("header", header, isinstance(header, bool), "True or False"),
        ("transpose", transpose, isinstance(transpose, bool), "True or False"),
        ("threshold", threshold, finite and not isinstance(threshold, bool), "a number"),
    ):
        if value is not None and not right:
            raise InputError(f"{name} must be {what}, not {value!r}.")
