"""The systems and categories that a state of a general program amounts to.

Those given to `observe` are taken as they are. Where other labels give each object a category,
features share a system if they read the same labels.
Otherwise objects share a feature's category if its cells have the same distribution for them, and
features share a system if they have the same categories.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float, Int

from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.reading.probes import filled
from ppl_crosscat.general.sampling.assignments import assigning
from ppl_crosscat.general.sampling.options import tabulate_terms
from ppl_crosscat.general.target import GeneralTarget
from ppl_crosscat.general.tracing import Trace, Values
from ppl_crosscat.language.own_sites import RULED_OUT

_DIGITS = 10


def labels_read(model: GeneralModel, values: Values, site: str) -> Int[Array, "2 cells"]:
    """The label of that site which each cell reads, counted from 1, and its row there; or 0s."""
    about, blocks = model.sites[site], model.discrete_blocks[site]
    names, places = [x for x in model.cells if x in blocks.owners], blocks.places[0]
    choosing, target = (
        assigning(values, site, places, about.lowest),
        GeneralTarget(model, filled(model)),
    )
    owners = tabulate_terms(target, blocks, names, choosing, about.n_options)[1]
    labels = values[site].ravel()[places.ravel()] - about.lowest
    read = jnp.pad(
        1 + jnp.stack([labels, jnp.arange(places.size) // places.shape[1]]), ((0, 0), (0, 1))
    )
    return _by_cell(model, {name: read[:, owner] for name, owner in owners.items()})


def _by_cell(model: GeneralModel, of_points: dict[str, Array]) -> Array:
    found = jnp.zeros((2, model.table.values.size))
    for name, own in of_points.items():
        found = found.at[:, model.cells[name].reshape(own.shape[-1], -1)].set(own[..., None])
    return found


def cell_keys(
    model: GeneralModel, values: Values, read: dict[str, Array], run: Trace
) -> Float[Array, "2 objects features"]:
    """For each cell, numbers that stand for its category and for the labels that it `read`."""
    if model.stated:
        first = run.observations[0]
        systems, sorts = (jnp.asarray(x.assignments) for x in (first.systems, first.categories))
        return jnp.stack(jnp.broadcast_arrays(sorts[systems].T, systems)).astype(float)
    keys = jnp.zeros((2, model.table.values.size))
    for site, labels in read.items():
        size = model.discrete_blocks[site].places.size + model.sites[site].n_options
        keys = np.pi * size * keys + labels
    bearing = (set(x.owners) & set(model.cells) for x in model.discrete_blocks.values())
    if not read and any(bearing):
        data, tags = filled(model), jax.lax.optimization_barrier(model.conjugates.tagged())
        # Two distributions may cross at one value.
        for end, weight in ((0, 1), (-1, np.pi)):
            usual = {name: _everywhere(model, name, end) for name in model.cells}
            sites = model.script.at(values, data | usual, fixed=tags).sites
            terms = {name: jnp.clip(sites[name].log_density.ravel(), RULED_OUT) for name in usual}
            keys += weight * _by_cell(model, {x: jnp.stack([y, 0 * y]) for x, y in terms.items()})
        keys = keys.round(_DIGITS)
    return keys.reshape(2, *model.table.shape)


def _everywhere(model: GeneralModel, name: str, end: int) -> np.ndarray:
    """A site's lowest or highest point, in the place of each."""
    data = model.data[name]
    points = data.reshape(-1, *data.shape[len(model.sites[name].points) :])
    known = points[~np.isnan(points.reshape(len(points), -1)).any(1)]
    return np.broadcast_to(np.unique(known, axis=0)[end], data.shape) if len(known) else data


def solution(
    model: GeneralModel, keys: np.ndarray
) -> tuple[Int[np.ndarray, " features"], Int[np.ndarray, "systems objects"]]:
    """From the `cell_keys` of one state, with groups numbered in order of first appearance."""
    categories, labels = keys.transpose(0, 2, 1)
    if not (model.sorting or model.stated):
        labels = categories = np.array([pd.factorize(column)[0] for column in categories])
    homes: dict[bytes, int] = {}
    systems = np.array([homes.setdefault(column.tobytes(), len(homes)) for column in labels])
    firsts = np.unique(systems, return_index=True)[1]
    return systems, np.array([pd.factorize(categories[feature])[0] for feature in firsts])
