"""One Lace chain on one planted table. Runs in Lace's own environment, without ppl_crosscat."""

import json
import time

import lace
import numpy as np
import polars as pl
from lace import ColumnKernel, RowKernel, StateTransition
from planted import DELTA
from timing import race

_ROWS = StateTransition.row_assignment
_PARAMETERS = StateTransition.component_parameters()
_COLUMNS = StateTransition.column_assignment(ColumnKernel.gibbs())
_PRIORS = [
    StateTransition.view_prior_process_params(),
    StateTransition.state_prior_process_params(),
    StateTransition.feature_priors(),
]
_SPLITS, _SLICE = _ROWS(RowKernel.sams()), _ROWS(RowKernel.slice())
TRANSITIONS = {
    "default": None,
    "fast": "fast",
    "sams": "sams",
    "one sams": [_SPLITS, _SLICE, _PARAMETERS, _COLUMNS, *_PRIORS],
    "six sams": [*[_SPLITS] * 6, _SLICE, _PARAMETERS, _COLUMNS, *_PRIORS],
    "sams, true prior": [_SPLITS, _SPLITS, _SLICE, _PARAMETERS, _COLUMNS],
    "sams, fixed priors": [_SPLITS, _SPLITS, _SLICE, _PARAMETERS, _COLUMNS],
    "sams and gibbs": [_SPLITS, _SPLITS, _ROWS(RowKernel.gibbs()), _PARAMETERS, _COLUMNS, *_PRIORS],
}


def engine_for(cells, seed, prior):
    """A codebook spares Lace the guessing of types, which fails on a constant column."""
    names = [f"feature{j}" for j in range(cells.shape[1])]
    columns = {name: pl.Series(cells[:, j]).replace(-1, None) for j, name in enumerate(names)}
    objects = [str(i) for i in range(len(cells))]
    frame = pl.DataFrame({"ID": objects, **{k: x.cast(pl.UInt32) for k, x in columns.items()}})
    codebook = lace.Codebook.empty("planted").set_row_names(objects)
    codebook = codebook.append_column_metadata(
        [lace.ColumnMetadata.categorical(name, 2, prior=prior) for name in names]
    )
    return lace.Engine.from_df(frame, codebook, n_states=1, rng_seed=seed)


def chain(truth, seed, setting):
    """Building the engine is left off the clock."""
    prior = lace.CategoricalPrior(2, DELTA) if "true prior" in setting else None
    engine = engine_for(truth.cells, seed, prior)
    while True:
        began = time.process_time()
        engine.update(1, transitions=TRANSITIONS[setting], quiet=True)
        spent = time.process_time() - began
        yield spent, np.array(engine.column_assignment(0)), np.array(engine.row_assignments(0))


if __name__ == "__main__":
    print(json.dumps(race(chain)))
