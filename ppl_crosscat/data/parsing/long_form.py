"""Tables with a row for each pair of an object and a feature."""

import numpy as np
import pandas as pd

from ppl_crosscat.data.parsing.cells import (
    cell_value,
    counts_up,
    folded,
    heading_stem,
    holds_words,
    is_gap,
    is_word,
)
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.data.parsing.sheet import Sheet, Texts, as_texts
from ppl_crosscat.data.table import check_size, position
from ppl_crosscat.display import listing
from ppl_crosscat.errors import InputError

_FEATURES = ("feature", "attribute", "property", "predicate", "variable", "question")
_VALUES = ("value", "answer", "response", "rating", "count", "frequency", "present")
_ROWS, _LEVELS = 6, 4  # from which two columns do not tell the rows apart by chance
_SAMPLE = 1000


def widened(sheet: Sheet, options: Options) -> Sheet | None:
    """A row for each object, if the sheet is in long form."""
    if options.long is False or (headings := _headings(sheet, options)) is None:
        return None
    for heading in headings:
        position(heading, tuple(sheet.columns), "column")
    objects, features = (_names(sheet, heading) for heading in headings[:2])
    check_size(len(objects.spellings), len(features.spellings))
    if len(headings) == 2:
        values = Texts(["1"], np.zeros(len(objects.codes), int))
    elif (repeats := np.flatnonzero(_repeats(objects, features))).size:
        row = int(repeats[0])
        raise InputError(
            f"{sheet.place(row).capitalize()} gives {objects.at(row)!r} and {features.at(row)!r} "
            "a second time. Keep one row for each pair."
        )
    else:
        values = as_texts(sheet.columns[headings[2]])
    # A listed pair with no value is unknown, whatever an unlisted one is.
    spellings = [*(text or "?" for text in values.spellings), ""]
    shape, unlisted = (len(features.spellings), len(objects.spellings)), len(values.spellings)
    codes = np.full(shape, unlisted, np.min_scalar_type(unlisted))
    codes[features.codes, objects.codes] = values.codes
    remark = f"Read in long form, from the columns {', '.join(map(repr, headings))}."
    if n_unlisted := int((codes == unlisted).sum()):
        absent = _are_absent(values, options, has_values=len(headings) == 3)
        spellings[-1] = "0" if absent else "?"
        remark += f" Unlisted pairs are {'absent' if absent else 'missing'}: {n_unlisted:,}."
    known = np.array(spellings, object)
    columns = {
        name: Texts.of(known[row]) for name, row in zip(features.spellings, codes, strict=True)
    }
    remarks = (*sheet.remarks, remark)
    return Sheet(objects.spellings, {**columns}, remarks=remarks, separator=sheet.separator)


def _headings(sheet: Sheet, options: Options) -> tuple[str, ...] | None:
    """Of the objects, the features and any values."""
    if isinstance(options.long, tuple):
        return options.long
    if options.long is None and (options.names is not None or options.transpose):
        return None
    headings = list(sheet.columns)
    if len(headings) > 2 and _numbers_rows(sheet.columns[headings[0]]):
        del headings[0]
    headed = [heading for heading in headings if heading_stem(heading) in _FEATURES]
    # A table whose objects are features names each of them once.
    first = sheet.columns[headings[0]]
    if headed == headings[:1] and len(as_texts(first).spellings) == len(sheet.objects):
        headed = []
    if len(headed) == 1 and len(headings) > 1:
        headings.remove(headed[0])
        owner = min(headings, key=lambda heading: _unlike_objects(heading, sheet))
        headings = [owner, headed[0], *(heading for heading in headings if heading != owner)]
    if options.long:
        if len(headings) not in (2, 3):
            raise InputError("Name the columns, as in long=['animal','feature','value'].")
        return tuple(headings)
    if len(headings) < 2 or not (len(headed) == 1 or isinstance(sheet.columns[headings[1]], Texts)):
        return None
    objects, features = (as_texts(sheet.columns[heading]) for heading in headings[:2])
    n_rows, n_objects, n_features = (
        len(objects.codes),
        len(objects.spellings),
        len(features.spellings),
    )
    most_objects = n_rows - 1 if len(headed) == 1 and len(headings) <= 3 else 2 * n_rows / 3
    if min(n_objects, n_features) < 2 or n_objects > most_objects:
        return None
    repeats = _repeats(objects, features).mean()
    if len(headed) == 1 and not repeats and len(headings) <= 3 and n_features < n_rows:
        return tuple(headings)
    if len(headed) == 1:
        doubtful = not repeats or (n_features >= _LEVELS and holds_words(features.spellings))
    else:
        crossed = n_rows >= _ROWS and n_features <= 0.9 * n_rows and repeats <= 0.02
        many = len(headings) <= 3 or min(n_objects, n_features) >= _LEVELS
        doubtful = crossed and many and holds_words(features.spellings)
    if doubtful:
        raise InputError(
            f"This may be in long form, with a row for each pair of {headings[0]!r} and "
            f"{headings[1]!r}. If so, name the columns of objects, features and any values, as in "
            f"long={headings[:3]}. If each row is an object, read with long=False."
        )
    return None


def _unlike_objects(heading: str, sheet: Sheet) -> tuple[bool, bool]:
    """A rank. Of columns that rank alike, the first has the objects."""
    n_distinct = len(as_texts(sheet.columns[heading]).spellings)
    return heading_stem(heading) in _VALUES, 3 * n_distinct > 2 * len(sheet.objects)


def _numbers_rows(cells: Texts | np.ndarray) -> bool:
    top = (
        cells._replace(codes=cells.codes[:_SAMPLE]) if isinstance(cells, Texts) else cells[:_SAMPLE]
    )
    return counts_up(as_texts(top).cells())


def _repeats(objects: Texts, features: Texts) -> np.ndarray:
    pairs = objects.codes.astype(np.int64) * len(features.spellings) + features.codes
    return pd.Index(pairs).duplicated()


def _names(sheet: Sheet, heading: str) -> Texts:
    """In order of appearance, with one spelling for each."""
    names, first = Texts.of(as_texts(sheet.columns[heading]).cells()), dict[str, str]()
    if "" in names.spellings:
        row = names.cells().index("")
        raise InputError(f"{sheet.place(row).capitalize()} has no {heading!r}.")
    usual = {x: first.setdefault(folded(x).rstrip("."), x) for x in names.spellings}
    if merged := [f"{one!r} and {text!r}" for text, one in usual.items() if text != one]:
        sheet.remarks += (f"In {heading!r}, these were read as one name: {listing(merged, 3)}.",)
    return names.respelled(usual)


def _are_absent(values: Texts, options: Options, has_values: bool) -> bool:
    """Norms leave out the pairs that nobody listed, and surveys those that nobody answered."""
    if options.empty is not None:
        return options.empty != "missing"
    seen = [text for text in values.spellings if not is_gap(text, options.missing)]
    if not has_values:
        return True
    if 0 in map(cell_value, seen) or (len(seen) > 1 and any(map(is_word, seen))):
        return False
    raise InputError(
        "Not every pair of an object and a feature is listed, and none has the value 0. Read with "
        "empty='absent' if the others are 0, or with empty='missing' if they are unknown."
    )
