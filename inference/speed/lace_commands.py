"""An ordinary Lace run on a file of coded cells. Runs in Lace's own environment.

    lace_commands.py fit FILE --seed 0 [--numbers COLUMN...] [--out ENGINE]
    lace_commands.py impute ENGINE FILE --filled FILE

Lace refuses a constant column, so it is spared those, and their gaps get the one value.
"""

import argparse

import lace
import pandas as pd
import polars as pl

STATES, ITERATIONS = 8, 1000


def fit(file, seed, numbers, out):
    cells = pd.read_csv(file, index_col=0)
    columns = {"ID": [str(i) for i in range(len(cells))]}
    for name, own in cells.loc[:, cells.nunique() > 1].items():
        as_text = [None if pd.isna(x) else f"v{x:g}" for x in own]
        columns[name] = pl.Series(own.to_numpy(), nan_to_null=True) if name in numbers else as_text
    engine = lace.Engine.from_df(pl.DataFrame(columns), n_states=STATES, rng_seed=seed)
    assert all((engine.ftype(x) == "Continuous") == (x in numbers) for x in engine.columns)
    engine.update(ITERATIONS, transitions="sams", quiet=True)
    if out:
        engine.save(out)


def impute(saved, file, filled):
    engine, cells = lace.Engine.load(saved), pd.read_csv(file, index_col=0)
    for name in cells.columns[cells.isna().any()]:
        gaps = cells[name].isna().to_numpy()
        if name in engine.columns:
            found = engine.impute(name, gaps.nonzero()[0].tolist(), with_uncertainty=False)[name]
            cells.loc[gaps, name] = [float(x[1:]) if isinstance(x, str) else x for x in found]
        else:
            cells.loc[gaps, name] = cells[name].max()
    cells.to_csv(filled)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    fitting, imputing = commands.add_parser("fit"), commands.add_parser("impute")
    fitting.set_defaults(command=fit)
    fitting.add_argument("file")
    fitting.add_argument("--seed", type=int, default=0)
    fitting.add_argument("--numbers", nargs="*", default=[], help="other columns are labels")
    fitting.add_argument("--out")
    imputing.set_defaults(command=impute)
    imputing.add_argument("saved")
    imputing.add_argument("file")
    imputing.add_argument("--filled", required=True)
    options = vars(parser.parse_args())
    options.pop("command")(**options)


if __name__ == "__main__":
    main()
