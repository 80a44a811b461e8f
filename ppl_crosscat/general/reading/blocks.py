"""Which assignments can be tabulated together, and which terms belong to each.

All of this is found by trial, so moves use it only to make proposals.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ppl_crosscat.general.model import Blocks, GeneralModel, Owners, along
from ppl_crosscat.general.reading.probes import Probes

_STATES = 24
_NONE = -1


def with_blocks(model: GeneralModel, probes: Probes) -> GeneralModel:
    """The whole of a site is one block if it can be; else a slice of it, or each assignment."""
    found, items, partial = {}, {}, False
    for name in model.discrete:
        for places in _layouts(model, name):
            if (codes := _owner_codes(model, probes, name, places)) is not None:
                break
        assert codes is not None
        found[name] = Blocks(places, {site: _owners(x) for site, x in codes.items()})
        if len(places) == 1 and places.size > 1:
            if kind := _kind_of_item(model, codes):
                items[name] = kind
                partial |= kind == "object" and not _reaches_every_object(model, codes)
            if places.shape[1] == 1 and model.sites[name].listed:
                found[name] = _with_private(model, probes, name, found[name])
    bearing = [name for name in found if set(found[name].owners) & set(model.cells)]
    plain = not partial and all(name in items or model.sites[name].shape == () for name in bearing)
    sorting = tuple(name for name in bearing if plain and items.get(name) == "object")
    return replace(model, discrete_blocks=found, sorting=sorting, items=items)


def _reaches_every_object(model: GeneralModel, codes: dict[str, np.ndarray]) -> bool:
    """If not, some have known labels or those of another site."""
    reached = np.zeros(model.table.values.size, bool)
    for name in set(codes) & set(model.cells):
        owned = (codes[name] != _NONE).any(0)
        reached[model.cells[name].reshape(len(owned), -1)[owned]] = True
    return bool(reached.reshape(model.table.shape).any(1).all())


def _layouts(model: GeneralModel, name: str) -> Iterator[np.ndarray]:
    """Items lie along the last axis that no label looks up."""
    shape = model.sites[name].shape or (1,)
    taken = {axis for x in model.symmetries for site, axis in x.axes if site == name}
    last = max(range(len(shape)), key=lambda axis: (shape[axis] > 1, axis not in taken, axis))
    places = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), last, -1)
    yield places.reshape(1, -1, places.shape[-1])
    for axis in np.argsort(places.shape, kind="stable"):
        if 1 < places.shape[axis] < places.size:
            slices = np.moveaxis(places, axis, 0)
            yield slices.reshape(len(slices), -1, slices.shape[-1])
    yield places.reshape(-1, 1, 1)


def _owner_codes(
    model: GeneralModel,
    probes: Probes,
    name: str,
    places: np.ndarray,
    private: Mapping[str, int] | None = None,
) -> dict[str, np.ndarray] | None:
    """For each site, (states, points): the code of each term's owner. None if one has several.

    Each bit of the code is found by changing just the assignments whose own codes have that bit,
    together with their slices of the `private` sites.
    """
    about, codes, private = model.sites[name], Blocks(places, {}).codes, private or {}
    names, rng = [name, *model.readers(name), *private], probes.rng
    found: dict[str, list] = {site: [] for site in names}
    for _ in range(_STATES if codes.size > 1 else 1):
        state, block = probes.state(), places[rng.integers(len(places))]
        old = state[name].ravel()[block]
        new = old + 1
        if about.listed:
            steps = rng.integers(1, max(about.n_options, 2), old.shape)
            new = about.lowest + (old - about.lowest + steps) % about.n_options
        outcomes, other = [], probes.state() if private else {}
        for changes in (0, 1, *(codes >> bit & 1 for bit in range(int(codes.max()).bit_length()))):
            flat = state[name].ravel().copy()
            flat[block] = np.where(changes, new, old)
            changed = {**state, name: flat.reshape(about.shape)}
            for site, axis in private.items():
                slices = along(np.broadcast_to(changes, codes.shape), axis, state[site])
                changed[site] = np.where(slices, other[site], state[site])
            outcomes.append(probes(changed))
        before, after, *parts = outcomes
        code = {
            x: np.where(own, 0, _NONE) for x, own in probes.changed(before, after, names).items()
        }
        for bit, part in enumerate(parts):
            left, short = probes.changed(part, before, names), probes.changed(part, after, names)
            if any((left[site] & short[site]).any() for site in names):
                return None
            code = {site: code[site] | left[site].astype(int) << bit for site in names}
        for site in names:
            found[site].append(code[site].ravel())
    return {site: np.stack(own) for site, own in found.items()}


def _owners(codes: np.ndarray) -> Owners:
    ever = np.bitwise_or.reduce(np.maximum(codes, 0))
    always = np.bitwise_and.reduce(codes) & ever
    moving = int(np.bitwise_or.reduce(ever ^ always))
    bits = tuple(bit for bit in range(moving.bit_length()) if moving >> bit & 1)
    return Owners(always & ~moving, bits)


def _kind_of_item(model: GeneralModel, codes: dict[str, np.ndarray]) -> str:
    """Whether each assignment bears on the cells of one object, or of one feature."""
    pairs = [np.zeros((2, 0), int)]
    for name in set(codes) & set(model.cells):
        cells = model.cells[name].reshape(codes[name].shape[1], -1)
        both = np.stack(np.broadcast_arrays(codes[name][..., None], cells))
        pairs.append(both[:, both[0] != _NONE])
    (code, cell), n_features = np.hstack(pairs), len(model.table.features)
    n_owners = len(np.unique(code))
    within = {
        kind: len(np.unique(code * model.table.values.size + line)) == n_owners
        for kind, line in (("object", cell // n_features), ("feature", cell % n_features))
    }
    if not n_owners or not any(within.values()):
        return ""
    if all(within.values()):
        return "object" if n_features == 1 else "cell"
    return "object" if within["object"] else "feature"


def _with_private(model: GeneralModel, probes: Probes, name: str, blocks: Blocks) -> Blocks:
    """With the continuous sites that have a slice for each item, which no other item reads."""
    for site in model.continuous:
        about, readers = model.sites[site], set(model.readers(site))
        if about.shape != about.points or not readers or not readers <= set(model.readers(name)):
            continue
        for axis in np.flatnonzero(np.equal(about.shape, blocks.places.size)).tolist():
            private = {**blocks.private, site: axis}
            if (codes := _owner_codes(model, probes, name, blocks.places, private)) is not None:
                blocks = Blocks(blocks.places, {x: _owners(codes[x]) for x in codes}, private)
    return blocks
