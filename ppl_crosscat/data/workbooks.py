"""The rows of an .xlsx worksheet, as text."""

import warnings
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from ppl_crosscat.errors import InputError

Lines = Generator[tuple[int, list[str]], None, None]

MAX_UNPACKED = 100_000_000  # bytes: about three million cells


def worksheet_rows(path: Path, name: str | None) -> Lines:
    import openpyxl  # slow to import, and seldom needed

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise InputError(
                    f"The workbook unpacks to over the limit of {MAX_UNPACKED // 10**6} MB. "
                    "Save the table as CSV or Parquet."
                )
        with (
            warnings.catch_warnings(action="ignore"),  # about styles, which are not read
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            rows = list(_choose(book.worksheets, name).iter_rows(values_only=True))
    except InputError:
        raise
    except (BadZipFile, KeyError, SyntaxError, ValueError):
        raise InputError("This is not an .xlsx workbook, or it is damaged or locked.") from None
    rows = [
        row[: max((j + 1 for j, x in enumerate(row) if x is not None), default=0)] for row in rows
    ]
    width = max(map(len, rows), default=0)
    for line, row in enumerate(rows, 1):
        if row:
            yield line, ["" if x is None else str(x) for x in row] + [""] * (width - len(row))


def _choose(sheets: list[Any], name: str | None) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs record them wrongly
    filled = {
        sheet.title: sheet
        for sheet in sheets
        if any(x is not None for row in sheet.iter_rows(values_only=True) for x in row)
    }
    if not filled:
        raise InputError("The file is empty.")
    if name is None and len(filled) == 1:
        (name,) = filled
    if name not in filled:
        raise InputError(
            f"The workbook has cells in the sheets {', '.join(map(repr, filled))}. "
            "Choose one with sheet=."
        )
    return filled[name]
