"""A chain's position: two levels of labels, kept in a fixed number of slots."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from ppl_crosscat.arrays import group_sizes, look_up, matches
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import InputError
from ppl_crosscat.loops import fused, get, put, repeat
from ppl_crosscat.tables.posterior.cells.group import Room, filled, power_of_two

Result = TypeVar("Result")


class Slots(NamedTuple):
    """The most systems, and categories in a system, that a state has room for."""

    systems: int
    categories: int

    def holding(self, needed: "Slots", most: "Slots") -> "Slots":
        """These or, where too few, the next power of 2, so that few shapes are ever compiled."""
        each = zip(self, needed, most, strict=True)
        return Slots(
            *(now if n <= now else min(max(power_of_two(n), 8), limit) for now, n, limit in each)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """Labels mean nothing beyond who shares one. A slot that no feature uses holds zeros.

    Where only built-in moves will see it, the features and objects are padded with -1.
    """

    systems: Int[Array, " features"]
    categories: Int[Array, "system_slots objects"]
    category_slots: int = field(metadata={"static": True})
    # Of any sites that travel with a system, on their unconstrained scale.
    system_values: Float[Any, "system_slots values"] = None

    @property
    def slots(self) -> Slots:
        return Slots(self.categories.shape[-2], self.category_slots)

    def system_sizes(self) -> Array:
        return group_sizes(self.systems, self.slots.systems)

    @property
    def members(self) -> Bool[Array, "system_slots features"]:
        return matches(self.systems, self.slots.systems).T

    def replace(self, **changes: Array) -> "State":
        return replace(self, **changes)  # type: ignore[arg-type]

    def map_systems(self, change: Callable[..., Array], *others: Any) -> "State":
        """Apply `change` to the arrays with a row for each system, and to those of `others`."""
        own, *rest = ((x.categories, x.system_values) for x in (self, *others))
        sorts, values = jax.tree.map(change, own, *rest)
        return self.replace(categories=sorts, system_values=values)

    @fused
    def canonical(self) -> "State":
        """Number the groups in order of first appearance, so that equal partitions look equal."""
        rank, used = _ranks(self.systems, self.slots.systems), self.system_sizes() > 0

        def place(system: Array, sorts: Array) -> Array:
            sort = _renumbered(get(self.categories, system), self.category_slots)
            return put(sorts, jnp.where(get(used, system), sort, 0), get(rank, system))

        sorts = repeat(self.systems.max() + 1, place, jnp.zeros(self.categories.shape, jnp.int32))
        state = self.replace(
            systems=_renumbered(self.systems, self.slots.systems), categories=sorts
        )
        if self.system_values is None:
            return state
        source = matches(rank, len(rank)).argmax(0)
        return state.replace(system_values=look_up(self.system_values, source))


class StateLike(Protocol):
    """A `State`, or that of a posterior whose solutions have more to them."""

    @property
    def categories(self) -> Int[Array, "system_slots objects"]: ...

    @property
    def members(self) -> Bool[Array, "system_slots features"]: ...

    @property
    def slots(self) -> Slots: ...

    def canonical(self) -> Self: ...


def in_order_of_appearance(sorts: Array, n_slots: int) -> Array:
    return jax.vmap(partial(_renumbered, n_slots=n_slots))(sorts)


def _renumbered(labels: Array, n_slots: int) -> Array:
    return jnp.where(labels < 0, -1, look_up(_ranks(labels, n_slots), labels))


def _ranks(labels: Array, n_slots: int) -> Array:
    """Each slot's place in order of first appearance; the empty ones come last."""
    n_items = len(labels)
    unused, items = (
        n_items + jnp.arange(n_slots, dtype=jnp.int32),
        jnp.arange(n_items, dtype=jnp.int32),
    )
    first = jnp.where(matches(labels, n_slots), items[:, None], unused).min(0)
    return (first < first[:, None]).sum(-1, dtype=jnp.int32)


def in_slots(
    systems: np.ndarray,
    categories: np.ndarray,
    slots: Slots,
    room: Room | None = None,
    values: Float[Any, "*states features values"] = None,
) -> State:
    """States from stored labels, with any leading axes. -1 marks the row of an absent system.

    `values` are those of each feature's system.
    """
    rows = np.zeros((*systems.shape[:-1], slots.systems, categories.shape[-1]), np.int32)
    n_rows = min(slots.systems, categories.shape[-2])
    rows[..., :n_rows, :] = np.maximum(categories[..., :n_rows, :], 0)
    systems = systems.astype(np.int32)
    if values is not None:
        member = (systems[..., None, :] == np.arange(slots.systems)[:, None]).argmax(-1)
        values = np.take_along_axis(values, member[..., None], -2)
    if room is not None:
        systems, rows = filled(systems, (room.features,), -1), filled(rows, (room.objects,), -1)
    with computing():
        return jax.device_put(State(systems, rows, slots.categories, values))  # type: ignore[arg-type]


def with_room(
    attempt: Callable[[Slots], tuple[Result, ArrayLike]], slots: Slots, most: Slots
) -> tuple[Result, Slots]:
    """Repeat `attempt` with more slots, until its flags (..., 2) say that neither kind ran out."""
    while True:
        result, flags = attempt(slots)
        if not (short := np.reshape(np.asarray(flags), (-1, 2)).any(0)).any():
            return result, slots
        slots, before = slots.holding(Slots(*map(int, np.add(slots, short))), most), slots
        if slots == before:
            raise InputError(
                f"More than {before.systems} systems or {before.categories} categories are needed, "
                "which is all that this model can have. Lower its concentration."
            )


def dispersed_starts(n_objects: int, n_features: int, slots: Slots) -> np.ndarray:
    """Systems and categories for successive starts: lumped and split, in each pairing.

    Gibbs scans merge groups far more readily than they open them, so a split start has many.
    """
    systems = np.clip(n_features // 6, 2, 6)
    categories = max(8, min(int(1.5 * n_objects**0.5), 3 * slots.categories // 4))
    return np.array([(1, 1), (systems, categories), (1, categories), (systems, 2)], np.int32)


def scattered(uniforms: Any, start: Any, n_features: int, slots: Slots) -> State:
    """Features, and then objects for each slot, spread over the numbers of groups in `start`."""
    systems = uniforms[:n_features] * start[0].clip(max=slots.systems)
    categories = uniforms[n_features:].reshape(slots.systems, -1) * start[1].clip(
        max=slots.categories
    )
    return State(systems.astype(np.int32), categories.astype(np.int32), slots.categories)
