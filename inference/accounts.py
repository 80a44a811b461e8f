"""Time every account on the Kemp animals, in one process with compiling included.

    python inference/accounts.py [--seed N] [--table TABLE]

The default table is read from the folder named by PPL_CROSSCAT_DATA.
"""

import argparse
import time

from mixing import TABLES

import ppl_crosscat as cc

ACCOUNTS = [
    "crosscat",
    "single_system",
    "subset_attention",
    "subset_search",
    "recategorization",
    "features_first",
    "relaxed_importance",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", default="kemp")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table = cc.read_table(TABLES.get(options.table, lambda: options.table)())
    began = time.perf_counter()
    for account in ACCOUNTS:
        fit = cc.fit(table, account, seed=options.seed)
        spent = f"{sum(fit.seconds.values()):6.1f} s ({fit.seconds['compile']:.1f} compiling)"
        print(f"{account:20}{spent}  {fit.diagnostics.verdict}", flush=True)
    print(f"{'all':20}{time.perf_counter() - began:6.1f} s")


if __name__ == "__main__":
    main()
