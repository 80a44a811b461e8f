"""Each claim that the text makes about an account on the three bug sets."""

import itertools

import numpy as np
from bug_figures import (
    FIGURE_5,
    INTENDED,
    LUMPED,
    SETS,
    chances,
    draw_all,
    fit,
    labels,
    long,
    parts_of,
    short,
)
from claims import ACCOUNTS, Claim, section
from scipy import stats

import ppl_crosscat as cc

THREE, TWO, PROTOTYPES = "123-456-78", "1247-3568", "1234-5678"
SPLITS = ["1247-38-56", "12-3568-47"]
HIGH = 3
WEIGHTINGS = ("subset", "size", "joint")
NOTE = (
    "The bug sets are reconstructions, and the 2 set is only a stand-in. All figures are exact. "
    'A sort such as 123-456-78 lists the bugs of each category. "Highly likely" is read as ranking '
    f"in the first {HIGH}. CrossCat's sorts are limited to two systems, as in Experiment 1."
)


def study(out):
    draw_all(out)
    parts = (joint, attention, search, recategorization, experiment, others)
    yield section("The bug sets", NOTE, [claim for part in parts for claim in part()])


def rank(found, sort):
    return int((found > found[sort]).sum()) + 1


def placed(found, *sorts):
    return "; ".join(f"{sort}: {found[sort]:.3f}, rank {rank(found, sort)}" for sort in sorts)


def ranks(subject, paper, found, sorts, within, cause=""):
    agrees = all(rank(found, sort) <= within for sort in sorts)
    return Claim(subject, paper, placed(found, *sorts), agrees, cause)


def joint():
    for condition, sorts in INTENDED.items():
        best = [short(system.categories) for system in fit(condition, "crosscat").best.systems]
        yield Claim(
            f"CrossCat's best solution, {condition} (Figure 4)",
            " and ".join(sorts),
            " and ".join(best),
            set(best) == set(sorts),
        )
    printed = {
        "a": [-5.09, -9.67, -8.51, -6.78],
        "b": [-1.00, -6.78, -42.13],
        "c": [-5.09, -9.67, -8.51, -43.68],
    }
    for panel, solution in FIGURE_5.items():
        terms = parts_of(solution)
        ours, paper = [*terms, sum(terms)], printed[panel]
        found = np.abs(np.subtract.outer(paper, ours)).min(1).max() < 0.0051
        shown = f"{', '.join(f'{x:.2f}' for x in terms)}; total {sum(terms):.2f}"
        yield Claim(
            f"Figure 5{panel}, the scores that survive in the text",
            ", ".join(f"{x:.2f}" for x in paper),
            shown,
            found,
        )
    single = chances("3/2", "single_system")
    yield ranks(
        "Single system, 2",
        "the same solution as CrossCat",
        chances("2", "single_system"),
        [PROTOTYPES],
        1,
    )
    yield ranks(
        "Single system, 3/3", "one category is best", chances("3/3", "single_system"), [LUMPED], 1
    )
    yield ranks("Single system, 3/2", "the two categories are best", single, [TWO], 1)
    following = single.index[1:5]
    variants = all(
        len(set(zip(labels(sort), labels(TWO), strict=True))) == sort.count("-") + 1
        for sort in following
    )
    yield Claim(
        "Single system's next four, 3/2",
        "variants of the best",
        f"{', '.join(following)} subdivide it" if variants else ", ".join(following),
        variants,
    )
    both = rank(chances("3/2", "crosscat"), THREE), rank(single, THREE)
    yield Claim(
        "CrossCat against the single system's top sorts, 3/2",
        "a qualitative change of order",
        f"{THREE} has ranks {both[0]} and {both[1]}",
        both[0] <= HIGH < both[1],
    )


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
        f"{by_weighting(lambda each: rank(each, SPLITS[0]))}. "
        "The text has lost the names of the two sorts; these are the single system's."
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
        f"{by_weighting(lambda x: round(x[SPLITS[0]] / x[TWO], 2))}. The less weight small "
        "subsets have, the nearer it comes to the single system's. "
        "The paper's bars start at each model's own lowest sort, so they may not "
        "compare between models."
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
            np.corrcoef([_pairs(fit(c, "subset_search", **v)) for v in variants]).min()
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


def _pairs(found):
    return found.same_category().to_numpy()[np.triu_indices(8, 1)]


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
        "explained. "
        f"It stops at one system with probability {stages[1]:.0f}, whatever the cutoff. The "
        "paper's "
        "features must have differed in goodness."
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
        "the "
        f"strictest cutoff the last stage has {(stages == stages.max()).sum()} features, from both "
        "systems, so no stage rests on a single feature's split. The reconstruction is pinned "
        "down only by Figure 5, which does not fix each feature's goodness."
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


def experiment():
    free = chances("3/3", "crosscat", None)
    claim = ranks(
        "CrossCat, 3/3",
        "the two orthogonal sorts lead",
        chances("3/3", "crosscat"),
        INTENDED["3/3"],
        1,
    )
    yield claim._replace(
        ours=f"{claim.ours}. With no limit on the systems, {placed(free, free.index[0])}"
    )
    yield ranks(
        "CrossCat, 3/2", "its two systems lead", chances("3/2", "crosscat"), INTENDED["3/2"], 2
    )

    def everyone(subject, paper, condition, sort, models, test):
        found = [rank(chances(condition, model), sort) for model in models]
        shown = ", ".join(f"`{model}` {n}" for model, n in zip(models, found, strict=True))
        return Claim(subject, paper, f"ranks: {shown}", all(map(test, found)))

    rivals = ACCOUNTS[1:]
    yield everyone(
        "The rivals, 3/3", "one category is best for all", "3/3", LUMPED, rivals, lambda n: n == 1
    )
    yield everyone(
        "Two categories, 3/2", "highly likely for all", "3/2", TWO, ACCOUNTS, lambda n: n <= HIGH
    )
    yield everyone(
        "Three categories, 3/2",
        "every rival puts another sort above it",
        "3/2",
        THREE,
        rivals,
        lambda n: n > 2,
    )
    yield everyone("Two categories, 2", "best for all", "2", PROTOTYPES, ACCOUNTS, lambda n: n == 1)
    for condition, paper in (
        ("3/3", "all capture the pairs, recategorization least"),
        ("3/2", "attention and search fail on pairs (r 0.06, 0.11)"),
        ("2", "only CrossCat and the single system capture the pairs"),
    ):
        built = np.mean(
            [np.equal.outer(x, x)[np.triu_indices(8, 1)] for x in map(labels, INTENDED[condition])],
            0,
        )
        found = [
            np.corrcoef(built, _pairs(fit(condition, m, 2 if m == "crosscat" else None)))[0, 1]
            for m in ACCOUNTS
        ]
        shown = ", ".join(f"`{model}` {r:.2f}" for model, r in zip(ACCOUNTS, found, strict=True))
        yield Claim(
            f"Pairs against people, {condition}",
            paper,
            f"against the sorts that the set was built on: {shown}",
            None,
        )
    yield Claim(
        "Frequency of sorts against people",
        "CrossCat fits 3/3 and 3/2 best; all fit 2, subset search best",
        "the participants' sorts are not public",
        None,
    )


def others():
    single, joint = fit("3/2", "single_system"), fit("3/2", "crosscat", 2)
    r, place = (
        np.corrcoef(_pairs(single), _pairs(joint))[0, 1],
        rank(chances("3/2", "single_system"), THREE),
    )
    shown = f"its pairs correlate with CrossCat's at {r:.2f}, though {THREE} ranks {place}"
    yield Claim(
        "Single system's near misses, 3/2",
        "right on pairs and wrong on sorts",
        shown,
        r > 0.8 and place > HIGH,
    )
    alike = {}
    for condition, name in SETS.items():
        sorts = list(chances(condition, "crosscat").index[:8])
        bits = cc.simplicity(name, list(map(long, sorts)), best_subset=True)["bits"].round(9)
        alike[condition] = stats.spearmanr(
            -bits, chances(condition, "subset_attention")[sorts]
        ).statistic
    shown = "rank correlation over CrossCat's top 8: " + ", ".join(
        f"{r:.2f} on {c}" for c, r in alike.items()
    )
    cause = (
        "Attention ranks the sort with one category high on every set. That sort states no "
        "constraint, so simplicity ranks it last. The paper compared them on people's five "
        "commonest sorts, which are not public."
    )
    yield Claim(
        "Simplicity and subset attention",
        "qualitatively similar",
        shown,
        min(alike.values()) > 0,
        cause,
    )
    found = {
        c: [rank(chances(c, "features_first"), s) for s in INTENDED[c]] for c in ("3/3", "3/2")
    }
    shown = "; ".join(f"{c}: CrossCat's sorts rank {a} and {b}" for c, (a, b) in found.items())
    yield Claim(
        "Features first (footnote 5)",
        "did not perform well",
        shown,
        all(max(x) > HIGH for x in found.values()),
    )
    for condition, works in (("3/3", True), ("2", True), ("3/2", False)):
        sorts = list(chances(condition, "crosscat").index[:8])

        def places(sorts=sorts, condition=condition, **options):
            bits = cc.simplicity(SETS[condition], list(map(long, sorts)), **options)["bits"].round(
                9
            )
            return [int((bits < bits[sorts.index(s)]).sum()) + 1 for s in INTENDED[condition]]

        ours, whole = places(best_subset=True), places(ties="met")
        cause = (
            "One binary feature meets every constraint of its own split, so a search over subsets "
            "favours those splits. On all features, with tied distances allowed, the ranks are "
            f"{whole}. The paper states neither choice."
        )
        shown = f"among CrossCat's top 8, the intended sorts rank {ours}"
        yield Claim(
            f"Simplicity, {condition} (footnote 13)",
            "explains it" if works else "fails",
            shown,
            (max(ours) <= len(ours)) == works,
            cause,
        )
    sampled, exact = cc.fit("bugs_3_2", "relaxed_importance"), fit("3/2", "single_system")
    gap = np.abs(_pairs(sampled) - _pairs(exact)).max()
    yield Claim(
        "The importance sampler, 3/2 (footnote 10)",
        "agrees with the single system",
        "pairs within 0.04" if gap < 0.04 else f"a pair differs by {gap:.2f}",
        gap < 0.04,
    )
