"""All that a fit to a table holds, and how that is laid out in its saved file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Int

from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.table import Table
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.sites import Observed
from ppl_crosscat.runner.result import Fit, read_record, with_tuples
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.for_arviz import as_dataset, for_arviz, from_dataset, site_variables
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import Pool, Sets
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.sites import Sites

_ABOUT_TABLE = ("name", "note", "left_out", "remarks", "missing", "reading")
_EXACT = {
    "log_evidence": (),
    "n_systems": ("count",),
    "same_system": ("feature", "other_feature"),
    "sorts": ("sort", "object"),
    "sort_probability": ("sort",),
    "sort_probability_by_feature": ("row", "sort"),
    "system_probability": ("subset",),
}
_LIBRARY = {
    "sorts": ("sort", "object"),
    "hashes": ("sort",),
    "mean": ("sort", "system_value"),
    "spread": ("sort", "system_value"),
    "members": ("set", "member"),
    "sizes": ("set", "member"),
    "chance": ("set",),
}


@dataclass(frozen=True)
class Truncation:
    """Pairs are for (systems, categories)."""

    sticks: tuple[int, int]  # in the program, as NumPyro's own tools run it
    program_error: float  # bounds the total variation between that prior and the full one
    slots: tuple[int, int]  # that the engine ended with
    grown: bool
    # Of the general sampler, which keeps the program's sticks: the chance that the last is in use.
    last_stick: dict[str, float] | None = None

    @classmethod
    def of(cls, model: Model, slots: Sequence[int], grown: bool) -> "Truncation":
        error = min(1.0, model.systems.truncation_error + model.categories.truncation_error)
        sticks = model.systems.n_sticks, model.categories.n_sticks
        return cls(sticks, error, (slots[0], slots[1]), grown)

    @property
    def error(self) -> float:
        """Of the fit. The fast samplers have none, as a step that lacks room is redone."""
        return min(1.0, sum((self.last_stick or {}).values(), 0.0))


@dataclass(frozen=True, eq=False)
class DrawsAndMoves:
    draws: Draws  # (chain, draw)
    proposed: Int[np.ndarray, "chain move"]
    accepted: Int[np.ndarray, "chain move"]

    @classmethod
    def without_moves(cls, draws: Draws) -> "DrawsAndMoves":
        return cls(draws, *np.zeros((2, len(draws.log_joint), 0), int))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredTableFit(Fit):
    """The fields of a `TableFit`."""

    table: Table
    truncation: Truncation
    run: DrawsAndMoves  # for an exact fit, independent draws
    best_draw: Draws
    exact: Exact | None = None
    libraries: tuple[tuple[Pool, Sets], ...] = ()  # what each chain's jumps propose from
    tuning: Tuning | None = None  # of NUTS, if values are learned
    sites: Sites = field(default_factory=Sites)
    # Of what the user's code does away from the draws. Format 1 did not keep it.
    signature: np.ndarray | None = None

    def _to_saved(self) -> tuple[xr.DataTree, dict[str, Any]]:
        tree = for_arviz(self.table, self.run.draws, self.sites)
        tree["best"] = as_dataset(self.best_draw, ())
        counts = {"proposed": self.run.proposed, "accepted": self.run.accepted}
        if self.exact is None:
            tree["moves"] = xr.Dataset({name: (("chain", "move"), x) for name, x in counts.items()})
        else:
            known = {name: x for name, x in vars(self.exact).items() if x is not None}
            tree["exact"] = xr.Dataset({name: (_EXACT[name], x) for name, x in known.items()})
        if self.libraries:
            arrays = zip(*((*pool, *sets) for pool, sets in self.libraries), strict=True)
            named = zip(_LIBRARY.items(), arrays, strict=True)
            tree["library"] = xr.Dataset(
                {
                    name: (("chain", *dims), np.stack(x))
                    for (name, dims), x in named
                    if x[0] is not None
                }
            )
        if self.tuning is not None:
            tuning = self.tuning._asdict().items()
            tree["tuning"] = xr.Dataset({name: (("value",) * np.ndim(x), x) for name, x in tuning})
        if self.signature is not None:
            tree["program"] = xr.Dataset({"signature": ("probe", self.signature)})
        names = {site: x[0] for site, x in site_variables(self.run.draws, self.sites).items()}
        return tree, {
            "sites": {site: names[site] for site in self.run.draws.values},
            "axes": self.sites.axes,
            "observed": {site: (names[site], *x[1:]) for site, x in self.sites.observed.items()},
            "table": {name: getattr(self.table, name) for name in _ABOUT_TABLE},
            "columns": [asdict(column) for column in self.table.columns.values()],
            "truncation": asdict(self.truncation),
        }

    @classmethod
    def _from_saved(cls, tree: Any, draws_type: type[Draws] = Draws) -> dict[str, Any]:
        cells, sites = tree["observed_data"]["cells"], json.loads(tree.attrs.get("sites", "{}"))
        names = tuple(cells["object"].values), tuple(cells["feature"].values)
        typed = zip(names[1], json.loads(tree.attrs.get("columns", "[]")), strict=False)
        columns = {name: Column(**with_tuples(record)) for name, record in typed}
        values = {site: tree["posterior"][name].values for site, name in sites.items()}
        draws = replace(from_dataset(tree["assignments"], draws_type), values=values)
        found: dict[str, Any] = {
            "table": Table(cells.values, *names, columns=columns, **read_record(tree, "table")),
            "truncation": Truncation(**read_record(tree, "truncation")),
            "best_draw": from_dataset(tree["best"], draws_type),
            "sites": _sites(tree, sites),
        }
        if read_record(tree, "settings")["method"] == "exact":
            arrays = {name: x.values for name, x in tree["exact"].data_vars.items()}
            found["exact"] = Exact(**{**arrays, "log_evidence": float(arrays["log_evidence"])})
            found["run"] = DrawsAndMoves.without_moves(draws)
        else:
            counts = (tree["moves"][name].values for name in ("proposed", "accepted"))
            found["run"] = DrawsAndMoves(draws, *counts)
        if "tuning" in tree:
            found["tuning"] = Tuning(*(tree["tuning"][name].values for name in Tuning._fields))
        if "library" in tree:
            chains = range(tree["library"].sizes["chain"])
            found["libraries"] = tuple(_library(tree["library"], chain) for chain in chains)
        if "program" in tree:
            found["signature"] = tree["program"]["signature"].values
        return found


def _library(group: Any, chain: int) -> tuple[Pool, Sets]:
    arrays: list = [group[name].values[chain] if name in group else None for name in _LIBRARY]
    return Pool(*arrays[:4]), Sets(*arrays[4:])


def _sites(tree: Any, variables: dict[str, str]) -> Sites:
    if "axes" not in tree.attrs:  # format 1 named only the features' axis
        dimensions = {site: tree["posterior"][name].dims[2:] for site, name in variables.items()}
        return Sites(
            {
                site: tuple(x if x == "feature" else None for x in own)
                for site, own in dimensions.items()
            }
        )
    observed = {
        site: Observed(tree["observed_data"][name].values, *about)
        for site, (name, *about) in read_record(tree, "observed").items()
    }
    return Sites(read_record(tree, "axes"), observed)
