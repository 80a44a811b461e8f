"""The learners beside the condition means of Figures 3 and 4 of Vong et al. (2013)."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from claims import markdown, public, save
from learners import READ
from scipy.optimize import least_squares

import ppl_crosscat as cc
from ppl_crosscat.data import design
from ppl_crosscat.generalization.learners.reading import read_learner
from ppl_crosscat.generalization.posterior.likelihood import arrange, predict

LEARNERS = {
    "mixed, bounded": (cc.mixed_sampling, {}),
    "mixed, boundary": (cc.mixed_sampling, {"two": "boundary"}),
    "mixed, independent": (cc.mixed_sampling, {"two": "independent"}),
    "gcm": (cc.gcm, {}),
}
STARTS = 8


def study(out):
    means = pd.read_csv(
        public("vong2013/condition_means.csv"), index_col=["sampling", "task", "block"]
    ).sort_index()
    frame = design.design_trials(list("abc")).assign(response=0.5, participant="all")
    frame = frame[~frame["x"].isin([47, 51, 32, 69])].drop_duplicates(["task", "block", "x"])
    trials, cells = (
        cc.read_trials(frame, "vong2013"),
        frame["task"].replace({"two_lower": "two_unequal", "two_higher": "two_unequal"}),
    )
    groups = pd.get_dummies(cells + frame["block"].astype(str), dtype=float).to_numpy()
    fitted = {
        name: _fit(*learner, trials, groups / groups.sum(0), means)
        for name, learner in LEARNERS.items()
    }

    def drop(values):
        """From the first block to the last, with two categories and the strong story."""
        own = pd.Series(values, means.index)["strong"].unstack().drop("one_category")
        return f"{(own[3] - own[1]).mean():+.1f}"

    people = means["mean_percent"].to_numpy()
    rows = [
        (name, f"{np.sqrt(((x - people) ** 2).mean()):.2f}", drop(x), f"{a:.2f}, {b:.2f}")
        for name, (x, (a, b)) in fitted.items()
    ]
    header = [
        "Learner",
        "Root mean square error",
        "Change over blocks",
        "Theta or specificity: strong, weak story",
    ]
    save(_figure(means, fitted), out / "figures_3_4.png")
    yield (
        f"## Condition means (Figures 3 and 4)\n\n{READ} Each learner is fitted to all 18 means by "
        "least squares, with one trait depending on the cover story. A mean is taken to cover the "
        "test points outside the categories. Figures are percentage points, and the change is for "
        "two categories under the strong story.\n\n"
        + markdown(header, [("people", "", drop(people), ""), *rows])
    )


def _fit(program, arguments, trials, averages, means):
    learner = read_learner(program, {**arguments, "tau": 10.0, "epsilon": 1e-4})
    person, rng = (
        jax.tree.map(lambda x: x[0], arrange(trials, learner.two, 2)),
        np.random.default_rng(0),
    )
    varying = learner.traits[0].name

    @jax.jit
    def model(free, person):
        minds = [learner.at(jnp.append(own, free[2:])) for own in free[:2]]
        modes = [
            m.values["low"] + (m.values["high"] - m.values["low"]) * predict(m, person)
            for m in minds
        ]
        return 100 * jnp.concatenate([mode @ averages for mode in modes]), [
            m.values[varying] for m in minds
        ]

    with jax.enable_x64(True):
        people, size = means["mean_percent"].to_numpy(), len(learner.traits) + 1
        ends = [
            least_squares(
                lambda x: model(x, person)[0] - people, rng.normal(size=size), bounds=(-9, 9)
            )
            for _ in range(STARTS)
        ]
        return jax.tree.map(np.asarray, model(min(ends, key=lambda end: end.cost).x, person))


def _figure(means, fitted):
    figure, panels = plt.subplots(
        2, 3, figsize=(10, 6), layout="constrained", sharex=True, sharey=True
    )
    frame = means.assign(**{name: values for name, (values, _) in fitted.items()})
    for axes, ((story, task), rows) in zip(panels.flat, frame.groupby(level=[0, 1]), strict=True):
        error = rows["errorbar_high"] - rows["mean_percent"]
        axes.errorbar([1, 2, 3], rows["mean_percent"], error, fmt="ko", label="people")
        for name in fitted:
            axes.plot([1, 2, 3], rows[name], label=name)
        axes.set(title=f"{task}, {story} story", xticks=[1, 2, 3])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.supxlabel("block")
    figure.suptitle(
        "Mean generalization in percent; people's values were read from Figures 3 and 4"
    )
    return figure
