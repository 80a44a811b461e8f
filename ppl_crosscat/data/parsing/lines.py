"""Split a delimited text file or a workbook into rows of cells."""

import csv
import io
from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bs4 import UnicodeDammit

from ppl_crosscat.data.parsing.cells import (
    counts_up,
    holds_words,
    is_binary,
    is_corner,
    is_word,
    unescaped,
)
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.workbooks import Lines, worksheet_rows
from ppl_crosscat.errors import InputError

MAX_BYTES = 250_000_000
SEPARATORS = ",;\t|"
_PREAMBLE = 100  # rows of room for a title and a header


class Row(NamedTuple):
    line: int
    cells: list[str]


class Found(NamedTuple):
    """What a file holds."""

    rows: list[Row]  # those that are not empty
    empty: list[int]  # the lines that have cells, all of them empty
    separator: str
    remarks: tuple[str, ...]


def read_rows(path: Path, most: int, limit: str, options: Options) -> Found:
    """`limit` names what there can be at `most` of."""
    text, separator, remarks = "", "", tuple[str, ...]()
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        source = worksheet_rows(path, options.sheet)
    elif options.sheet is not None:
        raise InputError("sheet applies only to an .xlsx file.")
    else:
        text, remarks = _decode(path, options.encoding)
        separator = _separator(text[:100_000])
        source = _split(text, separator)
    rows, empty, marked = list[Row](), list[int](), "'" in text
    with closing(source):
        for line, cells in source:
            if any(stripped := list(map(str.strip, cells))):
                rows.append(Row(line, list(map(unescaped, stripped)) if marked else stripped))
            elif cells and rows and len(cells) >= len(rows[-1].cells):
                empty.append(line)
            if len(rows) > most + _PREAMBLE:
                raise InputError(f"The file has more than the limit of {most:,} {limit}.")
    if not rows:
        raise InputError("The file is empty.")
    _fill_triangle(rows)
    _add_corner(rows, separator, quoted=text.startswith('"'))
    return Found(rows, empty, separator, remarks)


def with_empty_rows(rows: list[Row], empty: list[int]) -> list[Row]:
    """Put back the empty rows that stood among these."""
    lines = [line for line in empty if rows[0].line < line < rows[-1].line]
    return sorted([*rows, *(Row(line, [""] * len(rows[0].cells)) for line in lines)])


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


def _fill_triangle(rows: list[Row]) -> None:
    """Rows that each have one cell more than the last are the lower triangle of a matrix."""
    start = len(rows) - 1
    while start and len(rows[start - 1].cells) == len(rows[start].cells) - 1:
        start -= 1
    if start and len(rows) - start > 2 and len(rows[start].cells) <= 2:
        for row in rows[start:]:
            row.cells.extend([""] * (len(rows[start - 1].cells) - len(row.cells)))


def _add_corner(rows: list[Row], separator: str, quoted: bool) -> None:
    """R writes no heading above the names of the rows."""
    width = usual_width(rows)
    start = next(i for i, row in enumerate(rows) if len(row.cells) == width)
    if not start or len(header := rows[start - 1].cells) != width - 1 or not all(header):
        return
    body = [row.cells for row in rows[start:] if len(row.cells) == width]
    names = [cells[0] for cells in body]
    if len(set(names)) < len(names) or not any(cells[-1] for cells in body):
        return
    if separator == "," and not quoted and all(cells[-1].isdecimal() for cells in body):
        return  # the extra cell could come from a decimal comma
    title = separator != " " and (all(map(is_word, body[0][1:])) or is_corner(names[0]))
    plain = width > 2 and separator != "," and not is_corner(header[0])
    named = holds_words(names) or (
        all(x.isdecimal() for x in names) and not all(map(is_binary, names))
    )
    if counts_up(names) or (named and not title and (plain or (quoted and start == 1))):
        header.insert(0, "")


def _decode(path: Path, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"The file is over the limit of {MAX_BYTES // 10**6} MB.")
    if not data:
        raise InputError("The file is empty.")
    given = [encoding] if encoding else []
    decoded = UnicodeDammit(data, given, user_encodings=["utf-8", "windows-1252"])
    text, used = decoded.unicode_markup, str(decoded.original_encoding)
    if text is None or "\0" in text:
        raise InputError(
            "This is not a text file. Save the table as CSV, .xlsx or .parquet, or give encoding=."
        )
    if encoding and len(decoded.tried_encodings) > 1:
        raise InputError(f"The file is not in the encoding {encoding!r}.")
    if encoding or used.startswith("utf"):
        return text, ()
    return text, (
        f"The file is not UTF-8, and was read as {used}. If names look wrong, give encoding=.",
    )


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


def _separator(text: str) -> str:
    """Spaces also stand within names, so they separate cells only where nothing else does."""
    best = max(SEPARATORS, key=lambda each: _score(text, each))
    rows = list(islice(filter(any, _reader(text, " ")), 50))
    even, values, _ = _score(text, " ")
    quoted = text.startswith('"')
    if 2 * _score(text, best)[0] < even and 2 * even > len(rows) > 1:
        wide = max(map(len, rows)) > 2 and len(rows[-1]) - len(rows[0]) in (0, 1)
        if quoted or (wide and values >= even):
            return " "
    return best


def _split(text: str, separator: str) -> Lines:
    reader = _reader(text, separator)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num}: {error}. Is a quote left open?") from None
