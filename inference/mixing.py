"""How well chains mix, and how well evidence repeats, on hard tables.

    python inference/mixing.py evidence kemp --seeds 5   default settings, seed by seed
    python inference/mixing.py moves kemp                sets of moves at equal sweeps

TABLE is a name below, a built-in name or a file. The public data sets are read from the folder
named by PPL_CROSSCAT_DATA.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import ppl_crosscat as cc

LOCAL = [cc.gibbs_objects, cc.split_merge_categories, cc.gibbs_features]
DESIGNS = {
    "local": LOCAL,
    "local + system split-merge": [*LOCAL, cc.split_merge_systems],
    "local + jumps": [*LOCAL, cc.jump_systems],
    "default (both)": cc.DEFAULT_MOVES,
}


def planted(n_objects, sizes):
    """Systems of 4 equal categories, with cell probabilities from Beta(0.25, 0.25)."""
    rng = np.random.default_rng(0)
    rates = [rng.beta(0.25, 0.25, (4, size))[rng.permutation(n_objects) % 4] for size in sizes]
    return rng.random((n_objects, sum(sizes))) < np.hstack(rates)


def public(name):
    if "PPL_CROSSCAT_DATA" not in os.environ:
        raise SystemExit("Set PPL_CROSSCAT_DATA to the folder of public data (docs/tables.md).")
    return pd.read_csv(Path(os.environ["PPL_CROSSCAT_DATA"]) / name, index_col=0)


TABLES = {
    "planted": lambda: Path(__file__).parents[1] / "tests/reference/planted_22x106.csv",
    "even": lambda: planted(22, (36, 35, 35)),
    "uneven": lambda: planted(22, (80, 20, 6)),
    "tall": lambda: planted(200, (10, 10, 10)),
    "kemp": lambda: public("kemp_animals/animals.csv"),
    "leuven": lambda: public("leuven/instruments_exemplar_features.csv") >= 2,
}


def r_hats(fit):
    r_hat = fit.diagnostics.quantities["r_hat"]
    pairs = r_hat[r_hat.index.str.startswith("same_system")]
    return f"R-hat {r_hat.get('log_joint', np.nan):.3f}, worst feature pair {pairs.max():.3f}"


def repeat_evidence(table, options):
    for seed in range(options.seeds):
        began = time.process_time()
        result = cc.evidence(table, options.model, seed=seed)
        print(
            f"seed {seed}: {result.log_evidence:.2f} ± {result.error:.2f} "
            f"{'reliable' if result.reliable else 'BOUND'}; {r_hats(result.fit)}; "
            f"{result.fit.settings.sweeps:,} sweeps ({result.fit.settings.stopped}); "
            f"best {result.fit.best.log_joint:.1f}; {result.seconds:.0f} s, "
            f"{time.process_time() - began:.0f} s of CPU",
            flush=True,
        )


def compare_moves(table, options):
    for name, moves in DESIGNS.items():
        half = options.sweeps // 2
        fit = cc.fit(
            table, options.model, moves=moves, warmup=half, draws=500, thin=max(1, half // 500)
        )
        means = np.round(fit.run.draws.log_joint.mean(1), 1)
        print(
            f"{name:27} {r_hats(fit)}; mean log joints {means}; {fit.seconds['sampling']:.0f} s",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["evidence", "moves"])
    parser.add_argument("table", help=", ".join(TABLES))
    parser.add_argument("--model", default="crosscat")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sweeps", type=int, default=30_000, help="half of them are warm-up")
    options = parser.parse_args()
    table = cc.read_table(TABLES[options.table]() if options.table in TABLES else options.table)
    print(table)
    (repeat_evidence if options.study == "evidence" else compare_moves)(table, options)


if __name__ == "__main__":
    main()
