"""Generalization, and a fit to trials, in plain text."""

import pandas as pd

from ppl_crosscat.display import listing
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.report.wording import about_table, columns, count, paragraphs
from ppl_crosscat.workflow.experiments import Experiment
from ppl_crosscat.workflow.generalizing import Generalization

_SHOWN = 20
_POOR, _FLAT = 0.3, 0.05


def learner_title(result: Generalization) -> str:
    shown = (
        f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in result.settings.items()
    )
    return f"{result.learner}({', '.join(shown)})"


def describe_generalization(result: Generalization) -> str:
    """The probability at each point."""
    rivals = f", and {len(result.other):,} of another category" if len(result.other) else ""
    title = f"{learner_title(result)} after {count(len(result.examples), 'example')}{rivals}"
    rows = [[f"{x:g}", f"{p:.4f}"] for x, p in zip(result.at, result.probability, strict=True)]
    repeated = len(result.examples) > 1 and len(set(result.examples)) == 1
    note = (
        ["The examples coincide, which can shrink a category to that one point."]
        if repeated
        else []
    )
    return f"{paragraphs([[title, *note]])}\n\n{columns(['at', 'probability'], rows)}"


def describe_traits(fit: TrialsFit) -> list[str]:
    """The population, if there is one, and then the participants."""
    traits, parts = fit.traits(), []
    own = [str(name) for name, x in fit.posterior.items() if "participant" not in x.dims]
    learned = fit.learned()
    rows = [
        [name, f"{mean:.3g}", f"{low:.3g} to {high:.3g}"]
        for name, mean, _, low, high in learned.itertuples()
        if name.partition("[")[0] in own
    ]
    if rows:
        parts.append(columns(["population", "mean", "90% interval"], rows))
    shown = (
        traits
        if len(traits) <= _SHOWN
        else traits.quantile([0.05, 0.5, 0.95]).set_axis(["5%", "median", "95%"])
    )
    rows = [
        [name, *("none" if pd.isna(x) else f"{x:.3g}" for x in row)]
        for name, *row in shown.itertuples()
    ]
    kind = "MAP estimates" if fit.settings.method == "map" else "Posterior means"
    first = "participant" if shown is traits else "over participants"
    title = f"{kind}, and the correlation r of the learner with each participant:"
    # Ratings with no range ignore the learner, however well it correlates.
    flat = traits.get("high", 1) - traits.get("low", 0) < _FLAT
    poor = list(traits.index[~(traits["r"] > _POOR) | flat])
    warning = f"The learner hardly follows {listing(poor, 6)}, whose traits therefore say little."
    table = columns([first, *traits.columns], rows)
    return [*parts, title, table, *([paragraphs([[warning]])] if poor else [])]


def describe_experiment(experiment: Experiment, learner: str) -> str:
    means = experiment.trials.frame.pivot_table("response", ["task", "condition"], "block")
    rows = [[", ".join(key), *(f"{x:.3f}" for x in row)] for key, *row in means.itertuples()]
    table = columns(["mean response", *(f"block {block}" for block in means.columns)], rows)
    return f"{paragraphs([about_table(learner, experiment.trials)])}\n\n{table}"
