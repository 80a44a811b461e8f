"""A chain's position: two levels of labels, kept in a fixed number of slots."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.arrays import group_sizes, look_up, matches
from ppl_crosscat.devices import computing
from ppl_crosscat.language.known import Known
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.posterior.draws import Draws

# Systems and categories that successive chains start with: lumped and split, in each pairing.
STARTS = np.array([(1, 1), (6, 8), (1, 8), (6, 2)], dtype=np.int32)
_SEATED = 2000  # more items add few groups, and slots grow if they must
MAX_OVERLAPPING = 32  # systems; a feature's are stored as the bits of one word


class Slots(NamedTuple):
    """The most systems, and categories in a system, that a state has room for."""

    systems: int
    categories: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """Labels mean nothing beyond who shares one. A slot that no feature uses holds zeros."""

    systems: Array  # (features,) int32
    categories: Array  # (system slots, objects) int32
    category_slots: int = field(metadata={"static": True})

    @property
    def slots(self) -> Slots:
        return Slots(self.categories.shape[-2], self.category_slots)

    def system_sizes(self) -> Array:
        return group_sizes(self.systems, self.slots.systems)

    def replace(self, **changes: Array) -> "State":
        return replace(self, **changes)  # type: ignore[arg-type]

    def canonical(self) -> "State":
        """Number the groups in order of first appearance, so that equal partitions look equal."""
        rank = _ranks(self.systems, self.slots.systems)
        rows = jnp.where(matches(rank, self.slots.systems), jnp.arange(len(rank))[:, None], 0)
        sorts = in_order_of_appearance(self.categories, self.category_slots)
        categories = jnp.where((self.system_sizes() > 0)[:, None], sorts, 0)
        return self.replace(systems=look_up(rank, self.systems), categories=categories[rows.sum(0)])


def in_order_of_appearance(sorts: Array, n_slots: int) -> Array:
    return jax.vmap(lambda labels: look_up(_ranks(labels, n_slots), labels))(sorts)


def _ranks(labels: Array, n_slots: int) -> Array:
    """Each slot's place in order of first appearance; the empty ones come last."""
    n_items = len(labels)
    unused = n_items + jnp.arange(n_slots)
    first = jnp.where(matches(labels, n_slots), jnp.arange(n_items)[:, None], unused).min(0)
    return (first < first[:, None]).sum(-1, dtype=jnp.int32)


def in_slots(systems: np.ndarray, categories: np.ndarray, slots: Slots) -> State:
    """States from stored labels, with any leading axes. -1 marks the row of an absent system."""
    rows = np.zeros((*systems.shape[:-1], slots.systems, categories.shape[-1]), np.int32)
    n_rows = min(slots.systems, categories.shape[-2])
    rows[..., :n_rows, :] = np.maximum(categories[..., :n_rows, :], 0)
    with computing():
        return jax.device_put(State(systems.astype(np.int32), rows, slots.categories))  # type: ignore[arg-type]


def slots_for(draws: Draws, model: Model) -> Slots:
    """Slots that hold every one of these solutions."""
    used = Slots(int(draws.n_systems.max()), int(draws.n_categories.max()))
    return at_least(used, model)


def most_slots(model: Model) -> Slots:
    """Slots that cannot run out."""
    (n_objects, n_features), (systems, categories, _) = model.table.shape, model.parts
    most = MAX_OVERLAPPING if model.overlaps else min(n_features, systems.max_groups or n_features)
    return Slots(most, min(n_objects, categories.max_groups or n_objects))


def likely_slots(model: Model) -> Slots:
    """Slots that the prior seldom fills. Sorts are drawn from it often, so they get more room."""
    (n_objects, n_features), (systems, categories, _) = model.table.shape, model.parts
    n_systems = 8 if model.overlaps else _groups_needed(systems, n_features, 0.1, 16)
    # With a floor, the usual range of concentrations shares its compiled code.
    return at_least(
        Slots(n_systems, max(16, _groups_needed(categories, n_objects, 1e-5, 64))), model
    )


def _groups_needed(prior: PartitionPrior, n_items: int, tolerance: float, most: int) -> int:
    labelled = len(prior.sizes) if isinstance(prior, Known) else 0
    base = prior.prior if isinstance(prior, Known) else prior
    free = sum(code < 0 for code in prior.codes) if isinstance(prior, Known) else n_items
    wanted = _seldom_exceeded(base, n_items, tolerance, most)
    # A feature named in Known leaves the other systems' sorts free.
    return labelled + (wanted if getattr(prior, "anchor", None) is not None else min(wanted, free))


def _seldom_exceeded(prior: PartitionPrior, n_items: int, tolerance: float, most: int) -> int:
    """A number of groups, from their distribution as the items are seated one by one."""
    counts = np.arange(1.0, min(most, prior.max_groups or most) + 1)
    opening, chance = np.maximum(prior.open(counts), 0) + 0 * counts, (counts == 1) + 0.0
    for seated in np.arange(1.0, min(n_items, _SEATED)):
        moving = chance * opening / (prior.join(seated) + opening[0])
        chance += np.append(0, moving[:-1]) - moving
    return min(1 + int((1 - chance.cumsum() > tolerance).sum()), len(counts))


def at_least(slots: Slots, model: Model) -> Slots:
    """Round up to a multiple of 8, so that few shapes are ever compiled."""
    most = most_slots(model)
    return Slots(*(min(-(-n // 8) * 8, limit) for n, limit in zip(slots, most, strict=True)))


def initial_state(key: Array, start: Array, shape: tuple[int, int], slots: Slots) -> State:
    """Scatter the features and objects at random over the numbers of groups in `start`."""
    n_objects, n_features = shape
    uniform = jax.random.uniform(key, (n_features + slots.systems * n_objects,))
    systems = uniform[:n_features] * jnp.minimum(start[0], slots.systems)
    categories = uniform[n_features:] * jnp.minimum(start[1], slots.categories)
    labels = systems.astype(jnp.int32), categories.astype(jnp.int32).reshape(-1, n_objects)
    return State(*labels, slots.categories).canonical()
