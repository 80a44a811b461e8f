"""Find the table among a file's rows: its title, header and names."""

import math
from collections import Counter
from itertools import chain

from ppl_crosscat.data.parsing.cells import (
    TICKS,
    counts_up,
    heading_stem,
    holds_words,
    is_binary,
    is_corner,
    is_quantity,
    is_word,
)
from ppl_crosscat.data.parsing.lines import (
    SEPARATORS,
    Found,
    Row,
    rectangle,
    usual_width,
    with_empty_rows,
)
from ppl_crosscat.data.parsing.long_form import widened
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, Texts
from ppl_crosscat.data.parsing.subheadings import SAMPLE, count_subheadings, remark_on
from ppl_crosscat.data.table import check_size
from ppl_crosscat.errors import InputError

_SAMPLE = 5000  # rows that settle whether there is a header
_UNLIKELY = 0.002  # for an object to have a label of its own in every column
_HEADINGS = frozenset(
    [
        "animal",
        "species",
        "concept",
        "exemplar",
        "stimulus",
        "word",
        "country",
        "feature",
        "value",
        "class",
        "type",
        "kind",
        "category",
        "group",
        "label",
        "condition",
        "colour",
        "color",
        "shape",
        "size",
        "sex",
        "gender",
    ]
)


def find_sheet(found: Found, options: Options) -> Sheet:
    rows, header, transpose = found.rows, options.header, options.transpose
    # Above cells that are all 0 or 1, other numbers can only be a header.
    lower = set(chain.from_iterable(row.cells[1:] for row in rows[len(rows) // 2 :]))
    binary = not any(map(is_quantity, lower))
    last = max((i for i, row in enumerate(rows) if any(row.cells[1:])), default=len(rows))
    notes = (
        rows[last + 1 :] if rows[last + 1 :] and _is_footnote(rows[last + 1], rows[last]) else []
    )
    rows = rows[: len(rows) - len(notes)]
    rows = rectangle(rows if header == 0 else _without_title(rows, binary))
    if transpose:
        check_size(len(rows[0].cells), max(1, len(rows) - 1))
        turned = zip(*(row.cells for row in rows), strict=True)
        rows = [Row(place, list(cells)) for place, cells in enumerate(turned, 1)]
    headed = _has_header(rows[:_SAMPLE], binary) if header is None else bool(header)
    extra = count_subheadings([row.cells for row in rows[:SAMPLE]], options) if headed else 0
    del rows[1 : 1 + extra]
    sheet = sheet_of(rows, headed, "column" if transpose else "line")
    sheet.remarks, sheet.separator = (*found.remarks, *remark_on(extra)), found.separator
    if notes:
        sheet.remarks += (f"Line {notes[0].line} and any below it were dropped as notes.",)
    if wide := widened(sheet, options):
        return wide
    if not sheet.take_names(options.names, headed) and not transpose:
        sheet = with_unanswered(sheet, rows, headed, found.empty)
    if not sheet.columns:
        raise InputError(
            f"Found one column, starting {sheet.objects[0][:40]!r}, and no features. Separate the "
            "columns with commas, semicolons, tabs or bars."
        )
    if not headed:
        sheet.columns = {f"feature{j}": cells for j, cells in enumerate(sheet.columns.values(), 1)}
    if "" in sheet.columns:
        raise InputError("Column 1 has values but no name.")
    for row, name in enumerate(sheet.objects):
        if "\n" in name and set(name) & set(SEPARATORS):
            raise InputError(
                f"The name that ends on {sheet.place(row)} spans rows. Is a quote left open?"
            )
    return sheet


def sheet_of(rows: list[Row], headed: bool, unit: str = "line") -> Sheet:
    """Without a header, the columns are called 1, 2, and so on."""
    headings = rows[0].cells if headed else [str(j + 1) for j in range(len(rows[0].cells))]
    if not (body := rows[headed:]):
        raise InputError("The file has a header but no rows below it.")
    if "" in headings[1:]:
        raise InputError(f"Column {headings.index('', 1) + 1} has values but no name.")
    check_size(len(body), max(1, len(headings) - 1))
    columns = [Texts.of([row.cells[j] for row in body]) for j in range(len(headings))]
    return Sheet.of(headings, columns, [row.line for row in body], unit)


def with_unanswered(sheet: Sheet, rows: list[Row], headed: bool, empty: list[int]) -> Sheet:
    """Where objects are known only by their place, an empty row is one of them."""
    if not empty or len(every := with_empty_rows(rows, empty)) == len(rows):
        return sheet
    whole, n_empty = sheet_of(every, headed), len(every) - len(rows)
    remark = f"No column names the objects, so empty rows count as objects: {n_empty:,}."
    whole.remarks, whole.separator = (*sheet.remarks, remark), sheet.separator
    return whole


def _is_footnote(row: Row, above: Row) -> bool:
    """Prose by itself, below a row that has none in that place."""

    def prose(text: str) -> bool:
        return ": " in text or len(text.split()) > 4

    return not any(row.cells[1:]) and prose(row.cells[0]) and not prose(above.cells[0])


def _has_header(rows: list[Row], binary: bool) -> bool:
    """Above a column of labels, a word is a heading only if it is not one of those labels."""
    columns = list(zip(*(row.cells for row in rows), strict=True))
    labelled = [j for j, cells in enumerate(columns) if _holds_labels(cells[1:])]
    kept = [j for j in range(len(columns)) if j == 0 or j not in labelled]
    rest = [Row(row.line, [row.cells[j] for j in kept]) for row in rows]
    corner = rest[0].cells[0]
    if _is_header(rest[0].cells, binary) or (
        labelled and is_word(corner) and (0 not in labelled or is_corner(corner))
    ):
        return True
    top = [cell.lower() for cell in rows[0].cells]
    others = [cells for row in rows[1:] if (cells := [x.lower() for x in row.cells]) != top]
    recurring = [j for j in labelled if any(cells[j] == top[j] for cells in others)]
    if len(kept) > 1 or not labelled:
        return not recurring and _starts_with_header(rest, binary)
    if recurring and len(recurring) < len(columns) and is_word(corner):
        raise InputError(
            f"Line {rows[0].line} could be a header or an object, as {top[recurring[0]]!r} recurs "
            "below it. Read with header=True or header=False."
        )
    if not recurring and not _stands_out(columns):
        raise InputError(
            f"Line {rows[0].line} could be a header or an object, as it is words like the lines "
            "below it. Read with header=True or header=False."
        )
    return not recurring


def _stands_out(columns: list[tuple[str, ...]]) -> bool:
    """Whether words above columns of words are more than an object unlike the others."""

    def style(text: str) -> tuple[bool, ...]:
        return text.islower(), text.isupper(), "_" in text, any(map(str.isdigit, text)), not text

    chances = []
    for top, *cells in columns:
        counts = Counter(filter(None, cells))
        usual = heading_stem(top) in _HEADINGS or (top and is_corner(top))
        if usual or style(top) not in map(style, cells) or set(map(str.lower, counts)) <= TICKS:
            return True
        # Good and Turing's estimate of the chance of a new label.
        chances.append((1 + sum(n == 1 for n in counts.values())) / (1 + counts.total()))
    return math.prod(chances) < _UNLIKELY


def _holds_labels(cells: tuple[str, ...]) -> bool:
    """The "f" beside "m" is no value."""
    return holds_words([cell for cell in cells if not (cell.isalpha() and is_binary(cell))]) and (
        sum(map(is_word, cells)) > len(cells) / 10
    )


def _without_title(rows: list[Row], binary: bool) -> list[Row]:
    """Drop lines of text that stand above the header."""
    width = usual_width(rows)
    for start, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell]
        sparse = len(filled) < width and (
            len(filled) == 1 or 2 * len(filled) <= width or filled[0].startswith("#")
        )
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
    whole = all(map(str.isdecimal, top)) and len(body) > 2 * len(top) > 2
    numbered = top == [str(i) for i in range(len(top))] and len(top) > 1
    if lettered or (named and not top[0]) or (not named and is_word(top[0])):
        return True
    if numbered and not all(cell.isdecimal() or not cell for cell in body):
        return True
    if numbered or (named and is_word(top[0])) or (whole and not any(map(str.isdecimal, body))):
        raise InputError(
            f"Line {line} could be a header of numbers or a row of values. Put a header of words "
            "above the values, or read with header=True or header=False."
        )
    return False


def _has_word(cells: list[str]) -> bool:
    return any(cell[0].isalpha() and (is_binary(cell) or is_word(cell)) for cell in cells)
