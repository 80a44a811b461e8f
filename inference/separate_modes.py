"""Where chains stay in separate modes: do stable findings hold, errors cover and stacking help?

    PPL_CROSSCAT_DATA=FOLDER python inference/separate_modes.py [TABLE...]

A tenth of the known cells is hidden, and the rest is fitted with two seeds. Each fit's findings
are then tried on the other's chains, and its predictions on the hidden cells.
"""

import argparse
import itertools
import os
import warnings
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

import ppl_crosscat as cc
from ppl_crosscat.tables.posterior.pointwise import cell_log_probabilities
from ppl_crosscat.tables.questions.stability import SURE

TABLES = {
    "leuven_animals": ("leuven/animals_category_features.csv", {"threshold": 2}),
    "satellites": ("satellites/satellites.csv", {}),
}
HIDDEN = 0.1


def shares(found, other):
    """(chains, findings): how often each finding of `found` holds in the draws of `other`."""
    draws, names = other.run.draws, other.table.features
    labels = draws.systems
    if found.feature is not None:
        homes = labels[..., names.index(found.feature), None, None].astype(int)
        names, labels = other.table.objects, np.take_along_axis(draws.categories, homes, 2)[:, :, 0]
    groups = [[names.index(name) for name in group] for group in found.groups]
    together = [(group[0], item) for group in groups for item in group[1:]]
    apart = found.pairs.query("finding == 'apart'").index
    apart = [(groups[one - 1][0], groups[two - 1][0]) for one, two in apart]
    for kind, pairs, compare in (("together", together, np.equal), ("apart", apart, np.not_equal)):
        one, two = np.array(pairs, int).reshape(-1, 2).T
        yield kind, compare(labels[..., one], labels[..., two]).mean(1)


def report_findings(fits):
    rows = {}
    for fit, other in itertools.permutations(fits):
        features = cc.stable_findings(fit)
        for found in (features, *(cc.stable_findings(fit, x[0]) for x in features.groups[:3])):
            for kind, held in shares(found, other):
                items = "features" if found.feature is None else "objects"
                rows.setdefault(f"{items} {kind}", []).append(held)
    for name, parts in rows.items():
        if (held := np.hstack(parts)).size:
            print(
                f"  {held.shape[1]:,} pairs of {name}: in a new chain {(held < SURE).mean():.1%} "
                f"fail and {(held < 0.5).mean():.1%} are reversed; "
                f"{(held.mean(0) < 0.5).mean():.1%} are reversed in the new fit"
            )


def report_errors(fits):
    first, second = (cc.impute(fit).dropna(subset="probability") for fit in fits)
    pairs = zip(second["chances"], first["value"], strict=True)
    gaps = np.abs(first["probability"] - [chances[value] for chances, value in pairs])
    covered = gaps <= 2 * np.hypot(first["error"], second["error"]) + 1e-9
    print(f"  {covered.mean():.1%} of {len(gaps):,} imputed probabilities agree within two errors")


def report_stacking(fit, table, hidden):
    """Scored by other code than that which sets the weights."""
    draws = fit.run.draws[:, ::5]
    scores = cell_log_probabilities(fit.posterior_of_model(), draws, table, hidden)
    by_chain = logsumexp(scores, 1) - np.log(scores.shape[1])
    weights = cc.chain_weights(fit).to_numpy()
    equal = logsumexp(by_chain, 0) - np.log(len(weights))
    gain = logsumexp(by_chain, 0, weights[:, None]) - equal
    print(
        f"  seed {fit.settings.seed}, nats for each of {len(gain):,} hidden cells: one chain "
        f"{by_chain.mean():.4f}, equal weights {equal.mean():.4f}, stacking gains "
        f"{gain.mean():.4f} ± {gain.std() / len(gain) ** 0.5:.4f} with {weights.round(2).tolist()}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=TABLES, help=", ".join(TABLES))
    warnings.simplefilter("ignore", cc.ConvergenceWarning)
    for name in parser.parse_args().tables:
        file, reading = TABLES[name]
        table = cc.read_table(Path(os.environ["PPL_CROSSCAT_DATA"]) / file, **reading)
        hidden = table.observed & (np.random.default_rng(0).random(table.shape) < HIDDEN)
        shown = table.with_priors_from(np.where(hidden, np.nan, table.values))
        fits = [cc.fit(shown, chains=8, warmup=100, draws=100, seed=seed) for seed in (0, 1)]
        print(name)
        report_findings(fits)
        report_errors(fits)
        for fit in fits:
            report_stacking(fit, table, hidden)


if __name__ == "__main__":
    main()
