"""The general discussion: graded dimensions (Figure 14), and the limits of the concentrations."""

import matplotlib.pyplot as plt
import numpy as np
from claims import Claim, save, section

import ppl_crosscat as cc

LEVELS = 10
POINTS = {
    "independent": [(1, 2), (2, 1), (1, 8), (2, 9), (8, 1), (9, 2), (8, 9), (9, 8)],
    "dependent": [(1, 2), (2, 1), (2, 3), (3, 2), (7, 8), (8, 7), (8, 9), (9, 8)],
}
TINY, HUGE = 1e-9, 1e9


def binomial(table):
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), within=systems)
    cc.observe("cells", table, cc.BetaBinomial(LEVELS, 0.25), systems, categories)


def dimensions(out):
    figure, panels = plt.subplots(2, 2, figsize=(7, 7), layout="constrained")
    claims = []
    for row, (name, points), expected in zip(panels, POINTS.items(), (2, 1), strict=True):
        fit = cc.fit(np.array(points), binomial, method="exact", draws=1)
        for axes, feature, axis in zip(row, fit.table.features, "xy", strict=True):
            sorts, chance = fit.sorts(feature)
            axes.scatter(*np.transpose(points), 90, sorts[chance.argmax()], cmap="tab10", vmax=10)
            axes.set(title=f"{name}: categories for {axis}", xlim=(0, LEVELS), ylim=(0, LEVELS))
        paper = "categories on one dimension at a time" if expected == 2 else "categories on both"
        shown = f"probability {fit.n_systems()[2]:.3f} that the dimensions are in separate systems"
        claims.append(
            Claim(f"Figure 14, {name} dimensions", paper, shown, len(fit.best.systems) == expected)
        )
    figure.suptitle("Constructed stand-ins for the stimuli of Pothos and Close (2008)")
    save(figure, out / "figure_14.png")
    note = (
        "The points are constructed stand-ins for those of Pothos and Close (2008): four corners, "
        f"or two clusters on the diagonal. A coordinate is a count out of {LEVELS}."
    )
    yield section("Graded dimensions", note, claims)


def limits(out):
    def fit(model="crosscat", **arguments):
        return cc.fit("bugs_3_2", model, arguments, method="exact", draws=1)

    def claim(subject, paper, systems, categories, shape, expected, name):
        found = fit(alpha_systems=systems, alpha_categories=categories)
        best = len(found.best.systems), len(found.best.systems[0].categories)
        shown = (
            f"{best[0]} x {best[1]}; log evidence {found.log_evidence:.4f}, and {name} gives "
            f"{expected:.4f}"
        )
        return Claim(
            subject, paper, shown, best == shape and abs(found.log_evidence - expected) < 1e-4
        )

    single, rates = fit("single_system").log_evidence, fit("independent").log_evidence
    coins = 48 * np.log(0.5), "a coin for each cell"
    claims = [
        claim(
            "Systems' alpha near 0",
            "the single system model",
            TINY,
            0.5,
            (1, 2),
            single,
            "`single_system`",
        ),
        claim("Both near 0", "one prototype", TINY, TINY, (1, 1), rates, "`independent`"),
        claim("Systems' near 0, categories' large", "exemplars", TINY, HUGE, (1, 8), *coins),
        claim(
            "Systems' large, categories' near 0",
            "each feature's average",
            HUGE,
            TINY,
            (6, 1),
            rates,
            "`independent`",
        ),
        claim("Both large", "every cell memorized", HUGE, HUGE, (6, 8), *coins),
    ]
    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    grid = np.logspace(-3, 4, 15)
    for systems in (1e-3, 0.5, 1e3):
        found = (fit(alpha_systems=systems, alpha_categories=alpha).sorts() for alpha in grid)
        axes.semilogx(grid, [(sorts.max(1) + 1) @ p for sorts, p in found], label=f"{systems:g}")
    axes.set(
        xlabel="categories' alpha",
        ylabel="categories in a system",
        title="From prototype to exemplars (reconstructed 3/2 bugs)",
    )
    axes.legend(title="systems' alpha")
    save(figure, out / "limits.png")
    note = (
        "On the reconstructed 3/2 set, at concentrations of 1e-9 and 1e9. Ours gives the best "
        "solution's systems x categories."
    )
    yield section("Limits of the concentrations", note, claims)
