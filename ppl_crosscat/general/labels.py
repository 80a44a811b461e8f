"""Seeing a state's values free of how its groups happen to be numbered."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from ppl_crosscat.general.model import GeneralModel, Symmetry
from ppl_crosscat.general.tracing import Values

_MOST_SHOWN = 2500  # numbers of one site, in a draw

Axis = tuple[str, int]  # a site, and one of its axes


def renumbered(model: GeneralModel, symmetry: Symmetry, values: Values, order: Any) -> Values:
    """With what label `order[k]` had now under k. It works on NumPy and JAX arrays alike."""
    new, lowest = dict(values), model.sites[symmetry.sites[0]].lowest
    for name in symmetry.sites:
        new[name] = lowest + order.argsort()[values[name] - lowest]
    for name, axis in symmetry.axes:
        if name in new:
            new[name] = new[name].take(order, axis)
    return new


def label_sites(model: GeneralModel) -> list[str]:
    return [name for x in model.symmetries if x.complete for name in x.sites]


def looked_up(model: GeneralModel, name: str) -> dict[int, str]:
    """The labels that look up each of a site's axes."""
    complete = (x for x in model.symmetries if x.complete)
    return {axis: x.sites[0] for x in complete for site, axis in x.axes if site == name}


def view_axes(model: GeneralModel, name: str) -> tuple[Axis, ...]:
    by, shape = looked_up(model, name), model.sites[name].shape
    found = [axis for labels in by.values() for axis in view_axes(model, labels)]
    own = [(name, axis) for axis in range(len(shape)) if axis not in by]
    keeps = name not in label_sites(model)
    return tuple(dict.fromkeys([*found, *(x for x in own if keeps or shape[x[1]] > 1)]))


def view(model: GeneralModel, values: Values, name: str) -> Array:
    """`mean[label]` for each item, in place of `mean` for each label. It has the `view_axes`."""
    by, axes, index = looked_up(model, name), view_axes(model, name), []
    for axis, length in enumerate(model.sites[name].shape):
        if axis in by:
            own = view(model, values, by[axis]) - model.sites[by[axis]].lowest
            index.append(_aligned(own, view_axes(model, by[axis]), axes))
        elif (name, axis) in axes:
            index.append(_aligned(jnp.arange(length), ((name, axis),), axes))
        else:
            index.append(jnp.zeros((), int))
    return jnp.asarray(values[name])[tuple(index)]


def _aligned(array: Array, own: tuple[Axis, ...], axes: tuple[Axis, ...]) -> Array:
    array = array.transpose([own.index(axis) for axis in axes if axis in own])
    return jnp.expand_dims(array, [i for i, axis in enumerate(axes) if axis not in own])


def shown_sites(model: GeneralModel) -> list[str]:
    """Those that a fit reports and judges, by their views."""

    def is_shown(name: str) -> bool:
        about, by, axes = model.sites[name], looked_up(model, name), view_axes(model, name)
        if about.role not in ("latent", None) or about.owned:
            return False
        if name in model.numbered or name in label_sites(model):
            return False
        # A view through one of several sets of labels would show only some of its values.
        several = {x.sites[0] for x in model.symmetries if len(x.sites) > 1}
        if several & set(by.values()) or len(set(by.values())) < len(by):
            return False
        # Most entries would be for an item and a feature that never meet.
        if any(looked_up(model, x) for x in by.values()) and len(by) < len(about.shape):
            return False
        return math.prod(model.sites[site].shape[axis] for site, axis in axes) <= _MOST_SHOWN

    return list(filter(is_shown, model.sites))


def other_groupings(model: GeneralModel) -> list[str]:
    """The label sites with one label for each item."""
    return [
        x for x in label_sites(model) if not looked_up(model, x) and len(view_axes(model, x)) == 1
    ]
