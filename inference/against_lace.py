"""CPU time to recover planted systems: this sampler against Lace.

    python inference/against_lace.py [TABLE...] [--lace-python PATH]

Every run is one chain in its own process, held to one core. Lace tries several settings on every
seed, and is shown with whichever did best. Without --lace-python, pylace is installed into a
temporary environment, as it needs an older pandas.
"""

import argparse
import json
import os
import queue
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from speed.sides import SIDES, install_lace

# Each table's seeds, and the CPU seconds after which a run has failed.
TABLES = {
    "1000x100": (10, 3),
    "10000x100": (10, 15),
    "100000x50": (5, 60),
    "wide": (10, 15),
    "uneven": (10, 10),
}
# The best three of those in speed/lace_side.py, on other seeds.
SETTINGS = ["sams", "one sams", "sams, fixed priors"]
OURS = "ppl_crosscat"


def race_all(runs, lace_python):
    cores = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def race(run):
        table, seed, side = run
        script = [sys.executable, "our_side.py"] if side == OURS else [lace_python, "lace_side.py"]
        core = cores.get()
        try:
            words = ["taskset", "-c", core, *script, table, seed, TABLES[table][1], side]
            output = subprocess.check_output(list(map(str, words)), cwd=SIDES)
        finally:
            cores.put(core)
        result = {"table": table, "seed": seed, "side": side, **json.loads(output)}
        print(json.dumps(result), file=sys.stderr)
        return result

    with ThreadPoolExecutor(cores.qsize()) as pool:
        return pd.DataFrame(pool.map(race, runs))


def report(results):
    print("| Table | Side | Recovered | Seconds | With compiling | ms a sweep | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for table, runs in results.groupby("table", sort=False):
        by_side = runs.drop(columns="table").groupby("side")
        medians = by_side.median().assign(mean=by_side["seconds"].mean())
        for side in (OURS, medians.drop(OURS).sort_values(["seconds", "mean"]).index[0]):
            row, own = medians.loc[side], runs[runs["side"] == side]
            name, cold = (
                (side, f"{row.with_compiling:.1f}") if side == OURS else (f"Lace, {side}", "")
            )
            print(
                f"| `{table}` | {name} | {own.recovered.sum()} of {len(own)} | {row.seconds:.2f} | "
                f"{cold} | {1e3 * row.sweep:.0f} | {own.megabytes.max():,.0f} |"
            )
    for table, runs in results.groupby("table", sort=False):
        seconds = runs.pivot(index="seed", columns="side", values="seconds")
        ratios = seconds.drop(columns=OURS).min(axis=1) / seconds[OURS]
        print(
            f"\n`{table}`: on each seed, Lace's best setting takes {ratios.min():.1f} to "
            f"{ratios.max():.1f} times as long"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", default=TABLES, metavar="TABLE", help=", ".join(TABLES)
    )
    parser.add_argument("--lace-python", help="of an environment that has pylace")
    parser.add_argument("--seeds", type=int, help="by default 10, and 5 for the largest table")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--settings", nargs="+", default=SETTINGS, help="Lace's")
    options = parser.parse_args()
    runs = [
        (table, options.first_seed + seed, side)
        for table in options.tables
        for seed in range(options.seeds or TABLES[table][0])
        for side in (OURS, *options.settings)
    ]
    with tempfile.TemporaryDirectory() as folder:
        report(race_all(runs, options.lace_python or install_lace(folder)))


if __name__ == "__main__":
    main()
