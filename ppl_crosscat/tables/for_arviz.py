"""A fit as a tree of labelled arrays, for ArviZ."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from ppl_crosscat.data.table import Table, position
from ppl_crosscat.errors import InputError
from ppl_crosscat.runner.traces import DRAW_AXES, variable_names, without_ties
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.sites import Sites
from ppl_crosscat.tables.summaries import same_category_traces, same_system_traces, scalar_traces

_TAKEN = (
    *DRAW_AXES,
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
    steps = dict(zip(DRAW_AXES, map(np.arange, draws.log_joint.shape), strict=True))
    names = {"object": _text(table.objects), "feature": _text(table.features)}
    posterior = xr.Dataset(
        {name: (DRAW_AXES, x) for name, x in scalar_traces(draws).items()}, steps
    )
    observed = xr.Dataset({"cells": (("object", "feature"), table.values)}, names)
    variables = site_variables(draws, sites)
    for site, values in draws.values.items():
        variable, axes = variables[site]
        posterior[variable] = (*DRAW_AXES, *axes), values + 0  # netCDF has no booleans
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
            posterior[variable] = (*DRAW_AXES, f"{kind}_pair"), traces(draws, index)
            posterior.coords[f"{kind}_pair"] = [f"{a}, {b}" for a, b in pairs]
    groups = {
        "posterior": posterior,
        "observed_data": observed,
        "assignments": as_dataset(draws, DRAW_AXES).assign_coords({**steps, **names}),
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
    variables = site_variables(draws, sites)
    return {**{site: variables[site][0] for site in sites.observed}, "cells": "cells"}


def site_variables(draws: Draws, sites: Sites) -> dict[str, tuple[str, tuple[str, ...]]]:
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
    likelihood = xr.Dataset({"cells": ((*DRAW_AXES, "cell"), without_ties(cells))})
    for name, (scores, points) in sites.items():
        axes = observed[name].dims
        if not points.all():
            axes = (f"{name}_point", *axes[points.ndim :])
            observed[name], scores = (axes, observed[name].values[points]), scores[:, :, points]
        likelihood[name] = (*DRAW_AXES, *axes[: scores.ndim - 2]), without_ties(scores)
    used = {axis for variable in observed.values() for axis in variable.dims}
    observed = observed.drop_vars({"object", "feature"} - used)
    coordinates = {axis: x for axis, x in observed.coords.items() if axis in likelihood.dims}
    return observed, likelihood.assign_coords(coordinates)


def as_dataset(draws: Draws, leading: tuple[str, ...]) -> xr.Dataset:
    arrays = ((name, getattr(draws, own), dims) for own, name, dims in _stored(type(draws)))
    return xr.Dataset({name: ((*leading, *dims), x) for name, x, dims in arrays if x is not None})


def from_dataset(group: Any, kind: type[Draws]) -> Draws:
    return kind(**{own: group[name].values for own, name, _ in _stored(kind) if name in group})


def _stored(kind: type[Draws]) -> list[tuple[str, str, tuple[str, ...]]]:
    """Each saved field's name, its variable and its dimensions."""
    saved = (each for each in fields(kind) if each.metadata)
    return [(x.name, x.metadata["name"] or x.name, x.metadata["dims"]) for x in saved]


def _text(names: tuple[str, ...]) -> np.ndarray:
    return np.array(names, dtype=object)
