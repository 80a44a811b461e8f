"""Plots of comparisons and gradients. Names are drawn as text, never as formulas."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ppl_crosscat.report.generalization import learner_title
from ppl_crosscat.report.people import TITLES
from ppl_crosscat.report.wording import literal, plot_title
from ppl_crosscat.workflow.comparison import Comparison
from ppl_crosscat.workflow.generalizing import Generalization
from ppl_crosscat.workflow.people.agreement import PEOPLE, Agreement
from ppl_crosscat.workflow.sweeps import Sweep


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
    axes.set_yticks(range(len(ranking)), [literal(name) for name in ranking.index])
    axes.margins(x=0.2)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(
        xlabel="log evidence (nats); bars reach two standard errors",
        ylim=(len(ranking) - 0.5, -0.7),
        title=plot_title(comparison.table),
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
        title = f"{literal(model)} against {literal(sweep.baseline)}{gaps}"
        axes.set(xlabel=along, ylabel="log Bayes factor, with two standard errors", title=title)
    if across:
        figure.legend(
            *axes.get_legend_handles_labels(), title=across[0], loc="outside right center"
        )
    figure.suptitle(plot_title(sweep.table))
    return figure


def plot_agreement(result: Agreement) -> Figure:
    """A row a measure and a column a model, like the paper's Figures 7, 11 and 13."""
    known = result.correlations["r"].notna().groupby("measure").any()
    shown = {kind: frame for kind, frame in result.items.items() if known[kind] or kind == "pairs"}
    shape = len(shown), len(result.fits)
    size = max(2.7 * shape[1], 5), 0.4 + 2.6 * shape[0]
    figure, panels = plt.subplots(
        *shape, figsize=size, layout="constrained", squeeze=False, sharey="row"
    )
    found = result.correlations.to_dict("index")
    for row, (kind, frame) in zip(panels, shown.items(), strict=True):
        for axes, name in zip(row, result.fits, strict=True):
            if kind == "categories":
                axes.bar(frame.index, frame[PEOPLE], color="lightgrey", label="people")
                axes.plot(frame.index, frame[name], "o-", markersize=4, label="model")
                axes.set_xlabel("categories (last: or more)")
                axes.locator_params("x", integer=True)
            else:
                axes.scatter(frame[name], frame[PEOPLE], 8 if kind == "pairs" else 30, alpha=0.6)
                axes.set_xlabel("model's probability" if kind == "pairs" else "log probability")
            r, doubt = (
                found[kind, name]["r"],
                (", not converged" if not found[kind, name]["converged"] else ""),
            )
            figure_text = "r not known" if np.isnan(r) else f"r = {r:.2f}"
            axes.set_title(f"{literal(name)}\n{figure_text}{doubt}", fontsize="medium")
        row[0].set_ylabel(TITLES[kind] + ("" if kind == "categories" else ", people"))
        if kind == "categories":
            row[0].legend(fontsize="small")
    figure.suptitle(f"{plot_title(result.table)} against {literal(result.people.name)}")
    return figure


def plot_generalization(*results: Generalization) -> Figure:
    """Each gradient as a line, with its examples in a row of their own beneath."""
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for row, result in enumerate(results, 1):
        order, label = np.argsort(result.at), literal(learner_title(result))
        style = "o-" if len(order) < 30 else "-"
        (line,) = axes.plot(result.at[order], result.probability[order], style, label=label)
        for points, marker in ((result.examples, "o"), (result.other, "x")):
            axes.plot(
                points,
                np.full(len(points), -0.04 * row),
                marker,
                color=line.get_color(),
                markersize=4,
            )
    axes.set(
        xlabel="stimulus (beneath: examples; x for the other category)",
        ylabel="probability of the category",
        xlim=results[0].stimulus_range,
    )
    figure.legend(loc="outside upper center", fontsize="small")
    return figure
