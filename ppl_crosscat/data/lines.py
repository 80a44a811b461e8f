"""Split a delimited text file or a workbook into rows of cells."""

import csv
import io
from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from ppl_crosscat.data.cells import is_word
from ppl_crosscat.data.workbooks import Lines, worksheet_rows
from ppl_crosscat.errors import InputError

MAX_BYTES = 250_000_000
SEPARATORS = ",;\t|"
_PREAMBLE = 100  # rows of room for a title and a header


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path, most: int, limit: str, sheet: str | None = None) -> list[Row]:
    """The rows that are not empty. `limit` names what there can be at `most` of."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        source = worksheet_rows(path, sheet)
    elif sheet is not None:
        raise InputError("sheet applies only to an .xlsx file.")
    else:
        source = _split(_decode(path))
    rows: list[Row] = []
    with closing(source):
        for line, cells in source:
            if any(stripped := list(map(str.strip, cells))):
                rows.append(Row(line, stripped))
            if len(rows) > most + _PREAMBLE:
                raise InputError(f"The file has more than the limit of {most:,} {limit}.")
    if not rows:
        raise InputError("The file is empty.")
    return rows


def usual_width(rows: list[Row]) -> int:
    """In a tie, the last rows decide, as a title comes first."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def rectangle(rows: list[Row]) -> list[Row]:
    """Check that rows are equally long, then drop columns with neither a name nor a value."""
    width = len(rows[0].cells)
    used = max((j + 1 for j, cell in enumerate(rows[0].cells) if cell))
    for row in rows:
        if len(row.cells) < used or any(row.cells[width:]):
            raise InputError(
                f"Line {row.line} has {len(row.cells)} cells, but line {rows[0].line} has "
                f"{width}. Every row needs a cell, even an empty one, for every column."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    kept = [j for j in range(width) if any(row.cells[j] for row in rows)]
    if len(kept) == width and all(len(row.cells) == width for row in rows):
        return rows
    return [Row(row.line, [row.cells[j] for j in kept]) for row in rows]


def _decode(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"The file is over the limit of {MAX_BYTES // 10**6} MB.")
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in str(match):
        raise InputError("This is not a text file. Save the table as CSV, .xlsx or .parquet.")
    return str(match)


def _reader(text: str, separator: str) -> Any:
    lines = io.StringIO(text, newline=None)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _score(text: str, separator: str) -> tuple[int, int, int]:
    """Prefer the separator that yields equal rows, then values, and then empty cells."""
    rows = list(islice(filter(any, _reader(text[:100_000], separator)), 50))
    cells = [cell.strip() for row in rows if len(row) > 1 for cell in row]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    values = sum(bool(cell) and not is_word(cell) for cell in cells)
    return max(widths.values(), default=0), values, cells.count("")


def _split(text: str) -> Lines:
    reader = _reader(text, max(SEPARATORS, key=lambda each: _score(text, each)))
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num}: {error}. Is a quote left open?") from None
