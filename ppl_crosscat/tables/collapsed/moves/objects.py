"""Collapsed Gibbs sampling of the objects' categories."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ppl_crosscat.arrays import first_empty, pick_weighted, select
from ppl_crosscat.loops import Stream, fused, get, put, repeat
from ppl_crosscat.tables.posterior.moves import MoveInfo, screened
from ppl_crosscat.tables.posterior.seats import Usher, Visit, column
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target


def gibbs_objects(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
    """Redraw each object's category, in every system (the paper's Equation 7).

    Leaves p(categories | systems, table) invariant. Each draw is from the full conditional,
    so the acceptance ratio is 1; under a factor t, it is a proposal with the ratio t(new) / t(old).
    """
    return scan_objects(pick_weighted, key, target, state)


class _Notes(NamedTuple):
    changed: Array
    short: Array
    weighed: tuple[State, Array] | None  # under a factor: the state so far, and its log


@fused
def scan_objects(
    choose: Callable[[Array, Array], Array],
    key: Array,
    target: Target,
    state: State,
    frozen: Array | None = None,
) -> tuple[State, MoveInfo]:
    """Reseat the objects in turn by `choose(weights, uniform)`, except where `frozen`."""
    if state.slots.categories == 1:
        return state, MoveInfo()
    if target.known_objects is not None:
        known = target.bound(state)[:, None] & target.known_objects.mask
        frozen = known if frozen is None else frozen | known
    scan = partial(_scan, choose, Stream.of(key), frozen)
    return target.each_system(state, scan, (state, MoveInfo.none()))


def _scan(
    choose: Callable[[Array, Array], Array],
    stream: Stream,
    frozen: Array | None,
    target: Target,
    systems: Array,
    carry: tuple[State, MoveInfo],
) -> tuple[State, MoveInfo]:
    (state, info), layout, factor = carry, target.layout, target.log_factor
    (n_systems, n_slots), prior = state.slots, target.categories.weights()
    usher = Usher.of(layout, systems, n_systems)

    def decide(visit: Visit, notes: _Notes) -> tuple[Array, _Notes]:
        item, system, old, sizes, fits = visit
        # An object that is alone already has a new category.
        fresh = jnp.where(get(sizes, old) == 0, old, first_empty(sizes))
        weights, short = prior.options(sizes, fresh)
        number, weighed = system * layout.n_objects + item, notes.weighed
        new = choose(fits.weighted(weights)[0], stream.uniform(2 * number))
        if factor is not None and weighed is not None:
            moved = state.replace(categories=put(weighed[0].categories, new, system, item))
            uniform = stream.uniform(2 * number + 1)
            accept, after = screened(factor, uniform, moved, weighed[1], new != old)
            new, weighed = select(accept, (new, (moved, after)), (old, weighed))
        return new, _Notes(notes.changed + (new != old), notes.short | short, weighed)

    def reseat(item: Array, carry: tuple) -> tuple:
        return usher.visit(item, decide, carry, frozen is None or ~column(frozen, item))

    notes = _Notes(jnp.int32(0), jnp.zeros((), bool), factor and (state, factor(state)))
    seats, notes = repeat(
        layout.n_objects, reseat, (usher.seated(state.categories, n_slots), notes)
    )
    visits = usher.has_features.sum() * layout.n_objects
    info = info.plus(MoveInfo(visits, notes.changed, False, notes.short))
    return state.replace(categories=seats.labels), info
