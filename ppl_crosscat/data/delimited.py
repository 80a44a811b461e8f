"""Find the table in a delimited text file: its title, header and names."""

from collections import Counter
from itertools import chain
from pathlib import Path

from ppl_crosscat.data.cells import (
    SUMMARIES,
    counts_up,
    holds_words,
    is_binary,
    is_corner,
    is_quantity,
    is_word,
    parse_cells,
)
from ppl_crosscat.data.lines import SEPARATORS, Row, read_rows, rectangle
from ppl_crosscat.data.table import MAX_OBJECTS, Table, check_size
from ppl_crosscat.errors import InputError

_MANY_DISTINCT = 8  # whole numbers, which then look like identifiers


def read_delimited(path: Path) -> Table:
    """Read a CSV file as people save it."""
    rows = read_rows(path, MAX_OBJECTS, "objects")
    # Above cells that are all 0 or 1, other numbers can only be a header.
    lower = set(chain.from_iterable(row.cells[1:] for row in rows[len(rows) // 2 :]))
    binary = not any(map(is_quantity, lower))
    rows = rectangle(_without_title(rows, binary))
    header = rows.pop(0).cells if _starts_with_header(rows, binary) else None
    if not rows:
        raise InputError("The file has a header but no rows below it.")
    first = [row.cells[0] for row in rows]
    named = int(_holds_names(first, header[0] if header else None))
    width = len(rows[0].cells) - named
    if not width:
        raise InputError(
            f"Found one column, starting {first[0][:40]!r}, and no features. Separate the "
            "columns with commas, semicolons, tabs or bars."
        )
    check_size(len(rows), width)
    features = header[named:] if header else [f"feature{j + 1}" for j in range(width)]
    if "" in features:
        raise InputError(f"Column {features.index('') + named + 1} has values but no name.")
    objects = _names(rows) if named else [f"object{i + 1}" for i in range(len(rows))]
    labels = [f"line {row.line}, row {name!r}" for row, name in zip(rows, objects, strict=True)]
    values = parse_cells([row.cells[named:] for row in rows], labels, features)
    return Table(values, tuple(objects), tuple(features), name=path.name)


def _without_title(rows: list[Row], binary: bool) -> list[Row]:
    """Drop lines of text that stand above the header."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    for start, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell]
        sparse = len(filled) < width and (len(filled) == 1 or 2 * len(filled) <= width)
        values = not any(is_word(cell) or is_quantity(cell) for cell in filled)
        if not sparse or values or any(map(is_binary, row.cells[1:])):
            # Text with no header below it may be the header itself, or an object with no values.
            heads = [i for i in range(start, 0, -1) if _is_header(rows[i].cells, binary)]
            return rows[heads[0] :] if heads else rows
    return rows


def _is_header(cells: list[str], binary: bool) -> bool:
    labels = [cell for cell in cells[1:] if cell]
    if not binary or not labels:
        return holds_words(labels) or (bool(labels) and bool(cells[0]) and is_corner(cells[0]))
    others = [cell for cell in labels if is_word(cell) or is_quantity(cell)]
    measured = all(is_quantity(cell) and not cell.isdigit() for cell in others)
    numbered = counts_up(labels) or counts_up([cell for cell in cells if cell])
    return numbered or (not measured and len(others) > sum(map(is_binary, labels)))


def _starts_with_header(rows: list[Row], binary: bool) -> bool:
    top, below = rows[0].cells, [row.cells[0] for row in rows[1:]]
    if _is_header(top, binary):
        return True
    from_zero = not top[0] and below[:1] == ["0"] and len(set(below)) == len(below)
    named = holds_words(below) or counts_up(below) or from_zero
    if not binary:
        return _heads_numbers(rows, named)
    if not named:
        return is_word(top[0]) and bool(below or len(top) == 1)
    # Above a column of names, a header shows by its corner or by not looking like the rest.
    spellings = {cell.isdigit() for row in rows[1:50] for cell in row.cells if is_binary(cell)}
    alike = any(is_binary(cell) and cell.isdigit() in spellings for cell in top[1:])
    distinct = all(top) and len(set(top)) == len(top)
    return is_corner(top[0]) or (distinct and not alike and _has_word(top[1:]))


def _heads_numbers(rows: list[Row], named: bool) -> bool:
    """Whether a first row with few words is a header, above cells that are not binary."""
    (line, top), body = rows[0], [cell for row in rows[1:50] for cell in row.cells[named:]]
    lettered = all(map(str.isalpha, top)) and not any(is_binary(c) and c.isalpha() for c in body)
    numbered = top == [str(i) for i in range(len(top))] and len(top) > 1
    if lettered or (named and not top[0]) or (not named and is_word(top[0])):
        return True
    if numbered and not all(cell.isdecimal() or not cell for cell in body):
        return True
    if numbered or (named and is_word(top[0])):
        raise InputError(
            f"Line {line} could be a header of numbers or a row of values. Put a header of words "
            "above the values, or start this one with the cell 'name'."
        )
    return False


def _has_word(cells: list[str]) -> bool:
    return any(cell[0].isalpha() and (is_binary(cell) or is_word(cell)) for cell in cells)


def _holds_names(first: list[str], heading: str | None) -> bool:
    """Whether the first column names the objects."""
    distinct = len(set(first)) == len(first)
    if heading == "" or holds_words(first) or counts_up(first):
        return True
    if heading is not None and is_corner(heading):
        return distinct or not all(is_binary(cell) or not cell for cell in first)
    if distinct and len(first) >= _MANY_DISTINCT and all(map(str.isdecimal, first)):
        raise InputError(
            f"The first column ({', '.join(first[:3])}, ...) could be identifiers or a feature. "
            "Head it 'id', or put a column of names before it."
        )
    return False


def _names(rows: list[Row]) -> list[str]:
    line, (name, *cells) = rows[-1]
    if name.lower().rstrip(":") in SUMMARIES and any(map(is_quantity, cells)):
        raise InputError(f"Line {line}, {name!r}, looks like a summary. Remove it, or rename it.")
    lines: dict[str, int] = {}
    for line, (name, *_) in rows:
        if not name:
            raise InputError(f"Line {line} has no object name in its first column.")
        if "\n" in name and set(name) & set(SEPARATORS):
            raise InputError(f"The name that ends on line {line} spans rows. Is a quote left open?")
        if name in lines:
            raise InputError(
                f"Lines {lines[name]} and {line} both start with {name!r}. The first column is "
                "read as object names, and those must differ."
            )
        lines[name] = line
    return list(lines)
