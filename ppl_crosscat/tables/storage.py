"""A fit as a tree of labelled arrays, for ArviZ and for its saved file."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ppl_crosscat.data.columns import Column
from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import InputError
from ppl_crosscat.language.sites import Observed
from ppl_crosscat.runner.settings import Settings, Truncation
from ppl_crosscat.tables.collapsed.library import Pool, Sets
from ppl_crosscat.tables.exact.enumeration import Exact
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.summaries import (
    same_category_traces,
    same_system_traces,
    scalar_traces,
)
from ppl_crosscat.tables.posterior.values import Tuning
from ppl_crosscat.tables.sampler import Run
from ppl_crosscat.tables.sites import Sites

if TYPE_CHECKING:
    from ppl_crosscat.tables.result import TableFit

_TIES = 1e-9  # nats
_ABOUT_TABLE = ("name", "note", "left_out", "remarks", "missing", "reading")
_DRAW = ("chain", "draw")
_TAKEN = (
    "",
    *_DRAW,
    "cell",
    "cells",
    "object",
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
    "system_probability": ("subset",),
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
    sites: Sites,
    feature_pairs: Sequence[tuple[str, str]] = (),
    object_pairs: Sequence[tuple[str, str]] = (),
    scores: tuple[np.ndarray, dict[str, np.ndarray]] | None = None,
) -> xr.DataTree:
    """Labels stay out of the posterior group, where ArviZ would average them.

    `scores` are the log likelihoods of the observed cells, and those of each observed site.
    """
    steps = dict(zip(_DRAW, map(np.arange, draws.log_joint.shape), strict=True))
    names = {"object": _text(table.objects), "feature": _text(table.features)}
    posterior = xr.Dataset({name: (_DRAW, x) for name, x in scalar_traces(draws).items()}, steps)
    observed = xr.Dataset({"cells": (("object", "feature"), table.values)}, names)
    variables = _site_variables(draws, sites)
    for site, values in draws.values.items():
        variable, axes = variables[site]
        posterior[variable] = (*_DRAW, *axes), values + 0  # netCDF has no booleans
    for site, data in sites.observed.items():
        variable, axes = variables[site]
        observed[variable] = axes, data.values
    posterior = posterior.assign_coords({x: names[x] for x in names if x in posterior.dims})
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
        "observed_data": observed,
        "assignments": _solutions(draws, _DRAW).assign_coords({**steps, **names}),
    }
    if scores is not None:
        by_variable = {
            variables[site][0]: (x, sites.observed[site].points) for site, x in scores[1].items()
        }
        observed, likelihood = _pointwise(table, observed, scores[0], by_variable)
        groups |= {"observed_data": observed, "log_likelihood": likelihood.assign_coords(steps)}
    return xr.DataTree.from_dict(groups).copy(deep=True)


def likelihood_variables(draws: Draws, sites: Sites) -> dict[str, str]:
    """The variable in `log_likelihood` of the cells, and that of each observed site."""
    variables = _site_variables(draws, sites)
    return {**{site: variables[site][0] for site in sites.observed}, "cells": "cells"}


def _site_variables(draws: Draws, sites: Sites) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Each own site's variable, and its dimensions."""
    shapes = {site: values.shape[2:] for site, values in draws.values.items()}
    shapes |= {site: data.values.shape for site, data in sites.observed.items()}
    dimensions = {
        (axis, n): axis
        for site in shapes
        for axis, n in zip(sites.axes[site], shapes[site], strict=True)
        if axis
    }
    taken = list(_TAKEN)
    for key, axis in dimensions.items():
        if axis not in ("feature", "object"):
            dimensions[key] = variable_names([axis], taken)[axis]
            taken.append(dimensions[key])
    found = {}
    for site, variable in variable_names(shapes, taken).items():
        axes = enumerate(zip(sites.axes[site], shapes[site], strict=True))
        found[site] = (
            variable,
            tuple(dimensions[axis, n] if axis else f"{variable}_dim_{i}" for i, (axis, n) in axes),
        )
    return found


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


def _pointwise(
    table: Table,
    observed: xr.Dataset,
    cells: np.ndarray,
    sites: dict[str, tuple[np.ndarray, np.ndarray]],
) -> tuple[xr.Dataset, xr.Dataset]:
    """The data and its log likelihood, on the same dimensions.

    ArviZ takes every entry for a data point, so data with gaps becomes a list of its points.
    """
    listed = {"cell": cell_names(table)}
    observed = observed.assign(cells=("cell", table.values[table.observed])).assign_coords(listed)
    likelihood = xr.Dataset({"cells": ((*_DRAW, "cell"), without_ties(cells))})
    for name, (scores, points) in sites.items():
        axes = observed[name].dims
        if not points.all():
            axes = (f"{name}_point", *axes[points.ndim :])
            observed[name], scores = (axes, observed[name].values[points]), scores[:, :, points]
        likelihood[name] = (*_DRAW, *axes[: scores.ndim - 2]), without_ties(scores)
    used = {axis for variable in observed.values() for axis in variable.dims}
    observed = observed.drop_vars({"object", "feature"} - used)
    coordinates = {axis: x for axis, x in observed.coords.items() if axis in likelihood.dims}
    return observed, likelihood.assign_coords(coordinates)


def without_ties(scores: np.ndarray) -> np.ndarray:
    """ArviZ's Pareto fit fails on draws that score exactly alike."""
    return scores + np.random.default_rng(0).uniform(-_TIES, _TIES, scores.shape)


def for_saving(fit: "TableFit") -> xr.DataTree:
    tree = for_arviz(fit.table, fit.run.draws, fit.sites)
    tree["best"] = _solutions(fit.best_draw, ())
    counts = {"proposed": fit.run.proposed, "accepted": fit.run.accepted}
    if fit.exact is None:
        tree["moves"] = xr.Dataset({name: (("chain", "move"), x) for name, x in counts.items()})
    else:
        known = {name: x for name, x in vars(fit.exact).items() if x is not None}
        tree["exact"] = xr.Dataset({name: (_EXACT[name], x) for name, x in known.items()})
    if fit.libraries:
        arrays = zip(*((*pool, *sets) for pool, sets in fit.libraries), strict=True)
        stacked = zip(_LIBRARY.items(), map(np.stack, arrays), strict=True)
        tree["library"] = xr.Dataset({name: (("chain", *dims), x) for (name, dims), x in stacked})
    if fit.tuning is not None:
        tuning = fit.tuning._asdict().items()
        tree["tuning"] = xr.Dataset({name: (("value",) * np.ndim(x), x) for name, x in tuning})
    variables = {
        site: name for site, (name, _) in _site_variables(fit.run.draws, fit.sites).items()
    }
    record = {
        "sites": {site: variables[site] for site in fit.run.draws.values},
        "axes": fit.sites.axes,
        "observed": {site: (variables[site], *x[1:]) for site, x in fit.sites.observed.items()},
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
        arrays: dict[str, Any] = {name: x.values for name, x in tree["exact"].data_vars.items()}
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
        "sites": _sites(tree, sites),
        "libraries": _libraries(tree["library"]) if "library" in tree else (),
    }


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
