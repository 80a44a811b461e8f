"""Numbers as people write them: with a decimal comma, grouped digits or a currency."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

ADVICE = "Say which mark the decimals have: read with decimal='.' or decimal=','."

_NUMERAL = re.compile(
    r"(?P<sign>[-+\N{MINUS SIGN}]?)(?P<before>[$€£¥₹]?)\s?(?P<late>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'\u2019\s]*\d)?\.?(?:[eE][-+]?\d+)?)"
    r"\s?(?P<after>[$€£¥₹]?)(?P<unit>%|°[CF]?|[^\W\d_]{0,4})"
)
_PLAIN = re.compile(r"\d*(?P<point>[.,])?\d*(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(
    r"[1-9]\d{0,2}(?P<group>[.,'\u2019\s])\d{3}(?:(?P=group)\d{3})*"
    r"(?:(?!(?P=group))(?P<point>[.,])\d+)?"
)
# A thousand to some, and about one to others.
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_ORDINARY = re.compile(r"[-+.\deE]*")
_OTHER = {".": ",", ",": "."}


class _Numeral(NamedTuple):
    sign: str
    digits: str
    unit: str
    point: str = ""  # the decimal mark that it proves
    grouped: bool = False  # whether it proves that digits are grouped
    either: str = ""  # its one mark, if that could be either kind


def problem(decimal: str | None) -> str:
    if decimal:
        return f"These do not have the decimal mark {decimal!r}:"
    return "These could be decimals or thousands:"


def plain_numerals(
    columns: Mapping[str, Sequence[str]],
    decimal: str | None,
    *,
    with_units: Collection[str] = (),
    semicolons: bool = False,
) -> tuple[dict[str, dict[str, str]], dict[str, set[str]]]:
    """For each column, the plain spelling of its numerals; and the numerals that are in doubt.

    Args:
        columns: Spellings, without those of missing cells. A column with words is left alone.
        decimal: The decimal mark, if it is known. Otherwise other numerals must show it.
        with_units: Columns whose numbers may have a unit, if all have the same.
        semicolons: Whether they separate the cells, as they do where decimals have a comma.
    """
    parsed, in_table = {}, set()
    for name, texts in columns.items():
        if decimal != "," and _has_plain_points(texts):
            in_table.add(".")
        elif found := _column(texts, name in with_units):
            parsed[name] = found
            in_table |= {x.point for x in found.values() if x.point}
    grouped = any(x.grouped for found in parsed.values() for x in found.values())
    plain, doubtful = {}, {}
    for name, found in parsed.items():
        shown = {x.point for x in found.values() if x.point} or in_table
        point = decimal or _decimal_mark(found.values(), shown, grouped, semicolons)
        if decimal:
            wrong = {text for text, x in found.items() if x.point not in ("", decimal)}
        else:
            wrong = {text for text, x in found.items() if x.either and not point}
        if wrong:
            doubtful[name] = wrong
        plain[name] = {text: _respelled(text, x, x.point or point) for text, x in found.items()}
    return plain, doubtful


def _has_plain_points(texts: Sequence[str]) -> bool:
    """The usual column of measurements, which is too long to take apart."""
    if not all(map(_ORDINARY.fullmatch, texts)):
        return False
    numerals = (_numeral(text) for text in texts if "." in text)
    return any(x and x.point == "." for x in numerals) and all(x.count(".") < 2 for x in texts)


def _column(texts: Sequence[str], with_unit: bool) -> dict[str, _Numeral]:
    if all(text.isdecimal() for text in texts):
        return {}
    found = {}
    for text in texts:
        if (numeral := _numeral(text)) is None or (numeral.unit.strip("$€£¥₹") and not with_unit):
            return {}
        found[text] = numeral
    units = {x.unit for x in found.values()}
    return found if len(units if with_unit else units - {""}) <= 1 else {}


def _numeral(text: str) -> _Numeral | None:
    if not (match := _NUMERAL.fullmatch(text)):
        return None
    digits, unit = match["digits"], match["before"] + match["after"] + match["unit"]
    numeral = _Numeral(match["sign"] + match["late"], digits, unit)
    if _EITHER.fullmatch(digits):
        return numeral._replace(either=digits[-4])
    if plain := _PLAIN.fullmatch(digits):
        return numeral._replace(point=plain["point"] or "")
    if grouped := _GROUPED.fullmatch(digits):
        point = grouped["point"] or _OTHER.get(grouped["group"], "")
        return numeral._replace(point=point, grouped=grouped["group"] in _OTHER)
    return None


def _decimal_mark(
    numerals: Collection[_Numeral], shown: set[str], grouped: bool, semicolons: bool
) -> str:
    """For numerals such as 1,250; or nothing, if that cannot be told."""
    marks = {x.either for x in numerals if x.either}
    if shown:
        return next(iter(shown)) if len(shown) == 1 and (marks == shown or grouped) else ""
    whole = [x.digits for x in numerals if x.digits.isdecimal()]
    # Decimals are written with a fixed number of places or the fewest, and 1.250 beside 98 is
    # neither. Beside 987, even 12.403 is more likely the larger.
    padded = any(x.either and x.digits.endswith("0") for x in numerals)
    beside = whole and max(map(len, whole)) <= 3 and (padded or max(map(len, whole)) == 3)
    money = any(x.unit.strip("$€£¥₹") != x.unit for x in numerals)
    return "." if marks == {"."} and not (beside or semicolons or money) else ""


def _respelled(text: str, numeral: _Numeral, point: str) -> str:
    if _PLAIN.fullmatch(numeral.digits) and not (numeral.either or numeral.unit):
        return text
    whole, mark, decimals = numeral.digits.partition(point or ".")
    return numeral.sign + re.sub(r"[.,'\u2019\s]", "", whole) + ("." if mark else "") + decimals
