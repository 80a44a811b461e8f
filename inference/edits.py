"""What the edited hypotheses in models/ cost, and what they find.

    python inference/edits.py speed     time per sweep, beside the built-in model's
    python inference/edits.py blubber   planted features that depend on two systems at once
    python inference/edits.py kemp      variants ranked on the Kemp animals
    python inference/edits.py by_hand   plain stick-breaking on the general sampler, beside crosscat
    python inference/edits.py leuven    the Leuven instruments as counts of 4 judges

The public data sets are read from the folder named by PPL_CROSSCAT_DATA.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from mixing import TABLES, public, r_hats

import ppl_crosscat as cc

MODELS = Path(__file__).parents[1] / "models"


def edited(family=None, prior=None):
    """CrossCat with one line changed."""

    def program(table):
        both = prior or cc.DirichletProcess(0.5)
        systems = cc.partition("system", table.features, both)
        categories = cc.partition("category", table.objects, both, within=systems)
        cc.observe("cells", table, family or cc.BetaBernoulli(0.25), systems, categories)

    return program


def speed(options):
    """Every table has the same planted solution: 22 objects, and 3 systems of 4 categories."""
    rng = np.random.default_rng(0)
    rates = [rng.beta(0.25, 0.25, (4, size))[rng.permutation(22) % 4] for size in (36, 35, 35)]
    rates = np.hstack(rates)
    binary = rng.random(rates.shape) < rates
    edits = {
        "crosscat": (binary, "crosscat"),
        "asymmetric Beta": (binary, edited(cc.BetaBernoulli(0.2, 0.4))),
        "a delta for each feature": (binary, edited(cc.BetaBernoulli(rng.uniform(0.2, 0.3, 106)))),
        "FiniteDirichlet": (binary, edited(prior=cc.FiniteDirichlet(8, 0.5))),
        "pitman_yor.py": (binary, MODELS / "pitman_yor.py"),
        "known_labels.py": (binary, MODELS / "known_labels.py"),
        "custom_cell.py": (binary, MODELS / "custom_cell.py"),
        "binomial_cells.py": (rng.binomial(4, rates), MODELS / "binomial_cells.py"),
        "DirichletCategorical": (rng.binomial(2, rates), edited(cc.DirichletCategorical(3, 0.25))),
        "GammaPoisson": (rng.poisson(0.2 + 4 * rates), edited(cc.GammaPoisson(0.5, 0.25))),
        "Normal": (rng.normal(rates, 0.3), edited(cc.Normal(0.5, 0.3, weight=0.25))),
        "logit_normal.py": (binary, MODELS / "logit_normal.py"),
        "hierarchical": (binary, "hierarchical"),
        "learned_hyperparameters.py": (binary, MODELS / "learned_hyperparameters.py"),
        "system_values.py": (binary, MODELS / "system_values.py"),
        "category_values.py": (binary, MODELS / "category_values.py"),
        "full_crosscat": (binary, "full_crosscat"),
        "soft_constraint.py": (binary, MODELS / "soft_constraint.py"),
        "shared_features.py": (binary, MODELS / "shared_features.py"),
    }

    def warm(name):
        sampler, run = cc.fit(*edits[name], chains=1, warmup=2500, draws=10).last_run()
        return sampler.chain(run.states[0])

    def ms_a_sweep(chain):
        began, compiling = time.perf_counter(), chain.call.seconds
        chain.run(100, 2)
        return 5 * (time.perf_counter() - began - (chain.call.seconds - compiling))

    built_in = warm("crosscat")
    for name in options.only or list(edits)[1:]:
        edit = warm(name)
        # In turns, so that a change in the machine's speed reaches both alike.
        own, base = np.median([(ms_a_sweep(edit), ms_a_sweep(built_in)) for _ in range(7)], axis=0)
        print(f"{name:27} {own:5.2f} ms a sweep, {own / base:4.1f} times crosscat's", flush=True)


def planted_animals(shared, seed, kinds, habitats):
    """48 objects under two crossed systems, with 5% of the cells flipped.

    Each system explains 10 features. The last 10 need the right category in both if `shared`,
    and are otherwise divided between the two.
    """
    rng, index = np.random.default_rng(seed), np.arange(48)

    def features(sort, n):
        """Each is present in about half of the categories."""
        return np.column_stack([rng.permutation(n)[sort] < (n + 1) // 2 for _ in range(20)])

    kind, habitat = features(index % kinds, kinds), features(index * habitats // 48, habitats)
    last = kind[:, 10:] & habitat[:, 10:] if shared else np.hstack([kind[:, 15:], habitat[:, 15:]])
    cells = np.hstack([kind[:, :10], habitat[:, :10], last]) ^ (rng.random((48, 30)) < 0.05)
    names = [f"{name}{i}" for name in ("kind", "habitat", "last") for i in range(10)]
    return cc.read_table(pd.DataFrame(cells, columns=names))


def blubber(options):
    models = {"crosscat": "crosscat", "shared": MODELS / "shared_features.py"}
    for shared in (True, False):
        table = planted_animals(shared, options.seed, *options.categories)
        comparison = cc.compare(table, models, seed=options.seed)
        fit = comparison.evidence["shared"].fit
        print("Features in two systems:" if shared else "Plain CrossCat data:")
        print(cc.describe_comparison(comparison), fit.diagnostics.verdict, sep="\n")
        same = fit.same_system()
        for group in ("kind", "habitat"):
            with_group = same.filter(like="last", axis=0).filter(like=group).median(axis=1)
            print(f"The last features share a system with {group}:", with_group.round(2).tolist())
        counts = pd.Series([name for s in fit.best.systems for name in s.features]).value_counts()
        print(
            f"In two systems of the best solution: {sorted(counts.index[counts > 1])}\n", flush=True
        )


def report(comparison):
    print(cc.describe_comparison(comparison))
    for name, result in comparison.evidence.items():
        fit = result.fit
        mixing = "" if fit.exact else f"{r_hats(fit)}; {fit.settings.sweeps:,} sweeps; "
        print(f"{name}: {mixing}{len(fit.best.systems)} systems; {result.seconds:.0f} s")
        if len(fit.learned()):
            print(fit.learned().head(5).round(2))


def kemp(options):
    names = options.only or [
        "crosscat",
        "hierarchical",
        "system_values.py",
        "full_crosscat",
        "pitman_yor.py",
        "logit_normal.py",
        "custom_cell.py",
        "single_system",
    ]
    models = {name: MODELS / name if name.endswith(".py") else name for name in names}
    report(cc.compare(TABLES["kemp"](), models, seed=options.seed))


def by_hand(options):
    program = MODELS / "by_hand.py"
    for name in ("bugs_2", "bugs_3_2", "bugs_3_3"):
        began, exact = time.process_time(), cc.fit(name, method="exact")
        fit = cc.fit(name, program, seed=options.seed)
        seconds, found = time.process_time() - began, cc.evidence(name, program, seed=options.seed)
        pairs = (
            (fit.same_system(), exact.same_system()),
            (fit.same_category(), exact.same_category()),
        )
        print(
            f"{name}: {seconds:.0f} CPU s; converged {fit.diagnostics.converged}; largest gap "
            f"{max(np.abs(a - b).values.max() for a, b in pairs):.3f}; evidence "
            f"{found.log_evidence:.2f} ± {found.error:.2f} against {exact.log_evidence:.2f}",
            flush=True,
        )
    table, began = TABLES["planted"](), time.process_time()
    fit = cc.fit(table, program, seed=options.seed)
    seconds, sorts = time.process_time() - began, cc.fit(table).top_sorts(3)
    alike = {x.categories for x in sorts} == {x.categories for x in fit.top_sorts(3)}
    print(
        f"planted: {seconds:.0f} CPU s; crosscat's three sorts: {alike}. {fit.diagnostics.verdict}"
    )
    found = cc.evidence(table, program, seed=options.seed)
    print(f"{found.log_evidence:.2f} ± {found.error:.2f} in {found.seconds:.0f} s. {found.note}")


def leuven(options):
    counts = public("leuven/instruments_exemplar_features.csv")
    fit = cc.fit(counts, MODELS / "binomial_cells.py", {"trials": 4}, seed=options.seed)
    print(cc.describe(fit), f"{r_hats(fit)}; {sum(fit.seconds.values()):.0f} s", sep="\n")


def main():
    studies = {study.__name__: study for study in (speed, blubber, kemp, by_hand, leuven)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--only", nargs="+", help="some of the models of speed or kemp")
    parser.add_argument("--categories", nargs=2, type=int, default=[4, 3], help="for blubber")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    studies[options.study](options)


if __name__ == "__main__":
    main()
