"""Tables that a hypothesis expects, before or after it has seen one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError, checked_seed, whole_number
from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.predicting import tables_from_prior, whole_tables
from ppl_crosscat.general.result import GeneralFit
from ppl_crosscat.general.sampling.moves import GENERAL_MOVES
from ppl_crosscat.general.sampling.sampler import GeneralSampler
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.models.lookup import ModelLike
from ppl_crosscat.runner.arviz_bridge import from_tree
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.checking.predictive_checks import predictive_checks
from ppl_crosscat.tables.collapsed.sampler import require_collapsible
from ppl_crosscat.tables.for_arviz import cell_names
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.simulating import draw_from_prior, draw_tables
from ppl_crosscat.tables.solution import System, named_solution
from ppl_crosscat.workflow.fitting import fit_by_sampling, fit_reduced
from ppl_crosscat.workflow.hypotheses import Hypothesis
from ppl_crosscat.workflow.samplers import posterior_of

_MAX_CELLS = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Simulated tables with the objects and features of `table`."""

    table: Table
    model: str
    kind: str  # "prior" or "posterior"
    cells: Float[np.ndarray, "tables objects features"]  # with none missing
    draws: Draws = field(repr=False)  # the solution behind each
    converged: bool = True  # of the chains that drew the solutions, if any did

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: int) -> Table:
        note = f"simulated from the {self.kind} of {self.model}"
        return replace(self.table.with_values(self.cells[index]), name="simulated", note=note)

    def systems(self, index: int) -> tuple[System, ...]:
        """The systems and categories that produced one table."""
        return named_solution(self.draws[index], self.table).systems

    @property
    def values(self) -> dict[str, np.ndarray]:
        """The program's own sites, with one row a table."""
        return self.draws.values

    @cached_property
    def checks(self) -> pd.DataFrame:
        """Statistics of the real table beside their range over the simulated ones."""
        return predictive_checks(self.table, self.cells)

    def to_arviz(self) -> Any:
        """The group `prior_predictive` or `posterior_predictive`, beside `observed_data`."""
        return from_tree(self.to_tree())

    def to_tree(self) -> xr.DataTree:
        """It holds the cells that the table has, or all of them if it has none."""
        table = self.table if self.table.observed.any() else self[0]
        whole = not (self.cells % 1).any() and np.abs(self.cells).max() < 2**62
        kind, names = int if whole else float, {"cell": cell_names(table)}
        cells = self.cells[None, :, table.observed].astype(kind)
        steps = {"chain": [0], "draw": np.arange(len(self))}
        simulated = xr.Dataset({"cells": (("chain", "draw", "cell"), cells)}, steps | names)
        groups = {f"{self.kind}_predictive": simulated}
        if table is self.table:
            real = table.values[table.observed].astype(kind)
            groups["observed_data"] = xr.Dataset({"cells": ("cell", real)}, names)
        return xr.DataTree.from_dict(groups)

    def __repr__(self) -> str:
        return f"<{len(self):,} tables simulated from the {self.kind} of {self.model}>"


def simulate(
    source: "TableLike | TableFit",
    model: ModelLike | None = None,
    arguments: Mapping[str, Any] | None = None,
    *,
    tables: int = 200,
    seed: int = 0,
) -> Simulation:
    """Draw tables: from a model's prior if `source` is a table, or from the posterior of a fit.

    `model` is "crosscat" by default. With a fit it is needed only as in `TableFit.with_code`.
    """
    if isinstance(source, Trials | TrialsFit):
        raise InputError("To simulate trials, use simulate_experiment, or the design vong2013.")
    table = source.table if isinstance(source, TableFit) else read_table(source)
    require_collapsible(table, "Simulation")
    count = whole_number("tables", tables, 1, _MAX_CELLS // table.values.size)
    seed = checked_seed(seed)
    if isinstance(source, TableFit):
        as_fitted = model is None and not arguments
        given = source.verified() if as_fitted else source.with_code(model, arguments)
        return _from_draws(given, table, "posterior", count, seed)
    hypothesis = Hypothesis.of(table, model, arguments, generative=True)
    if isinstance(hypothesis.read, GeneralModel):
        return _from_general_prior(hypothesis, hypothesis.read, count, seed)
    read, name = hypothesis.model, hypothesis.name
    if read.own is not None and read.own.factors:
        # Factors reshape the prior, which then has to be sampled.
        own = read.own.without(dict.fromkeys(read.own.data_sites, True))
        prior = fit_reduced(
            replace(read, table=table.blank(), own=own), name, seed, 4, RunOptions()
        )
        return _from_draws(prior, table, "prior", count, seed)
    draws, cells = draw_from_prior(posterior_of(read), count, seed)
    return Simulation(table, name, "prior", _finite(cells), draws)


def _from_general_prior(
    hypothesis: Hypothesis, model: GeneralModel, count: int, seed: int
) -> Simulation:
    sampler = GeneralSampler(model, GENERAL_MOVES).without(dict.fromkeys(model.data, True))
    if model.with_role("factor"):
        prior = fit_by_sampling(sampler, hypothesis.settings("mcmc", seed, 4), RunOptions())
        return _from_draws(prior, model.table, "prior", count, seed)
    draws, cells = tables_from_prior(sampler, count, seed)
    return Simulation(model.table, hypothesis.name, "prior", _finite(cells), draws)


def _from_draws(source: TableFit, table: Table, kind: str, count: int, seed: int) -> Simulation:
    flat = source.run.draws.flat()
    draws = flat[np.resize(np.random.default_rng(seed).permutation(len(flat.log_joint)), count)]
    if isinstance(source, GeneralFit):
        cells = _finite(whole_tables(source.code, draws, seed))
    else:
        cells = _finite(draw_tables(source.posterior_of_model(), draws, seed, kind == "posterior"))
    return Simulation(
        table, source.settings.model, kind, cells, draws, source.diagnostics.converged
    )


def _finite(cells: np.ndarray) -> np.ndarray:
    if not np.isfinite(cells).all():
        raise InputError("The model produced cells that are not finite. Narrow its priors.")
    return cells
