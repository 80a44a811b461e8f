"""One way in for every kind of table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_crosscat.data.coding.sheets import code_sheet, refuse_codes
from ppl_crosscat.data.parsing.frames import PARQUET, named_sheet, read_parquet
from ppl_crosscat.data.parsing.headings import find_sheet
from ppl_crosscat.data.parsing.lines import read_rows
from ppl_crosscat.data.parsing.missing_codes import suspects
from ppl_crosscat.data.parsing.options import Options, Spellings
from ppl_crosscat.data.parsing.sheet import Sheet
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
    types: Mapping[str, str | Sequence] | None = None,
    scale: str | Sequence | None = None,
    names: str | bool | None = None,
    header: int | None = None,
    transpose: bool = False,
    threshold: float | None = None,
    missing: Spellings | Mapping[str, Spellings] = (),
    not_missing: Spellings | bool = (),
    empty: str | None = None,
    long: Sequence[str] | bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Make a table from a file, a DataFrame, a two-dimensional array or a built-in name.

    Args:
        source: A file may be delimited text, .xlsx or .parquet. It is not changed.
        types: "binary", "categorical", "ordinal", "count", "number", "ignore" or a scale, by
            column. The others are inferred, and `Table.types()` shows them.
        scale: That of every column with no type whose cells are all on it: its ends, as in "1..7"
            or (1, 7); or its values in order, as in "low<middle<high" or a list.
        names: The column that names the objects; True for the first, and False for none.
        header: Whether a text file or worksheet has one; or the number of its rows.
        transpose: Whether the features are in rows.
        threshold: Make the columns of numbers binary: "yes" from this value up.
        missing: More spellings of a missing cell, such as -99; or a dict of them by column.
        not_missing: Numbers such as 999 that are values and words such as "NA" that are labels;
            True for all numbers.
        empty: What an empty cell or an unlisted pair is: "missing"; "absent", in columns of ticks
            or of yes and no; or "zero", in columns of numbers too.
        long: Whether there is a row for each pair of an object and a feature; or the headings of
            the objects, the features and any values.
        decimal: "." or ",", where a number such as 1,250 could be read in two ways.
        encoding: Of a text file, such as "cp1251".
        sheet: The worksheet, if several have cells.
    """
    options = Options.of(
        types=types,
        scale=scale,
        names=names,
        header=header,
        transpose=transpose,
        threshold=threshold,
        missing=missing,
        not_missing=not_missing,
        empty=empty,
        long=long,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
    )
    plain = options == Options()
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
    if not isinstance(source, str | os.PathLike):
        frame = source if isinstance(source, pd.DataFrame) else array_frame(source)
        if isinstance(header, bool) or header == 0 or sheet or encoding:
            raise InputError("header, sheet and encoding apply only to files.")
        if plain and isinstance(source, np.ndarray) and source.dtype.kind in "biuf":
            return _of_numbers(frame)
        return code_sheet(named_sheet(frame, options), options)
    with in_file(path := Path(source).expanduser()):
        if path.suffix.lower() in PARQUET:
            found = named_sheet(read_parquet(path), options)
        else:
            found = find_sheet(read_rows(path, MAX_OBJECTS, "objects", options), options)
        return replace(code_sheet(found, options), **({"name": path.name} | about))  # type: ignore[arg-type]


def _of_numbers(frame: pd.DataFrame) -> Table:
    table = Table(frame.to_numpy(), tuple(frame.index), tuple(frame.columns))
    if (table.values > 1).any() or (table.values < 0).any():
        columns = dict(zip(table.features, table.values.T, strict=True))
        refuse_codes(Sheet(table.objects, {**columns}), suspects(columns))
    return table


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
