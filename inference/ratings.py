"""Whether ratings are better predicted as ordinal or as unordered, on the Leuven feature norms.

    PPL_CROSSCAT_DATA=FOLDER python inference/ratings.py [instruments_exemplar] [...]

Each model sees the same five folds of cells, through short fits of fixed length.
"""

import argparse
import os
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

import ppl_crosscat as cc

TABLES = ("instruments_category", "instruments_exemplar", "animals_category", "animals_exemplar")
FOLDS = 5


def held_out(table, folds, sweeps):
    """Each cell's log probability when its fold is hidden."""
    scores = np.zeros(table.shape)
    for fold in range(FOLDS):
        hidden = folds == fold
        training = replace(table, values=np.where(hidden, np.nan, table.values))
        effort = {"chains": 2, "warmup": sweeps, "draws": sweeps // 2, "thin": 1}
        fit = cc.fit(training, moves=cc.DEFAULT_MOVES[:-1], seed=fold, **effort)
        pairs = zip(cc.impute(fit)["chances"], table.values[hidden], strict=True)
        scores[hidden] = np.log([chances[value] for chances, value in pairs])
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--sweeps", type=int, default=200, help="of warm-up")
    options = parser.parse_args()
    print("| Table | Size | Categorical | Ordinal | Gain |\n|---|---|---|---|---|")
    for name in options.tables:
        file = Path(os.environ["PPL_CROSSCAT_DATA"]) / f"leuven/{name}_features.csv"
        ordinal = cc.read_table(file)
        columns = {x: replace(c, kind="categorical") for x, c in ordinal.columns.items()}
        folds = np.random.default_rng(0).permutation(ordinal.values.size) % FOLDS
        unordered, ordered = (
            held_out(table, folds.reshape(table.shape), options.sweeps)
            for table in (replace(ordinal, columns=columns), ordinal)
        )
        gain = ordered - unordered
        print(
            f"| {name} | {ordinal.shape[0]} x {ordinal.shape[1]} | {unordered.mean():.3f} "
            f"| {ordered.mean():.3f} | {gain.mean():.3f} ± {gain.std() / gain.size**0.5:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=cc.ConvergenceWarning):
        main()
