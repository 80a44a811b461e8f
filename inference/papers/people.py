"""The measures of Figures 11 to 13, against other people than the paper's."""

from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd
from claims import ACCOUNTS, Claim, doubt, markdown, public, public_frame, save, section
from domains import fitted, instrument_table

import ppl_crosscat as cc

MODELS = [*ACCOUNTS, "features_first"]
NOTE = (
    "Substitutes for the paper's participants. Kinship: one sort of 15 terms by each of 85 people "
    "(Rosenberg and Kim 1975); the table has a binary feature for each level of gender, generation "
    "and degree. Leuven: mean rated similarities of instruments (De Deyne et al. 2008)."
)


def kinship_table():
    scales = public_frame("kinship/features.csv")
    levels = [
        pd.get_dummies(x.astype("Int64"), x.name, dtype=float).mask(x.isna(), axis=0)
        for _, x in scales.items()
    ]
    return replace(cc.read_table(pd.concat(levels, axis=1)), name="kinship scales")


def study(out):
    rated = cc.read_similarity(public("leuven/similarity_musical_instrument.csv"))
    contests = {
        "kinship": (kinship_table(), public("kinship/sorts.csv")),
        "12 instruments": (instrument_table("exemplar"), rated),
        "27 instruments": (instrument_table("category", everything=True), rated),
    }
    claims, columns = [], {}
    for name, (table, people) in contests.items():
        fits = [fitted(table, model) for model in MODELS]
        result = cc.against_people(table, people, fits, drop_unmatched=people is rated)
        save(cc.plot_agreement(result), out / f"figures_11_13_{name.replace(' ', '_')}.png")
        save(_figure_12(result, name), out / f"figure_12_{name.replace(' ', '_')}.png")
        for measure, figure in (("pairs", 11), ("categories", 13)):
            if measure in result.items:
                found = result.correlations.loc[measure]
                columns[f"{name}, {measure}"] = [
                    *map(_estimate, found.itertuples(), fits),
                    _ceiling(result, measure),
                ]
                r = found["r"][ACCOUNTS]
                shown = (
                    f"`crosscat` {r['crosscat']:.2f}; best rival `{r[1:].idxmax()}` "
                    f"{r[1:].max():.2f}"
                )
                claims.append(
                    Claim(
                        f"Figure {figure}, {name}",
                        "CrossCat fits best",
                        shown,
                        r.idxmax() == "crosscat",
                    )
                )
        tests = result.differences.loc[ACCOUNTS[1:]]
        shown = ", ".join(f"`{row.Index}` {row.t:.1f}" for row in tests.itertuples())
        claims.append(
            Claim(
                f"Figure 12, {name}",
                "CrossCat is as near or nearer on the 25 pairs",
                f"t(24): {shown}",
                not ((tests["t"] < 0) & (tests["p"] < 0.05)).any(),
            )
        )
    yield section("Against people", NOTE, claims)
    yield (
        "These data test less than the paper's did. Its participants were asked for further sorts, "
        "which is where CrossCat's other systems count; a single sort or a similarity rating asks "
        "for one view. CrossCat also gives each system the same weight, including those with one "
        "category, which raise every pair. Similarities are not probabilities, so Figure 12's "
        "distances mean little for them. These are likely causes, and were not tested."
    )
    yield markdown(
        ["Correlation", *columns], zip([*MODELS, "noise ceiling"], *columns.values(), strict=True)
    )


def _estimate(row, fit):
    return f"{row.r:.2f}" + f" ({row.low:.2f} to {row.high:.2f})" * pd.notna(row.low) + doubt(fit)


def _ceiling(result, measure):
    ceiling = result.ceilings.loc[measure, "ceiling"]
    return "none" if pd.isna(ceiling) else f"{ceiling:.2f}"


def _figure_12(result, name):
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    errors = result.differences[["first_error", "error"]].set_axis(
        ["crosscat", "the rival"], axis=1
    )
    errors.plot.bar(ax=axes, rot=0, xlabel="", ylabel="mean distance from people")
    axes.set_title(f"{name}: the 25 pairs on which each rival differs most from CrossCat")
    return figure
