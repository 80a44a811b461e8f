"""How results look in a notebook."""

from collections.abc import Sequence
from html import escape

import pandas as pd


def as_html(*parts: str | pd.DataFrame) -> str:
    """Paragraphs and tables, in which every name stays text."""
    return "".join(
        f"<p>{escape(part)}</p>"
        if isinstance(part, str)
        else part.to_html(max_rows=40, na_rep="", float_format=figure)
        for part in parts
        if len(part)
    ).replace("$", "<span>$</span>")  # or the notebook would typeset what lies between two


def figure(value: float, digits: int = 3) -> str:
    """At least that many digits, with no exponent for a number of ordinary size."""
    if abs(value) >= 10 ** (digits - 1) and abs(value) < 1e12:
        return f"{value:.1f}".removesuffix(".0")
    return f"{value:.{digits}g}"


def listing(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
