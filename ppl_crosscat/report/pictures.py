"""Pictures of a fit to a table: its solution, and what shares a group."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage

from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.table import Table
from ppl_crosscat.report.wording import count, literal, plot_title, shortened, shortened_apart
from ppl_crosscat.tables.posterior.draws import together
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.solution import System, memberships, telling_features

_MOST_SYSTEMS, _MOST_NAMES = 8, 130
_MOST_ROWS = 1500  # past which neighbours are averaged
_MOST_ITEMS = 400  # in a map
_MISSING = to_rgb("mistyrose")
_LABELS = np.array([*plt.get_cmap("tab10")([1, 2, 4, 8, 5, 6])[:, :3], to_rgb("silver")])
_KEYS = {
    "binary": "binary: dark for present",
    "categorical": "categorical: a colour for each common value",
    "ordinal": "ratings: darker blue for higher",
    "count": "counts: darker blue for higher",
    "number": "numbers: darker blue for higher",
}


def plot_solution(fit: TableFit, systems: Sequence[System] | None = None) -> Figure:
    """The table sorted into systems and categories (the paper's Figure 3).

    By default they are the best solution's; `summarise(fit).systems` gives others.
    """
    table, every = fit.table, fit.best.systems if systems is None else systems
    shown, n_objects = every[:_MOST_SYSTEMS], len(table.objects)
    pitch = 0.12 if len(table.features) > 40 else 0.25
    widths = [pitch * min(len(system.features), _MOST_NAMES) + 0.15 for system in shown]
    height = 0.13 * n_objects if _named(table) else 5
    size = max(sum(widths) + 1.2 * len(shown), 6.5), 2.9 + height
    figure, panels = plt.subplots(
        1, len(shown), figsize=size, layout="constrained", squeeze=False, width_ratios=widths
    )
    for number, (axes, system) in enumerate(zip(panels[0], shown, strict=True), 1):
        _draw_system(axes, system, table)
        axes.set_title(f"System {number}", fontsize="medium")
    notes = [f"log joint {fit.best.log_joint:.2f}"] if systems is None else []
    notes += (
        [f"{count(len(every) - len(shown), 'smaller system')} left out"] if every != shown else []
    )
    _title(figure, fit, *notes)
    keys = [words for kind, words in _KEYS.items() if table.of_kind(kind)]
    keys += ["pink: missing"] if not table.observed.all() else []
    figure.supxlabel(
        "\n".join("; ".join(keys[i : i + 2]) for i in range(0, len(keys), 2)), fontsize="small"
    )
    return figure


def _named(table: Table) -> bool:
    return len(table.objects) <= (_MOST_NAMES if table.has_names else 30)


def _draw_system(axes: Axes, system: System, table: Table) -> None:
    names = list(telling_features(system, table).index)
    labels = memberships([system], table).to_numpy()[:, 0]
    cells = [table.values[:, table.features.index(name)] for name in names]
    # Within a category the order is the table's, so that no pattern is made up.
    order, n_objects = np.argsort(labels, kind="stable"), len(labels)
    starts = np.unique(np.linspace(0, n_objects, _MOST_ROWS, endpoint=False).astype(int))
    image = [
        np.add.reduceat(_colours(own, table.columns[name])[order], starts)
        for name, own in zip(names, cells, strict=True)
    ]
    image = np.stack(image, 1) / np.diff(starts, append=n_objects)[:, None, None]
    extent = -0.5, len(names) - 0.5, n_objects - 0.5, -0.5
    axes.imshow(np.clip(image, 0, 1), aspect="auto", extent=extent, interpolation="nearest")
    sizes = np.bincount(labels)[1:]
    edges, large = np.cumsum(sizes) - 0.5, sizes > n_objects / 50
    axes.hlines(edges[:-1][large[:-1] | _named(table)], *extent[:2], "C3", linewidth=1.2)
    if _named(table):
        _ticks(axes.set_yticks, [table.objects[i] for i in order])
    else:
        marks = [f"{i} ({size:,})" for i, size in enumerate(sizes[large], 1)]
        axes.set_yticks((edges - sizes / 2)[large], marks, fontsize=7)
    two = {name: c.labels[1] for name, c in table.columns.items() if len(c.labels) == 2}
    _ticks(axes.set_xticks, [f"{x}: {two[x]}" if x in two else x for x in names], rotation=90)


def _colours(cells: np.ndarray, column: Column) -> np.ndarray:
    known = pd.Series(cells)
    if column.kind == "categorical":
        place = known.map(known.value_counts().rank(method="first", ascending=False))
        colours = _LABELS[place.fillna(1).clip(upper=len(_LABELS)).to_numpy(int) - 1]
    elif column.kind == "ordinal":
        place = np.searchsorted(column.levels, cells) / max(len(column.levels) - 1, 1)
        colours = plt.get_cmap("Blues")(place)[:, :3]
    elif column.kind == "binary":
        colours = plt.get_cmap("Greys")(0.78 * np.nan_to_num(cells).clip(0, 1))[:, :3]
    else:
        colours = plt.get_cmap("Blues")(known.rank(pct=True).fillna(0).to_numpy())[:, :3]
    return np.where(np.isnan(cells)[:, None], _MISSING, colours)


def plot_same_system(fit: TableFit) -> Figure:
    """The probability that two features share a system, with alike ones side by side."""
    some = _some(fit.table.features)
    shares = fit.same_system().to_numpy()[np.ix_(some, some)]
    return _map(fit, shares, fit.table.features, "features", "of sharing a system")


def plot_same_category(fit: TableFit, feature: str | None = None) -> Figure:
    """The probability that two objects share a category; `feature` is as in `same_category`."""
    sorts, weights = fit.sorts(feature)
    shares = together(sorts[:, _some(fit.table.objects)], weights)
    where = "a random system" if feature is None else f"the system of {_short(feature)}"
    return _map(fit, shares, fit.table.objects, "objects", f"of sharing a category in\n{where}")


def _some(names: tuple[str, ...]) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(len(names))[:_MOST_ITEMS])


def _map(fit: TableFit, shares: np.ndarray, names: tuple[str, ...], kind: str, what: str) -> Figure:
    order = np.arange(len(shares))
    if len(shares) > 2:
        distances = 1 - shares[np.triu_indices(len(shares), 1)]
        order = leaves_list(linkage(distances.clip(0), "average"))
    side = 2.5 + (max(0.105 * len(names), 2.5) if len(names) <= _MOST_NAMES else 3.5)
    figure, axes = plt.subplots(figsize=(side + 1.2, side), layout="constrained")
    image = axes.imshow(shares[np.ix_(order, order)], "Blues", vmin=0, vmax=1)
    figure.colorbar(image, label=f"probability {what}", shrink=min(0.8, 4 / side))
    shown = [names[i] for i in order] if len(names) <= _MOST_NAMES else []
    _ticks(axes.set_xticks, shown, rotation=90)
    _ticks(axes.set_yticks, shown)
    part = f"a random {len(shares)} of " if len(shares) < len(names) else ""
    axes.set_xlabel("" if shown else f"{part}{len(names):,} {kind}")
    _title(figure, fit)
    return figure


def _ticks(place: Any, names: list[str], rotation: int = 0) -> None:
    """Past what is legible, only every so many."""
    step = -(-max(len(names), 1) // _MOST_NAMES)
    shown = list(map(literal, shortened_apart(names)[::step]))
    place(range(0, len(names), step), shown, fontsize=7, rotation=rotation)


def _short(name: str) -> str:
    return literal(shortened(name))


def _title(figure: Figure, fit: TableFit, *notes: str) -> None:
    below = ", ".join([*notes, *(["not converged"] if not fit.diagnostics.converged else [])])
    figure.suptitle(f"{literal(fit.settings.model)} on {plot_title(fit.table)}\n{below}".strip())
