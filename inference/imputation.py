"""Filling hidden cells: a short fit of crosscat against Lace and scikit-learn's iterative imputer.

    PPL_CROSSCAT_DATA=FOLDER python inference/imputation.py [TABLE...] [--lace-python PATH]

A fifth of the known cells is hidden before any side sees the table. Labels are scored by the share
that is wrong, and numbers by the mean absolute error in standard deviations of their column.
"""

import argparse
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from speed.held_out import hide, losses
from speed.sides import install_lace, lace_side

import ppl_crosscat as cc

TABLES = {
    "penguins": "penguins/penguins.csv",
    "zoo": "zoo/zoo.csv",
    "house_votes84": "house_votes84/votes.csv",
    "satellites": "satellites/satellites.csv",
}
HIDDEN = 0.2


def ours(shown, numbers, seed, options):
    types = {name: "number" if name in numbers else "categorical" for name in shown}
    types |= {name: "binary" for name in shown if set(shown[name].dropna()) <= {0, 1}}
    table = cc.read_table(shown, types=types)
    sweeps = options.sweeps or (100 if len(shown) > 1000 else 500)
    fit = cc.fit(table, seed=seed, warmup=sweeps, draws=sweeps)
    return cc.fill(table, cc.impute(fit))


def lace(shown, numbers, seed, options):
    with tempfile.TemporaryDirectory() as folder:
        file, saved = Path(folder, "cells.csv"), Path(folder, "engine")
        shown.to_csv(file)
        for words in (
            ["fit", file, "--seed", str(seed), "--out", saved, "--numbers", *numbers],
            ["impute", saved, file, "--filled", file],
        ):
            subprocess.run([*lace_side(options.lace_python).program, *words], check=True)
        return pd.read_csv(file, index_col=0)


def iterative(shown, numbers, seed, _):
    """Labels go in as indicators, and come out as the one with the highest value."""
    blocks = {
        name: ((cells - cells.mean()) / cells.std()).to_frame()
        if name in numbers
        else pd.get_dummies(cells, dtype=float).where(cells.notna(), axis=0)
        for name, cells in shown.items()
    }
    # Of two indicators, one says it all.
    kept = {name: x.iloc[:, 1:] if x.shape[1] == 2 else x for name, x in blocks.items()}
    wide = pd.concat(kept, axis=1)
    wide[:] = IterativeImputer(random_state=seed, n_nearest_features=40).fit_transform(
        wide.to_numpy()
    )
    for name, block in blocks.items():
        if name in numbers:
            blocks[name] = wide[name].iloc[:, 0] * shown[name].std() + shown[name].mean()
        else:
            both = wide[name].reindex(columns=block.columns)
            blocks[name] = both.apply(lambda x, b=both: x.fillna(1 - b.sum(axis=1))).idxmax(axis=1)
    return pd.DataFrame(blocks)


def losses_by_side(table, seed, sides, options):
    """One row a hidden cell, and one column a side."""
    hidden, numbers, found = hide(table, seed, HIDDEN), table.of_kind("number"), {}
    for side in sides:
        began = time.perf_counter()
        filled = side(table.to_frame().mask(hidden), numbers, seed, options)
        found[side.__name__] = losses(table, hidden, filled)
        print(
            f"{table.name}, seed {seed}, {side.__name__}: {time.perf_counter() - began:.0f} s",
            flush=True,
        )
    return pd.DataFrame(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", default=TABLES, metavar="TABLE", help=", ".join(TABLES)
    )
    parser.add_argument("--lace-python", help="of an environment that has pylace")
    parser.add_argument("--without-lace", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--sweeps", type=int, help="ours: of warm-up, and then draws")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sides, lines = [ours, iterative] if options.without_lace else [ours, lace, iterative], []
    with tempfile.TemporaryDirectory() as folder:
        if lace in sides:
            options.lace_python = options.lace_python or install_lace(folder)
        for name in options.tables:
            table = cc.read_table(Path(os.environ["PPL_CROSSCAT_DATA"], TABLES[name]))
            cells = pd.concat(losses_by_side(table, seed, sides, options) for seed in options.seeds)
            for kind, own in cells.groupby("kind"):
                gap = own["ours"] - own[sides[1].__name__]
                means = " | ".join(f"{own[side.__name__].mean():.3f}" for side in sides)
                lead = f"{gap.mean():+.3f} ± {gap.sem():.3f}"
                lines.append(f"| `{name}` | {len(own):,} {kind} | {means} | {lead} |")
                print(lines[-1], flush=True)
    names = [side.__name__ for side in sides]
    print(f"\n| Table | Hidden | {' | '.join(names)} | ours less {names[1]} |", *lines, sep="\n")


if __name__ == "__main__":
    main()
