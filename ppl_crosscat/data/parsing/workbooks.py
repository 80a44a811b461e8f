"""The rows of an .xlsx worksheet, as text."""

import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from ppl_crosscat.errors import InputError

Lines = Generator[tuple[int, list[str]], None, None]

MAX_UNPACKED = 100_000_000  # bytes: about three million cells
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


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
            sheet = _choose(book.worksheets, name)
            rows = dict(_filled_rows(sheet))
            _fill_merged(rows, sheet)
    except InputError:
        raise
    except (BadZipFile, KeyError, SyntaxError, ValueError):
        raise InputError("This is not an .xlsx workbook, or it is damaged or locked.") from None
    used = sorted(set().union(*rows.values()))
    if len(rows) * len(used) > MAX_UNPACKED:
        raise InputError("The worksheet's cells are scattered too widely to be one table.")
    empty = [""] * len(used)
    for line in range(1, max(rows) + 1):
        yield line, [rows[line].get(j, "") for j in used] if line in rows else empty


def _filled_rows(sheet: Any) -> Iterator[tuple[int, dict[int, str]]]:
    """Only the cells with text, so that a stray one far away costs nothing."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs record them wrongly
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        texts = ((j, unescape(str(x)).strip()) for j, x in enumerate(row, 1) if x is not None)
        if cells := {j: re.sub(r"\r+\n?", "\n", text) for j, text in texts if text}:
            yield line, cells


def _fill_merged(rows: dict[int, dict[int, str]], sheet: Any) -> None:
    """A merged cell's value holds for all that it covers, but a title or note stays one cell."""
    from openpyxl.utils import range_boundaries

    # openpyxl's streaming reader does not list the merged ranges.
    with sheet._get_source() as source:
        ranges = [range_boundaries(x.decode()) for x in _MERGE.findall(source.read())]
    used, lines = sorted(set().union(*rows.values())), list(rows)
    header = next((line for line in lines if len(rows[line]) >= max(2, len(used) - 1)), lines[-1])
    for left, top, right, bottom in ranges:
        if value := rows.get(top, {}).get(left):
            across = top > header and left > used[0]
            covered = (
                used[bisect_left(used, left) : bisect_right(used, right)] if across else [left]
            )
            for line in lines[bisect_left(lines, top) : bisect_right(lines, bottom)]:
                rows[line].update(dict.fromkeys(covered, value))


def _choose(sheets: list[Any], name: str | None) -> Any:
    # A very hidden sheet belongs to an add-in, and its owner cannot even see that it is there.
    filled = {
        sheet.title: sheet
        for sheet in sheets
        if (sheet.sheet_state != "veryHidden" or sheet.title == name) and any(_filled_rows(sheet))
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
