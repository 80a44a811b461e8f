"""The accounts' exact predictions for the three bug sets, and Figures 4, 5 and 7."""

from functools import cache

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from claims import ACCOUNTS, save

import ppl_crosscat as cc

SETS = {"3/3": "bugs_3_3", "3/2": "bugs_3_2", "2": "bugs_2"}
LUMPED = "12345678"
INTENDED = {
    "3/3": ["123-456-78", "147-258-36"],
    "3/2": ["1247-3568", "123-456-78"],
    "2": ["1234-5678"],
}
FIGURE_5 = {
    "a": [(slice(0, 3), "123-456-78"), (slice(3, 6), "1247-3568")],
    "b": [(slice(0, 6), "1247-3568")],
    "c": [(slice(0, 3), "123-456-78"), (slice(3, 6), "1-247-368-5")],
}


@cache
def fit(condition, model, max_systems=None, **arguments):
    return cc.fit(
        SETS[condition], model, arguments, method="exact", draws=1, max_systems=max_systems
    )


def short(categories):
    return "-".join("".join(name.removeprefix("bug") for name in members) for members in categories)


def long(sort):
    return [[f"bug{digit}" for digit in members] for members in sort.split("-")]


def labels(sort):
    return np.array([sort[: sort.index(digit)].count("-") for digit in LUMPED])


@cache
def chances(condition, model, limit=2, **arguments):
    """Every sort's probability, highest first. Experiment 1 allows CrossCat two systems."""
    found = fit(condition, model, limit if model == "crosscat" else None, **arguments)
    return pd.Series({short(sort): round(p, 12) for sort, p in found.top_sorts(5000)})


def parts_of(solution):
    """The terms of Figure 5: the systems' prior, then each system's prior and data."""
    with jax.enable_x64(True):
        target = fit("3/2", "crosscat").posterior_of_model().builder().target()
        terms = [
            target.systems.log_prob(np.array([part.stop - part.start for part, _ in solution]))
        ]
        for features, sort in solution:
            terms.append(target.categories.log_prob(np.bincount(labels(sort))))
            terms.append(target.feature_fit(labels(sort), 8)[features].sum())
        return [float(term) for term in terms]


def draw_all(out):
    for condition, name in SETS.items():
        save(cc.plot_solution(fit(condition, "crosscat")), out / f"figure_4_{name}.png")
    save(_figure_5(), out / "figure_5.png")
    save(_figure_7(), out / "figure_7.png")


def _figure_5():
    figure, axes = plt.subplots(figsize=(9, 3.6), layout="constrained")
    names = ["systems", "categories 1", "data 1", "categories 2", "data 2"]
    for row, solution in enumerate(FIGURE_5.values()):
        terms = np.array(parts_of(solution))
        bars = axes.barh(
            row, terms, left=np.cumsum(terms) - terms, color=plt.get_cmap("Pastel1").colors
        )
        axes.bar_label(bars, [f"{term:.2f}" for term in terms], label_type="center", fontsize=8)
        axes.text(terms.sum() - 0.3, row, f"{terms.sum():.2f}", ha="right", va="center")
    figure.legend(bars, names, loc="outside lower center", ncols=5)
    ticks = [f"({key}) " + "\n".join(sort for _, sort in each) for key, each in FIGURE_5.items()]
    axes.set_yticks(range(3), ticks)
    axes.set(
        xlim=(-48, 0), ylim=(2.5, -0.5), xlabel="log probability", title="Reconstructed 3/2 bugs"
    )
    return figure


def _figure_7():
    figure, panels = plt.subplots(
        len(ACCOUNTS), 3, figsize=(12, 10), layout="constrained", sharex="col"
    )
    for column, condition in zip(panels.T, SETS, strict=True):
        tops = [sort for model in ACCOUNTS for sort in chances(condition, model).index[:2]]
        shown = list(dict.fromkeys([*chances(condition, "crosscat").index[:5], *tops]))
        for axes, model in zip(column, ACCOUNTS, strict=True):
            scores = np.log(chances(condition, model)[shown])
            axes.bar(
                shown,
                scores - scores.min(),
                color=["C0" if s in INTENDED[condition] else "grey" for s in shown],
            )
            axes.set_title(f"{model}, {condition}", fontsize="medium")
            axes.tick_params("x", labelrotation=60)
    figure.supylabel("log probability above the lowest shown")
    figure.suptitle(
        "Model panels on the reconstructed bugs. Blue: the sorts that the set was built on."
    )
    return figure
