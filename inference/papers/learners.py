"""Figure 1 of Vong et al. (2013), and the individual fits of Navarro, Dry and Lee (2012)."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from claims import Claim, doubt, markdown, public, save, section

import ppl_crosscat as cc

READ = "The values were read from published figures, and are not the authors' data files."
EARLY, LATE, OTHER = np.linspace(0.16, 0.375, 3), np.linspace(0.16, 0.375, 9), [0.625, 0.7, 0.84]


def predictions(out):
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained", sharey=True)
    at, claims = np.linspace(0.3, 0.7, 201), []
    cases = ("gcm", {}, "loosens", 1), ("strong_sampling", {"two": "boundary"}, "tightens", -1)
    for axes, (learner, arguments, paper, sign) in zip(panels, cases, strict=True):
        early, late = (
            cc.generalize(x, at, learner, arguments, other=OTHER).probability for x in (EARLY, LATE)
        )
        axes.plot(at, early, ":", at, late, "-", color="black")
        axes.set(title=learner, xlabel="stimulus", ylabel="probability of category A")
        shown = f"at the midpoint, {early[100]:.2f} becomes {late[100]:.2f}"
        claims.append(
            Claim(f"Figure 1, `{learner}`", paper, shown, sign * (late[100] - early[100]) > 0)
        )
    axes.legend(["3 examples of A", "9 examples of A"])
    save(figure, out / "figure_1.png")
    yield section(
        "More examples in one of two categories",
        "From 3 examples to 9 over the same range, at the default traits.",
        claims,
    )


def individuals(out):
    folder = public("navarro2012")
    trials = cc.read_trials(folder / "responses.csv", folder / "training_stimuli.csv")
    # The paper fits each scenario on its own.
    names = trials.frame["participant"] + ", " + trials.frame["scenario"]
    trials = replace(trials, frame=trials.frame.assign(participant=names))
    best, sampled = cc.fit(trials, method="map"), cc.fit(trials)
    traits, learned, claims = best.traits(), sampled.learned(), []
    for person, scenario, theta, phi in pd.read_csv(folder / "published_fits.csv").to_numpy():
        own = traits.loc[f"{person}, {scenario}"]
        shown = f"{own['theta']:.2f} and {own['phi']:.2f}{doubt(best)}"
        agrees = abs(own["theta"] - theta) < 0.05 and abs(own["phi"] / phi - 1) < 0.1
        claims.append(
            Claim(
                f"MAP theta and phi of participant {own.name}", f"{theta} and {phi}", shown, agrees
            )
        )
    save(_panels(best), out / "navarro_2012.png")
    note = f"Five participants whom Navarro, Dry and Lee (2012) chose to plot. {READ}"
    yield section("Individual fits", note, claims)

    def interval(site):
        mean, _, low, high = learned.loc[site]
        return f"{mean:.2f} ({low:.2f} to {high:.2f})"

    rows = [
        (name, interval(f"theta[{name}]"), interval(f"phi[{name}]"), f"{r:.2f}")
        for name, r in traits["r"].items()
    ]
    yield markdown(
        [f"Posterior mean and 90% interval{doubt(sampled)}", "theta", "phi", "r of the MAP fit"],
        rows,
    )


def _panels(fit):
    traits = fit.traits()
    figure, panels = plt.subplots(
        3, 3, figsize=(11, 8), layout="constrained", sharex=True, sharey=True
    )
    for axes, (name, rows) in zip(
        panels.flat, fit.predictions().groupby("participant"), strict=True
    ):
        low, high = traits.loc[name, ["low", "high"]]
        for block, own in rows.sort_values("x").groupby("block"):
            (line,) = axes.plot(
                own["x"], low + (high - low) * own["predicted"], label=f"block {block}"
            )
            axes.plot(own["x"], own["response"], ".", color=line.get_color())
        axes.set_title(f"{name}: theta {traits.loc[name, 'theta']:.2f}", fontsize="medium")
    axes.legend()
    figure.suptitle("MAP fits to responses read from the figures of Navarro, Dry and Lee (2012)")
    return figure
