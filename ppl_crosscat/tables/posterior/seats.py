"""Objects seated in the categories of every system, with their totals: the heart of each kernel.

A Gibbs scan, the allocations of the split-merge moves and the particles of the evidence all visit
one object at a time. They differ only in how they decide where it goes.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, Self, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from ppl_crosscat.arrays import group_sizes, matches
from ppl_crosscat.loops import add, fused, get, put, repeat
from ppl_crosscat.tables.posterior.cells.group import Fits, Members
from ppl_crosscat.tables.posterior.cells.layout import Layout

Notes = TypeVar("Notes")

UNSEATED = -1


class Seats(NamedTuple):
    labels: Int[Array, "system_slots objects"]
    sizes: Int[Array, "system_slots category_slots"]
    totals: tuple[Any, ...]  # of each group of cells
    top: Array  # no category from this one up has had an object


class Visit(NamedTuple):
    """One object in one system, as it is about to be placed."""

    item: Array
    system: Array
    old: Array
    sizes: Int[Array, " category_slots"]  # without the object
    fits: Fits  # right for categories in use and the first empty one


class Usher(NamedTuple):
    """Seats objects while the features stay where they are."""

    layout: Layout
    members: tuple[Members, ...]
    has_features: Array

    @classmethod
    def of(cls, layout: Layout, systems: Array, n_systems: int) -> Self:
        """Features whose system is -1 are left out."""
        members = tuple(Members.of(x.features, systems, n_systems) for x in layout.groups)
        return cls(layout, members, jnp.stack([x.counts for x in members]).any(0))

    @property
    def end(self) -> Array:
        """No system from this one up has a feature."""
        places = jnp.arange(len(self.has_features), dtype=jnp.int32)
        return jnp.where(self.has_features, places + 1, 0).max()

    def empty(self, room: int, n_slots: int) -> Seats:
        labels = jnp.full((len(self.has_features), room), UNSEATED, jnp.int32)
        totals = tuple(group.empty(n_slots) for group in self.layout.groups)
        return Seats(labels, jnp.zeros((len(labels), n_slots), jnp.int32), totals, jnp.int32(0))

    @fused
    def seated(self, labels: Array, n_slots: int) -> Seats:
        totals = tuple(
            group.counted(members, labels, self.layout.n_objects, n_slots)
            for group, members in self._groups()
        )
        sizes = category_sizes(labels, self.end, n_slots)
        top = jnp.where(sizes > 0, jnp.arange(n_slots, dtype=jnp.int32) + 1, 0).max()
        return Seats(labels, sizes, totals, top)

    def visit(
        self,
        item: Array,
        decide: Callable[[Visit, Notes], tuple[Array, Notes]],
        carry: tuple[Seats, Notes],
        due: Bool[Array, " system_slots"] | bool = True,
        mirror: int | None = None,
    ) -> tuple[Seats, Notes]:
        """Place an object in each system where it is `due`, by `decide(visit, notes)`.

        Systems are independent given the features. With `mirror`, that category also takes
        every object that is seated, and so scores them as one.
        """
        (seats, notes), wanted = carry, self.has_features & due
        n_slots, old = seats.sizes.shape[1], column(seats.labels, item)
        top = jnp.minimum(seats.top + 1, n_slots) if mirror is None else jnp.int32(mirror + 1)
        seats = seats._replace(totals=self._visiting(seats.totals, item, old, top))

        def in_system(system: Array, carry: tuple[Array, Notes]) -> tuple[Array, Notes]:
            def place(zero: Array, carry: tuple[Array, Notes]) -> tuple[Array, Notes]:
                here = system + zero
                own = matches(get(old, here), n_slots)
                fits = self._fits(seats.totals, item, here, own)
                visit = Visit(item, here, get(old, here), get(seats.sizes, here) - own, fits)
                label, notes = decide(visit, carry[1])
                return put(carry[0], label, here), notes

            return repeat(get(wanted, system), place, carry)

        new, notes = repeat(self.end, in_system, (old, notes))
        return self._moved(seats, item, old, new, mirror), notes

    def _groups(self) -> zip:
        return zip(self.layout.groups, self.members, strict=True)

    @fused
    def _visiting(self, totals: tuple, item: Array, own: Array, top: Array) -> tuple:
        each = zip(self._groups(), totals, strict=True)
        return tuple(group.visiting(x, members, item, own, top) for (group, members), x in each)

    @fused
    def _fits(self, totals: tuple, item: Array, system: Array, own: Array) -> Fits:
        each, power = zip(self._groups(), totals, strict=True), self.layout.power
        fits = reduce(
            Fits.times, (g.fits(x, members, item, system, own) for (g, members), x in each)
        )
        return (
            fits if power is None else Fits(jnp.ones(len(own)), power * fits.log(), jnp.array(True))
        )

    @fused
    def _moved(
        self, seats: Seats, item: Array, old: Array, new: Array, mirror: int | None
    ) -> Seats:
        n_slots = seats.sizes.shape[1]

        def in_system(system: Array, seats: Seats) -> Seats:
            def move(zero: Array, seats: Seats) -> Seats:
                here, label = system + zero, get(new, system + zero)
                change = matches(label, n_slots).astype(jnp.int32) - matches(
                    get(old, here), n_slots
                )
                if mirror is not None:
                    change += matches(jnp.int32(mirror), n_slots)
                each = zip(self._groups(), seats.totals, strict=True)
                return Seats(
                    put(seats.labels, label, here, item),
                    add(seats.sizes, change, here),
                    tuple(g.shifted(x, members, item, here, change) for (g, members), x in each),
                    jnp.maximum(seats.top, label + 1),
                )

            return repeat(get(new, system) != get(old, system), move, seats)

        return repeat(self.end, in_system, seats)


def column(labels: Array, item: Array) -> Array:
    """One object's label in each system."""
    return lax.dynamic_index_in_dim(labels, item, 1, keepdims=False, allow_negative_indices=False)


def category_sizes(sorts: Array, count: Array, n_slots: int) -> Array:
    """`group_sizes` of the first `count` sorts, and zeros for the rest."""

    def fill(row: Array, sizes: Array) -> Array:
        return put(sizes, group_sizes(get(sorts, row), n_slots), row)

    return repeat(count, fill, jnp.zeros((len(sorts), n_slots), jnp.int32))
