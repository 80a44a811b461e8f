"""The agreement with people in plain text."""

import pandas as pd

from ppl_crosscat.report.wording import about_table, columns, paragraphs, printable
from ppl_crosscat.workflow.people.agreement import Agreement

TITLES = {
    "pairs": "pairs together",
    "sorts": "frequency of sorts",
    "categories": "categories per system",
}


def describe_agreement(result: Agreement) -> str:
    """Each account's correlations with people, and the first one's tests against the others."""
    kinds, found = list(result.items), result.correlations.to_dict("index")
    rows = [
        [name + (" (not converged)" if not fit.diagnostics.converged else "")]
        + [_estimate(found[kind, name], "r", 2) for kind in kinds]
        for name, fit in result.fits.items()
    ]
    ceilings = result.ceilings["ceiling"]
    if ceilings.notna().any():
        rows.append(["noise ceiling", *(_figure(ceilings.get(kind), 2) for kind in kinds)])
    title = [*about_table("Agreement with people", result.table), repr(result.people)[1:-1]]
    parts = [
        paragraphs([title, ["Correlations, with 95% intervals over participants:"]]),
        columns(["model", *(TITLES[kind] for kind in kinds)], rows),
        *_differences(result),
        paragraphs([list(result.notes)]),
    ]
    return "\n\n".join(filter(None, parts))


def _differences(result: Agreement) -> list[str]:
    if result.differences.empty:
        return []
    first = printable(next(iter(result.fits)))
    rows = [
        [
            name,
            f"{row['first_error']:.3f}",
            f"{row['error']:.3f}",
            _estimate(row, "difference", 3),
            f"t({row['df']}) = {_figure(row['t'], 2)}",
            "not known" if pd.isna(row["p"]) else f"{row['p']:.2g}",
        ]
        for name, row in result.differences.to_dict("index").items()
    ]
    title = f"Mean distance from people, on the pairs where a model differs most from {first}:"
    return [title, columns(["model", first, "itself", "difference", "paired test", "p"], rows)]


def _estimate(row: dict, key: str, digits: int) -> str:
    ends = f" ({row['low']:.{digits}f} to {row['high']:.{digits}f})"
    return _figure(row[key], digits) + ends * pd.notna(row["low"])


def _figure(value: float, digits: int) -> str:
    return "not known" if pd.isna(value) else f"{value:.{digits}f}"
