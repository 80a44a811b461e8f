"""The real-world simulations (Figures 2, 3, 9 and 10), on substitutes for the paper's tables."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from claims import Claim, doubt, public_frame, save, section

import ppl_crosscat as cc
from ppl_crosscat.models.similarity import agreement

# Rows of Figure 3a at which the reptiles, the birds and the invertebrates begin.
TAXONOMY = [7, 11, 17]
FAMILIES = {
    "wind": ["bassoon", "clarinet", "flute"],
    "percussion": ["cymbals", "drum set", "triangle"],
    "strings": ["banjo", "bass guitar", "cello", "guitar", "harp", "violin"],
}


def adjusted_rand(groups, published):
    """Between named groups and a series of labels, over the names in both."""
    ours = pd.Series({_plain(name): i for i, names in enumerate(groups) for name in names})
    both = pd.concat([ours, published.rename(index=_plain)], axis=1, join="inner")
    first, second = (np.equal.outer(x, x)[np.triu_indices(len(x), 1)] for x in both.to_numpy().T)
    counts = (np.float64(x.sum()) for x in (first & second, first, second, first | True))
    return float(agreement("adjusted_rand", *counts)), len(both)


def _plain(name):
    return name.lower().replace("-", " ")


def listed(categories):
    return "; ".join(", ".join(members) for members in categories)


@cache
def fitted(table, model):
    return cc.fit(table, model)


def animals(out):
    split = public_frame("shafto2011_labels/features.csv")["fig3_system"]
    rows = public_frame("shafto2011_labels/animals.csv")["fig3a_row"]
    taxonomy = pd.Series(np.digitize(rows, TAXONOMY), rows.index)
    kemp = replace(
        cc.read_table(public_frame("kemp_animals/animals.csv")),
        name="kemp",
        note="a substitute: see below",
    )
    other = "The paper's cells are not public, and these differ from them."
    claims = []
    for table in (cc.read_table("animals"), kemp):
        single, joint, relaxed = (
            fitted(table, m) for m in ("single_system", "crosscat", "relaxed_importance")
        )
        save(cc.plot_solution(single), out / f"figure_2_{table.name}.png")
        save(cc.plot_solution(joint), out / f"figure_3_{table.name}.png")
        name, systems = f"`{table.name}`", joint.best.systems
        categories = single.best.systems[0].categories
        index, n = adjusted_rand(categories, taxonomy)
        shown = (
            f"{len(categories)} categories; adjusted Rand {index:.2f} on {n} animals{doubt(single)}"
        )
        claims.append(
            Claim(
                f"Figure 2, {name}",
                "mammals, reptiles, birds, invertebrates",
                shown,
                index > 0.8,
                f"{other} Ours are: {listed(categories)}.",
            )
        )
        index = max(adjusted_rand(system.categories, taxonomy)[0] for system in systems)
        claims.append(
            Claim(
                f"Figure 3a, {name}",
                "one system is that taxonomy",
                f"adjusted Rand {index:.2f}{doubt(joint)}",
                index > 0.8,
                other,
            )
        )
        sizes, chance = [len(system.features) for system in systems], joint.n_systems()
        cause = f"{other} Three systems have probability {chance.get(3, 0):.2f} here."
        claims.append(
            Claim(
                f"Figure 3's systems, {name}",
                "3, of 49, 23 and 34 features",
                f"{len(sizes)}, of {', '.join(map(str, sizes))}",
                len(sizes) == 3,
                cause,
            )
        )
        index, n = adjusted_rand([system.features for system in systems], split)
        same, theirs = joint.same_system(), split.rename(index=_plain)
        theirs = theirs.reindex(same.index.map(_plain)).to_numpy()
        pairs = np.triu_indices(len(same), 1)
        alike, same = np.equal.outer(theirs, theirs)[pairs], same.to_numpy()[pairs]
        cause = (
            f"{other} Features that the paper puts together share a system here with probability "
            f"{same[alike].mean():.2f}, and other pairs with {same[~alike].mean():.2f}."
        )
        claims.append(
            Claim(
                f"Figure 3's feature split, {name}",
                "as published",
                f"adjusted Rand {index:.2f} on {n} features",
                index > 0.8,
                cause,
            )
        )
        pairs = single.same_category().to_numpy()[np.triu_indices(len(table.objects), 1)]
        sharp = (np.abs(pairs - 0.5) > 0.45).mean()
        claims.append(
            Claim(
                f"Single system's pairs, {name}",
                "almost deterministic",
                f"{sharp:.0%} are within 0.05 of 0 or 1",
                sharp > 0.9,
            )
        )
        gap = (single.same_category() - relaxed.same_category()).abs().max(axis=None)
        claims.append(
            Claim(
                f"Footnote 10, {name}",
                "importance sampling agrees with MCMC",
                f"pairs within {gap:.3f}{doubt(relaxed)}",
                gap < 0.05,
            )
        )
    note = (
        "Neither table is the paper's. `animals` has its names and is model-labelled. `kemp` is a "
        "substitute (Kemp and Tenenbaum 2008) with 102 of its features and 10 of its animals. "
        "Partitions agree if their adjusted Rand index is above 0.8."
    )
    yield section("Animals", note, claims)


@cache
def instrument_table(features, everything=False):
    frame = public_frame(f"leuven/instruments_{features}_features.csv") >= 2
    named = [name for family in FAMILIES.values() for name in family]
    table = cc.read_table(frame if everything else frame.loc[named])
    return replace(table, name=f"Leuven {features} features", note="a substitute: see below")


def instruments(out):
    families = pd.Series({name: family for family, names in FAMILIES.items() for name in names})
    other = "The paper's instruments and features are known only in part."
    claims = []
    for features in ("exemplar", "category"):
        single, joint = (
            fitted(instrument_table(features), m) for m in ("single_system", "crosscat")
        )
        save(cc.plot_solution(single), out / f"figure_9_{features}.png")
        save(cc.plot_solution(joint), out / f"figure_10_{features}.png")
        categories, systems = single.best.systems[0].categories, joint.best.systems
        pure = all(families[list(members)].nunique() == 1 for members in categories)
        shown = f"{len(categories)}: {listed(categories)}{doubt(single)}"
        cause = f"{other} Ours {'do' if pure else 'do not'} keep the three families apart."
        claims.append(
            Claim(
                f"Figure 9, {features} features",
                "5 categories within the three families",
                shown,
                pure and len(categories) == 5,
                cause,
            )
        )
        index, place = max(
            (adjusted_rand(s.categories, families)[0], i) for i, s in enumerate(systems)
        )
        shown = (
            f"adjusted Rand {index:.2f}, in a system of {len(systems[place].features)} "
            f"features{doubt(joint)}"
        )
        cause = f"{other} The nearest system is: {listed(systems[place].categories)}."
        claims.append(
            Claim(
                f"Figure 10a, {features} features",
                "wind, percussion and strings",
                shown,
                index > 0.8,
                cause,
            )
        )
        constant = (joint.table.to_frame().nunique() == 1).sum()
        cause = (
            f"{other} Of our {len(joint.table.features)} features, {constant} are the same for all "
            f"12; the systems have {', '.join(str(len(s.features)) for s in systems)}."
        )
        claims.append(
            Claim(
                f"Figure 10's systems, {features} features",
                "2",
                str(len(systems)),
                len(systems) == 2,
                cause,
            )
        )
    note = (
        "The paper's own source (De Deyne et al. 2008), true at 2 or more of 4 judges. Its 13 "
        "instruments and its feature set are not recorded, so these substitutes have the 12 that "
        "its text names, with each of the source's two feature sets."
    )
    yield section("Instruments", note, claims)
