"""Figure 5's tightening, and which learner explains two studies whose results conflict."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from claims import doubt, markdown, public, save
from group_means import LEARNERS
from learners import READ

import ppl_crosscat as cc

# The paper does not say how many examples blocks 2 and 3 of Figure 5 had, so two guesses are run.
COUNTS = [(3, 6, 12), (3, 15, 40)]
SPANS = {"target": (40.625, 59.375), "left": (16.25, 37.5), "right": (62.5, 83.75)}
GUESS = (
    "The paper does not give the number of examples in Figure 5's later blocks, so two guesses are "
    "run, with the examples evenly spaced and as many in each category."
)


def figure_5(task, categories):
    means = pd.read_csv(public("vong2013/additional_experiment_gradients.csv")).query(
        "task == @task"
    )
    for counts in COUNTS:
        name = f"Vong, with {', '.join(map(str, counts))} examples"
        examples = [
            (name, block, category, x)
            for block, n in enumerate(counts, 1)
            for category in categories
            for x in np.linspace(*SPANS[category], n)
        ]
        yield means.assign(participant=name, response=means["mean_percent"] / 100), examples


def hendrickson():
    means = pd.read_csv(public("hendrickson2019/mean_gradients.csv")).query("n_categories == 2")
    shown = pd.read_csv(public("hendrickson2019/training_stimuli.csv"))
    # Two of the four examples were drawn at random between the others. They are spaced evenly here.
    shown = [*shown.to_numpy(), *(("four", "A", x) for x in np.linspace(21, 43, 4)[1:3])]
    for (experiment, response), rows in means.groupby(["experiment", "response"]):
        for more in sorted(set(rows["condition"]) - {"four"}):
            story = more.removeprefix("twelve").replace("_", ", ")
            name = f"Hendrickson {experiment}, {response.replace('_', ' ')}{story}"
            own = rows[rows["condition"].isin(["four", more])]
            examples = [
                (name, 1 + (n != "four"), {"A": "left", "B": "right"}[c], x) for n, c, x in shown
            ]
            yield (
                own.assign(
                    participant=name, response=own["mean"], block=1 + (own["condition"] == more)
                ),
                examples,
            )


def as_trials(curves):
    """Each set of group means stands as one participant."""
    means, examples = zip(*curves, strict=True)
    frame = pd.concat(means)[["participant", "block", "x", "response"]]
    shown = pd.DataFrame(
        [row for rows in examples for row in rows],
        columns=["participant", "block", "category", "x"],
    )
    return cc.read_trials(frame, shown, stimulus_range=(0, 100), cumulative=False)


def modes(fit):
    frame = fit.predictions().join(fit.traits()[["low", "high"]], on="participant")
    return frame.assign(model=frame["low"] + (frame["high"] - frame["low"]) * frame["predicted"])


def change(frame, column, between=(0, 100)):
    """In percentage points, from the first block to the last."""
    means = (
        frame[frame["x"].between(*between)]
        .groupby(["participant", "block"], sort=False)[column]
        .mean()
    )
    return 100 * means.groupby("participant", sort=False).agg(
        lambda x: x.sort_index().iloc[[0, -1]].diff().iloc[-1]
    )


def draw(fits, path):
    names = next(iter(fits.values())).table.participants
    figure, panels = plt.subplots(
        len(fits),
        len(names),
        figsize=(3 * len(names) + 1, 2.2 * len(fits)),
        layout="constrained",
        sharey=True,
    )
    for row, (learner, fit) in zip(panels, fits.items(), strict=True):
        for axes, (name, rows) in zip(
            row, modes(fit).groupby("participant", sort=False), strict=True
        ):
            for block, own in rows.groupby("block"):
                (line,) = axes.plot(own["x"], own["model"], label=f"block {block}")
                axes.plot(own["x"], own["response"], ".", color=line.get_color())
            axes.set_title(name, fontsize="small")
        row[0].set_ylabel(learner)
    panels[0, 0].legend(fontsize="small")
    figure.suptitle("Dots: group means read from published figures")
    save(figure, path)


def tightening(out):
    trials = as_trials(figure_5("one_category", ["target"]))
    fits = {
        name: cc.fit(trials, name, method="map")
        for name in ("weak_sampling", "strong_sampling", "mixed_sampling", "conservative", "gcm")
    }
    draw(fits, out / "figure_5.png")
    rows = [("people", *change(trials.to_frame(), "response").map("{:+.1f}".format))]
    rows += [
        (f"`{name}`{doubt(fit)}", *change(modes(fit), "model").map("{:+.1f}".format))
        for name, fit in fits.items()
    ]
    yield (
        f"## Tightening (Figure 5, one category)\n\n{READ} {GUESS} The table has the change in "
        "mean generalization from the first block to the last, in percentage points, at the MAP "
        "fit.\n\n" + markdown(["", *trials.participants], rows)
    )


def contest(out):
    trials = as_trials([*figure_5("two_category", ["left", "right"]), *hendrickson()])
    found = {name: cc.evidence(trials, *learner) for name, learner in LEARNERS.items()}
    draw({name: each.fit for name, each in found.items()}, out / "two_categories.png")
    if doubtful := [f"{name}: {each.note}" for name, each in found.items() if not each.reliable]:
        raise SystemExit("\n".join(doubtful))
    scores = pd.DataFrame(
        {name: each.by_participant["log_evidence"] for name, each in found.items()}
    )
    error = max(each.by_participant["error"].max() for each in found.values())
    gaps, gap = scores.sub(scores.max(axis=1), axis=0), (40, 70)
    changes = {name: change(modes(each.fit), "model", gap) for name, each in found.items()}
    rows = [
        (
            name,
            f"{people:+.1f}",
            *(
                f"{'**best**' if not x else f'{x:.1f}'} ({changes[learner][name]:+.1f})"
                for learner, x in gaps.loc[name].items()
            ),
        )
        for name, people in change(trials.to_frame(), "response", gap).items()
    ]
    yield (
        "## Two categories\n\nVong et al. found that generalization tightens with more examples, "
        f"and Hendrickson, Perfors, Navarro and Ransom (2019) that it widens. {READ} {GUESS} Each "
        f"cell has the log evidence against the row's best, with errors of at most {error:.2f}. In "
        "brackets is the fitted change between the categories, in percentage points. Each set of "
        "group means is fitted as if one person had given it, with independent errors, so the "
        "Bayes factors overstate what is known about people.\n\n"
        + markdown(["Group means", "People's change", *found], rows)
    )
