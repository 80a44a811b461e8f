"""Plots of comparisons. Names are drawn as text, never as formulas."""

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from ppl_crosscat.analysis.comparison import Comparison, Sweep
from ppl_crosscat.data.table import Table
from ppl_crosscat.report.wording import printable


def plot_comparison(comparison: Comparison) -> Figure:
    """Each model's log evidence with two standard errors. An arrow marks a lower bound."""
    ranking = comparison.ranking()
    figure, axes = plt.subplots(figsize=(7, 1.6 + 0.5 * len(ranking)), layout="constrained")
    for place, row in enumerate(ranking.itertuples()):
        if row.reliable:
            axes.errorbar(
                row.log_evidence, place, xerr=2 * row.error, fmt="o", color="C0", capsize=4
            )
            label = f"{row.log_evidence:.2f}" + (f" ± {row.error:.2f}" if row.error else "")
        else:
            axes.plot(row.log_evidence, place, ">", color="C3", markersize=9, fillstyle="none")
            label = f"at least {row.log_evidence:.2f}"
        axes.annotate(
            label, (row.log_evidence, place), (0, 8), textcoords="offset points", ha="center"
        )
    axes.set_yticks(range(len(ranking)), [_literal(name) for name in ranking.index])
    axes.margins(x=0.2)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(
        xlabel="log evidence (nats); bars reach two standard errors",
        ylim=(len(ranking) - 0.5, -0.7),
        title=_title(comparison.table),
    )
    return figure


def plot_sweep(sweep: Sweep) -> Figure:
    """Log Bayes factors along the first argument: a panel a model, a line for each other value."""
    along, *across = sweep.parameters
    models = sweep.results[sweep.results["model"] != sweep.baseline].groupby("model", sort=False)
    size = (1.5 + 4.5 * models.ngroups, 4)
    figure, panels = plt.subplots(
        1, models.ngroups, figsize=size, layout="constrained", squeeze=False, sharey=True
    )
    for axes, (model, rows) in zip(panels[0], models, strict=True):
        for value, line in rows.groupby(across[0]) if across else [(None, rows)]:
            errors, label = 2 * line["bayes_factor_error"], f"{value:g}" if across else None
            axes.errorbar(line[along], line["log_bayes_factor"], errors, marker="o", label=label)
        values = sorted(set(rows[along]))
        axes.set_xscale("log" if values[0] > 0 else "linear")
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.minorticks_off()
        axes.axhline(0, color="grey", linewidth=0.8)
        unknown = rows["log_bayes_factor"].isna().sum()
        gaps = f"\n({unknown} unreliable points left out)" if unknown else ""
        title = f"{_literal(model)} against {_literal(sweep.baseline)}{gaps}"
        axes.set(xlabel=along, ylabel="log Bayes factor, with two standard errors", title=title)
    if across:
        figure.legend(
            *axes.get_legend_handles_labels(), title=across[0], loc="outside right center"
        )
    figure.suptitle(_title(sweep.table))
    return figure


def _title(table: Table) -> str:
    return _literal(table.name + (f" ({table.note.partition(':')[0]})" if table.note else ""))


def _literal(name: object) -> str:
    return printable(str(name)).replace("$", r"\$")
