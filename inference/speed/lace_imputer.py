"""`lace_imputer.py FILE SEED NUMBER...` fills a file's gaps, in Lace's own environment."""

import sys

import lace
import pandas as pd
import polars as pl

STATES, ITERATIONS = 8, 1000


def main(file, seed, *numbers):
    cells = pd.read_csv(file)
    columns = {"ID": [str(i) for i in range(len(cells))]}
    for name, own in cells.items():
        as_text = [None if pd.isna(x) else f"v{x:g}" for x in own]
        columns[name] = pl.Series(own.to_numpy(), nan_to_null=True) if name in numbers else as_text
    frame = pl.DataFrame(columns)
    engine = lace.Engine.from_df(frame, n_states=STATES, rng_seed=int(seed))
    assert all(engine.ftype(name) == "Continuous" for name in numbers), engine.ftypes
    engine.update(ITERATIONS, transitions="sams", quiet=True)
    for name in cells.columns[cells.isna().any()]:
        rows = cells.index[cells[name].isna()]
        values = engine.impute(name, rows.tolist(), with_uncertainty=False)[name].to_list()
        cells.loc[rows, name] = values if name in numbers else [float(x[1:]) for x in values]
    cells.to_csv(file, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
