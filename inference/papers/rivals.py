"""The claims about attention, search and recategorization on the bug sets."""

import itertools

import numpy as np
from bug_figures import (
    INTENDED,
    LUMPED,
    SETS,
    chances,
    fit,
    short,
)
from claims import Claim
from ranking import HIGH, PROTOTYPES, SPLITS, THREE, TWO, pairs_of, placed, rank, ranks

import ppl_crosscat as cc

WEIGHTINGS = ("subset", "size", "joint")


def attention():
    found, single = (
        {c: chances(c, model) for c in SETS} for model in ("subset_attention", "single_system")
    )
    yield ranks(
        "Subset attention, 3/3", "one category is highly likely", found["3/3"], [LUMPED], HIGH
    )
    yield ranks("Subset attention, two categories, 3/2", "highly likely", found["3/2"], [TWO], HIGH)
    yield Claim(
        "Subset attention, three categories, 3/2",
        "not highly likely",
        placed(found["3/2"], THREE),
        rank(found["3/2"], THREE) > HIGH,
    )
    ways = {way: chances("3/2", "subset_attention", weighting=way) for way in WEIGHTINGS}

    def by_weighting(figure):
        return ", ".join(f"{figure(each)} under `{way}`" for way, each in ways.items())

    cause = (
        "Small subsets favour one category, and it matters how much weight they get. The rank is "
        f"{by_weighting(lambda each: rank(each, TWO))}. The paper describes all three weightings."
    )
    yield ranks(
        "Subset attention's best sort, 3/2", "the two categories", found["3/2"], [TWO], 1, cause
    )
    cause = (
        "The same choice of weighting. Their rank is "
        f"{by_weighting(lambda each: rank(each, SPLITS[0]))}. The text has lost the names of the "
        "two sorts; these are the single system's."
    )
    yield ranks(
        "Subset attention, splits of the two categories",
        "two are highly likely",
        found["3/2"],
        SPLITS,
        HIGH,
        cause,
    )
    ours, theirs = (each[SPLITS[0]] / each[TWO] for each in (found["3/2"], single["3/2"]))
    cause = (
        "No weighting gives it: the ratio is "
        f"{by_weighting(lambda x: round(x[SPLITS[0]] / x[TWO], 2))}. The less weight small subsets "
        "have, the nearer it comes to the single system's. The paper's bars start at each model's "
        "own lowest sort, so they may not compare between models."
    )
    shown = f"{ours:.2f} of the two categories' probability, against {theirs:.2f}"
    yield Claim(
        "Subset attention's preference for those splits",
        "stronger than the single system's",
        shown,
        ours > theirs,
        cause,
    )
    yield ranks(
        "Subset attention, 2",
        "the two categories are highly likely",
        found["2"],
        [PROTOTYPES],
        HIGH,
    )
    ours, theirs = found["2"][PROTOTYPES], single["2"][PROTOTYPES]
    yield Claim(
        "The strength of that preference",
        "not very strong",
        f"{ours:.3f}, against the single system's {theirs:.3f}",
        ours < theirs,
    )
    frame = cc.read_table("bugs_2").to_frame()
    sizes = [
        len(s)
        for n in (1, 2, 3)
        for s in itertools.combinations(frame, n)
        if _identifies(frame[list(s)])
    ]
    cause = (
        "The stand-in has one exception for each feature, each in another bug. The paper's own "
        "cells are not known, and this claim depends on where its exceptions fall."
    )
    yield Claim(
        "Features that identify the two categories, 2",
        "three or more",
        f"{min(sizes)} or more",
        min(sizes) == 3,
        cause,
    )


def _identifies(frame):
    first, second = cc.fit(frame, "single_system", method="exact", draws=1).top_sorts(2)
    return short(first.categories) == PROTOTYPES and first.probability > second.probability + 1e-9


def search():
    frame = cc.read_table("bugs_3_3").to_frame()
    unlike = [int((frame["tail"] != frame[other]).sum()) for other in ("head", "legs")]
    shown = (
        f"{unlike[0]} and {unlike[1]}; the second is {8 - unlike[1]} with the two kinds of legs "
        "swapped"
    )
    yield Claim(
        "Tail against head, and against legs, 3/3",
        "5 of 8 values differ in both",
        shown,
        all(5 in (n, 8 - n) for n in unlike),
    )
    found = chances("3/3", "subset_search")
    rival = found.drop([LUMPED, *INTENDED["3/3"]]).index[0]
    yield Claim(
        "Subset search, 3/3",
        "other sorts beat the two orthogonal ones",
        placed(found, rival, THREE),
        found[rival] > found[THREE],
    )
    kinds = list(itertools.product(("rand", "adjusted_rand", "wallace"), ("average", "maximum")))
    stops = {
        "A": [{}],
        "B": [{"stop": "size", "choice": c} for c in ("deterministic", "stochastic")],
    }
    for appendix, options in stops.items():
        variants = [{"index": i, "linkage": k, **more} for i, k in kinds for more in options]
        least = min(
            np.corrcoef([pairs_of(fit(c, "subset_search", **v)) for v in variants]).min()
            for c in SETS
        )
        tops = {chances("3/2", "subset_search", **variant).index[0] for variant in variants}
        shown = (
            f"pairs correlate at {least:.2f} or more; the best sort on 3/2 is "
            f"{' or '.join(sorted(tops))}"
        )
        yield Claim(
            f"The {len(variants)} searches of Appendix {appendix}",
            "perform comparably",
            shown,
            least > 0.8,
        )


def recategorization():
    found = {condition: chances(condition, "recategorization") for condition in SETS}
    yield ranks("Recategorization, 3/3", "one category is best", found["3/3"], [LUMPED], 1)
    single, own = chances("3/3", "single_system"), "123-45678"
    shown = (
        f"{own}, the tail's own sort: {found['3/3'][own]:.4f}, against the single system's "
        f"{single[own]:.4f}"
    )
    yield Claim(
        "Recategorization and single features, 3/3",
        "it favours their sorts",
        shown,
        found["3/3"][own] > single[own],
    )
    yield ranks(
        "Recategorization, 2",
        "the two categories are highly likely",
        found["2"],
        [PROTOTYPES],
        HIGH,
    )
    ratio, stages = (
        found["2"].iloc[1] / found["2"].iloc[0],
        fit("2", "recategorization").n_systems(),
    )
    cause = (
        "The stand-in has exactly one exception for each feature, so all are equally well "
        f"explained. It stops at one system with probability {stages[1]:.0f}, whatever the cutoff. "
        "The paper's features must have differed in goodness."
    )
    yield Claim(
        "Recategorization's other sorts, 2",
        "one is as likely, several nearly",
        f"the second has {ratio:.2f} of the first's probability",
        ratio > 0.5,
        cause,
    )
    each = [chances("3/2", "recategorization", cutoffs=(k / 10,)) for k in range(1, 10)]
    extra, highest = _other_split(found["3/2"]), min(rank(x, _other_split(x)) for x in each)
    stages = fit("3/2", "recategorization", cutoffs=(0.9,)).run.draws.systems[0, 0]
    cause = (
        f"No cutoff gives it: the best other two-category sort ranks {highest} at best. Even at "
        f"the strictest cutoff the last stage has {(stages == stages.max()).sum()} features, from "
        "both systems, so no stage rests on a single feature's split. The reconstruction is "
        "pinned down only by Figure 5, which does not fix each feature's goodness."
    )
    yield ranks(
        "Recategorization and CrossCat's two sorts, 3/2",
        "similar predictions",
        found["3/2"],
        [TWO, THREE],
        HIGH,
        f"One category leads, with {found['3/2'][LUMPED]:.3f}. The stages mix features of both "
        "systems, as the next cause says.",
    )
    agrees = found["3/2"][extra] > found["3/2"][[TWO, THREE]].max()
    yield Claim(
        "Recategorization, 3/2",
        "a further two-category sort beats CrossCat's two",
        placed(found["3/2"], extra, TWO, THREE),
        agrees,
        cause,
    )


def _other_split(found):
    return next(sort for sort in found.index if sort.count("-") == 1 and sort != TWO)
