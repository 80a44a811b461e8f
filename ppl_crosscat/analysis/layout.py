"""A fit as a tree of labelled arrays, for ArviZ and for its saved file."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.ndimage import uniform_filter1d

from ppl_crosscat.analysis.posterior import same_category_traces, same_system_traces, scalar_traces
from ppl_crosscat.analysis.record import Settings, Truncation
from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import InputError
from ppl_crosscat.inference.draws import Draws
from ppl_crosscat.inference.exact import Exact
from ppl_crosscat.inference.library import Pool, Sets
from ppl_crosscat.inference.moves.values import Tuning
from ppl_crosscat.inference.walker import Run

if TYPE_CHECKING:
    from ppl_crosscat.analysis.table_fit import TableFit

_LOO_GROUP = 50
_ABOUT_TABLE = ("name", "note", "left_out", "remarks", "missing", "reading")
_DRAW = ("chain", "draw")
_TAKEN = (
    "",
    *_DRAW,
    "feature",
    "feature_pair",
    "object_pair",
    "same_system",
    "same_category",
    "log_joint",
    "n_systems",
    "n_categories",
    "largest_system",
)
_HIDDEN = {
    "free": ("value",),
    "nuts": ("count",),
    "members": ("feature",),
    "gates": ("object", "feature"),
}
_EXACT = {
    "log_evidence": (),
    "n_systems": ("count",),
    "same_system": ("feature", "other_feature"),
    "sorts": ("sort", "object"),
    "sort_probability": ("sort",),
    "sort_probability_by_feature": ("row", "sort"),
}
_LIBRARY = {
    "sorts": ("sort", "object"),
    "hashes": ("sort",),
    "members": ("set", "member"),
    "sizes": ("set", "member"),
    "chance": ("set",),
}


def for_arviz(
    table: Table,
    draws: Draws,
    feature_pairs: Sequence[tuple[str, str]] = (),
    object_pairs: Sequence[tuple[str, str]] = (),
) -> xr.DataTree:
    """Labels stay out of the posterior group, where ArviZ would average them."""
    steps = dict(zip(_DRAW, map(np.arange, draws.log_joint.shape), strict=True))
    names = {"object": _text(table.objects), "feature": _text(table.features)}
    posterior = xr.Dataset({name: (_DRAW, x) for name, x in scalar_traces(draws).items()}, steps)
    for site, variable in variable_names(draws.values, _TAKEN).items():
        values = draws.values[site] + 0  # netCDF has no booleans
        wide = [n == len(table.features) for n in values.shape[2:]]
        axes = [f"{variable}_dim_{i}" for i in range(len(wide))]
        if any(wide):
            axes[wide.index(True)], posterior.coords["feature"] = "feature", names["feature"]
        posterior[variable] = (*_DRAW, *axes), values
    for variable, kind, known, pairs, traces in (
        ("same_system", "feature", table.features, feature_pairs, same_system_traces),
        ("same_category", "object", table.objects, object_pairs, same_category_traces),
    ):
        if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
            raise InputError(f"{kind}_pairs must be a list of pairs of names.")
        if pairs:
            index = np.array([[position(name, known, kind) for name in pair] for pair in pairs])
            posterior[variable] = (*_DRAW, f"{kind}_pair"), traces(draws, index)
            posterior.coords[f"{kind}_pair"] = [f"{a}, {b}" for a, b in pairs]
    groups = {
        "posterior": posterior,
        "observed_data": xr.Dataset({"cells": (("object", "feature"), table.values)}, names),
        "assignments": _solutions(draws, _DRAW).assign_coords({**steps, **names}),
    }
    return xr.DataTree.from_dict(groups).copy(deep=True)


def variable_names(sites: Iterable[str], taken: Sequence[str]) -> dict[str, str]:
    """A name for each of the program's own sites that netCDF allows and that is not taken."""
    names: dict[str, str] = {}
    for site in sites:
        name = re.sub(r"[^\w.]", ".", site).strip(".")
        while name in (*taken, *names.values()):
            name = f"site_{name}"
        names[site] = name
    return names


def cell_names(table: Table) -> np.ndarray:
    cells = np.argwhere(table.observed)
    return _text(tuple(f"{table.objects[i]}, {table.features[j]}" for i, j in cells))


def pointwise(table: Table, scores: np.ndarray) -> xr.Dataset:
    """Scores of the observed cells, row by row, in the form that `az.loo` handles correctly.

    Leaving a cell out only needs the mean of 1 / probability over the draws. But a collapsed
    probability takes few distinct values, and on such ties ArviZ's Pareto smoothing is biased
    or fails. So draws share their ratios in random groups, and a factor near 1 parts the
    remaining ties. Neither changes the mean.
    """
    rng, n_draws = np.random.default_rng(0), scores[..., 0].size
    shuffle, least = rng.permutation(n_draws), scores.min((0, 1))
    ratios = np.exp(least - scores).reshape(n_draws, -1)[shuffle]
    ratios = uniform_filter1d(ratios, min(_LOO_GROUP, n_draws), axis=0, mode="wrap")
    factors = 1 + 0.2 * ((rng.permutation(n_draws) + 0.5) / n_draws - 0.5)
    ratios = (ratios * factors[:, None])[np.argsort(shuffle)]
    scores = least - np.log(ratios).reshape(scores.shape)
    steps = dict(zip(_DRAW, map(np.arange, scores.shape), strict=False))
    return xr.Dataset({"cells": ((*_DRAW, "cell"), scores)}, {**steps, "cell": cell_names(table)})


def for_saving(fit: "TableFit") -> xr.DataTree:
    tree = for_arviz(fit.table, fit.run.draws)
    tree["best"] = _solutions(fit.best_draw, ())
    counts = {"proposed": fit.run.proposed, "accepted": fit.run.accepted}
    if fit.exact is None:
        tree["moves"] = xr.Dataset({name: (("chain", "move"), x) for name, x in counts.items()})
    else:
        tree["exact"] = xr.Dataset({k: (dims, getattr(fit.exact, k)) for k, dims in _EXACT.items()})
    if fit.libraries:
        arrays = zip(*((*pool, *sets) for pool, sets in fit.libraries), strict=True)
        stacked = zip(_LIBRARY.items(), map(np.stack, arrays), strict=True)
        tree["library"] = xr.Dataset({name: (("chain", *dims), x) for (name, dims), x in stacked})
    if fit.tuning is not None:
        tuning = fit.tuning._asdict().items()
        tree["tuning"] = xr.Dataset({name: (("value",) * np.ndim(x), x) for name, x in tuning})
    record = {
        "sites": variable_names(fit.run.draws.values, _TAKEN),
        "table": {name: getattr(fit.table, name) for name in _ABOUT_TABLE},
        "columns": [asdict(column) for column in fit.table.columns.values()],
        "settings": asdict(fit.settings),
        "truncation": asdict(fit.truncation),
        "seconds": fit.seconds,
    }
    tree.attrs.update({name: json.dumps(value) for name, value in record.items()})
    return tree


def from_saved(tree: Any) -> dict[str, Any]:
    """The fields of a `TableFit`."""
    cells = tree["observed_data"]["cells"]
    names = tuple(cells["object"].values), tuple(cells["feature"].values)
    settings = Settings(**read_record(tree, "settings"))
    exact = None
    if settings.method == "exact":
        arrays: dict[str, Any] = {name: tree["exact"][name].values for name in _EXACT}
        exact = Exact(**{**arrays, "log_evidence": float(arrays["log_evidence"])})
        counts = [np.zeros((settings.chains, 0), int)] * 2
    else:
        counts = [tree["moves"][name].values for name in ("proposed", "accepted")]
    sites = json.loads(tree.attrs.get("sites", "{}"))
    values = {site: tree["posterior"][name].values for site, name in sites.items()}
    tuning = [tree["tuning"][name].values for name in Tuning._fields] if "tuning" in tree else None
    typed = zip(names[1], json.loads(tree.attrs.get("columns", "[]")), strict=False)
    columns = {name: Column(**_with_tuples(fields)) for name, fields in typed}
    return {
        "table": Table(cells.values, *names, columns=columns, **read_record(tree, "table")),
        "settings": settings,
        "truncation": Truncation(**read_record(tree, "truncation")),
        "seconds": read_record(tree, "seconds"),
        "run": Run(replace(_draws(tree["assignments"]), values=values), *counts),
        "tuning": tuning and Tuning(*tuning),
        "best_draw": _draws(tree["best"]),
        "exact": exact,
        "libraries": _libraries(tree["library"]) if "library" in tree else (),
    }


def _libraries(group: Any) -> tuple[tuple[Pool, Sets], ...]:
    chains = zip(*(group[name].values for name in _LIBRARY), strict=True)
    return tuple((Pool(*arrays[:2]), Sets(*arrays[2:])) for arrays in chains)


def _text(names: tuple[str, ...]) -> np.ndarray:
    return np.array(names, dtype=object)


def _solutions(draws: Draws, leading: tuple[str, ...]) -> xr.Dataset:
    return xr.Dataset(
        {
            "systems": ((*leading, "feature"), draws.systems),
            "categories": ((*leading, "system", "object"), draws.categories),
            "log_joint": (leading, draws.log_joint),
            **{name: ((*leading, *_HIDDEN[name]), x) for name, x in draws.hidden.items()},
        }
    )


def _draws(group: Any) -> Draws:
    systems, sorts, scores = (group[name].values for name in ("systems", "categories", "log_joint"))
    hidden = {name: group[name].values for name in _HIDDEN if name in group}
    return Draws(systems, sorts, scores, hidden=hidden)


def read_record(tree: xr.DataTree, name: str) -> dict[str, Any]:
    return _with_tuples(json.loads(tree.attrs[name]))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
