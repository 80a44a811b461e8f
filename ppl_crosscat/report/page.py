"""A fit as one HTML page that needs no other file."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ppl_crosscat.data.storage import check_destination, write_whole
from ppl_crosscat.display import figure, listing
from ppl_crosscat.errors import ConvergenceWarning, InputError
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.report.pictures import plot_same_category, plot_same_system, plot_solution
from ppl_crosscat.report.stability import about_findings, n_systems_shares
from ppl_crosscat.report.traces import plot_traces
from ppl_crosscat.report.wording import about_table, count
from ppl_crosscat.tables.questions.cells import impute
from ppl_crosscat.tables.questions.surprise import surprises
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.solution import profiles, telling_features

_ROWS, _MAPS, _SYSTEMS, _NAMES = 30, 3, 20, 200
_DRAWS = 200
_SIGNATURE = b'<meta name="generator" content="ppl_crosscat">'


class Section(NamedTuple):
    kind: str  # "section", "heading", "text", "table" or "picture"
    content: object
    caption: str = ""


def write_report(fit: TableFit | TrialsFit, path: str | os.PathLike[str]) -> None:
    """Write the fit's results, pictures and diagnostics. It replaces only an earlier report."""
    file = Path(path).expanduser()
    if not isinstance(fit, TableFit | TrialsFit):
        raise InputError("A report needs a fit to a table or to trials. Use diagnose for this one.")
    check_report(file)
    parts = [
        *(_table_parts(fit) if isinstance(fit, TableFit) else _trial_parts(fit)),
        *_ending(fit),
    ]
    loader = jinja2.PackageLoader("ppl_crosscat.report", "")
    page = (
        jinja2.Environment(loader=loader, autoescape=True)
        .get_template("page.html")
        .render(
            title=f"{fit.settings.model} on {fit.table.name}",
            diagnostics=fit.diagnostics,
            parts=parts,
            version=version("ppl_crosscat"),
        )
    )
    write_whole(check_destination(file), lambda draft: draft.write_text(page, "utf-8"))


def check_report(file: Path) -> None:
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot save a report to {file}: end its name in .html.")
    if check_destination(file).exists():
        with file.open("rb") as earlier:
            if _SIGNATURE not in earlier.read(1000):
                raise InputError(f"Will not replace {file}, which is not one of these reports.")


def _table_parts(fit: TableFit) -> Iterator[Section]:
    table, systems = fit.table, fit.best.systems
    yield from (Section("text", line) for line in about_table("A fit", table))
    yield from _stable_parts(fit)
    yield Section("section", "Systems and categories")
    shares = ", ".join(f"{n} ({share})" for n, share in n_systems_shares(fit).items())
    yield Section(
        "text",
        f"The best solution found has {count(len(systems), 'system')}. It is one of many, and "
        f"over all of them the number of systems is {shares}.",
    )
    yield _picture(plot_solution(fit), "The table, sorted into the best solution")
    leads = []
    for number, system in enumerate(systems[:_SYSTEMS], 1):
        names, rows = list(telling_features(system, table).index), profiles(system, table)
        leads += names[:1] * (len(rows) > 1)
        yield Section("heading", f"System {number}")
        yield Section("text", f"Features, most telling first: {listing(names, _NAMES)}")
        members = [listing(each, 12) if table.has_names else None for each in rows["members"]]
        yield _table(rows.assign(members=members))
    yield Section("section", "What belongs together")
    yield Section("text", "These probabilities average over all solutions.")
    yield _picture(plot_same_system(fit), "Features that share a system")
    for name in leads[:_MAPS]:
        yield _picture(plot_same_category(fit, name), f"Objects alike in the system of {name}")
    yield Section("section", "Cells")
    yield from _answers(fit)
    yield Section("section", "Columns")
    yield _table(table.types(), _NAMES)


def _stable_parts(fit: TableFit) -> Iterator[Section]:
    if paragraphs := about_findings(fit):
        yield Section("section", "What holds in every chain")
    for first, *details in paragraphs:
        yield Section("heading" if details else "text", first)
        yield from (Section("text", line.strip()) for line in details)


def _answers(fit: TableFit) -> Iterator[Section]:
    table = fit.table
    gappy = [table.objects[i] for i in np.flatnonzero(~table.observed.all(1))[:_ROWS]]
    draws = None if table.values.size > 20_000 else _DRAWS
    yield from _answer("The most surprising", lambda: surprises(fit, 15, draws=draws))
    if gappy:
        yield from _answer(
            "The first that are missing", lambda: impute(fit, gappy).drop(columns="chances")
        )


def _answer(heading: str, ask: Callable[[], pd.DataFrame]) -> list[Section]:
    try:
        # The verdict heads the page.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return [Section("heading", heading), _table(ask())]
    except InputError as error:
        return [Section("text", f"{heading} are not shown. {error}")]


def _trial_parts(fit: TrialsFit) -> Iterator[Section]:
    yield from (Section("text", line) for line in about_table("A fit", fit.table))
    yield Section("section", "Participants")
    yield _table(fit.traits(), _NAMES)


def _ending(fit: TableFit | TrialsFit) -> Iterator[Section]:
    if len(learned := fit.learned()):
        yield from (Section("section", "Learned values"), _table(learned))
    if fit.diagnostics.traces:
        yield Section("section", "Convergence")
        yield _picture(plot_traces(fit), "Traces and ranks of the chains")
        worst = fit.diagnostics.worst_first().rename_axis("quantity")
        yield _table(worst.assign(r_hat=worst["r_hat"].map("{:.3f}".format)), 12)
    settings = {
        name: str(value) for name, value in asdict(fit.settings).items() if value or name == "seed"
    }
    yield Section("section", "Settings")
    yield _table(pd.Series(settings, name="value").rename_axis("setting").to_frame())


def _table(frame: pd.DataFrame, most: int = _ROWS) -> Section:
    shown = frame[:most].dropna(axis=1, how="all").reset_index().astype(object)
    cells = shown.map(lambda x: "" if pd.isna(x) else figure(x) if isinstance(x, float) else x)
    caption = f"The first {most} of {len(frame):,}" if len(frame) > most else ""
    return Section("table", [list(shown.columns), *cells.to_numpy().tolist()], caption)


def _picture(drawing: Figure, caption: str) -> Section:
    file = io.BytesIO()
    try:
        drawing.savefig(file, format="png", dpi=130)
    finally:
        plt.close(drawing)
    return Section("picture", base64.b64encode(file.getvalue()).decode(), caption)
