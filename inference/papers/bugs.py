"""Each claim that the text makes about an account on the three bug sets."""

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
from ranking import HIGH, PROTOTYPES, THREE, TWO, pairs_of, placed, rank, ranks
from rivals import attention, recategorization, search
from scipy import stats

import ppl_crosscat as cc

NOTE = (
    "The bug sets are reconstructions, and the 2 set is only a stand-in. All figures are exact. "
    'A sort such as 123-456-78 lists the bugs of each category. "Highly likely" is read as ranking '
    f"in the first {HIGH}. CrossCat's sorts are limited to two systems, as in Experiment 1."
)


def study(out):
    draw_all(out)
    parts = (joint, attention, search, recategorization, experiment, others)
    yield section("The bug sets", NOTE, [claim for part in parts for claim in part()])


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
            np.corrcoef(built, pairs_of(fit(condition, m, 2 if m == "crosscat" else None)))[0, 1]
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
        np.corrcoef(pairs_of(single), pairs_of(joint))[0, 1],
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
    gap = np.abs(pairs_of(sampled) - pairs_of(exact)).max()
    yield Claim(
        "The importance sampler, 3/2 (footnote 10)",
        "agrees with the single system",
        "pairs within 0.04" if gap < 0.04 else f"a pair differs by {gap:.2f}",
        gap < 0.04,
    )
