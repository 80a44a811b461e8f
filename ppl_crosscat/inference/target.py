"""The collapsed posterior over partitions, in the form that moves and enumeration use."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_crosscat.arrays import (
    append,
    first_empty,
    group_sizes,
    look_up,
    matches,
    pick,
    sums_before,
)
from ppl_crosscat.inference.library import Library
from ppl_crosscat.inference.state import State
from ppl_crosscat.language.families import CellFamily, Scorer
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.language.reading import Model


class Seating(NamedTuple):
    """An untruncated partition prior as tables of logs, indexed by a count."""

    log_join: Array  # weight of joining a group of this size; -inf for an empty slot
    log_open: Array  # weight of opening a group beside this many
    log_size: Array  # a group of this size's factor in the probability of a partition
    log_groups: Array  # the factor for having this many groups, normaliser included

    def log_prob(self, sizes: Array) -> Array:
        """The probability of the unlabelled partition whose group sizes are on the last axis."""
        n_groups = (sizes > 0).sum(-1)
        return look_up(self.log_size, sizes).sum(-1) + look_up(self.log_groups, n_groups)

    def options(self, sizes: Array) -> Array:
        """One more item's log weights: for each slot and, last, for a new group."""
        n_groups = (sizes > 0).sum(-1, dtype=jnp.int32)
        return append(look_up(self.log_join, sizes), look_up(self.log_open, n_groups))

    def draw(self, uniforms: Array, n_slots: int) -> tuple[Array, Array]:
        """Seat one item per uniform. Returns their labels, and whether the slots ran out."""

        def seat(sizes: Array, uniform: Array) -> tuple[Array, Array]:
            choice = pick(self.options(sizes), uniform)
            label = jnp.where(choice == n_slots, first_empty(sizes), choice)
            return sizes + matches(label, n_slots), label

        _, labels = lax.scan(seat, jnp.zeros(n_slots, jnp.int32), uniforms)
        return labels, (labels == n_slots).any()


class Target(NamedTuple):
    """A model and its table, with sticks and cell parameters integrated out."""

    systems: Seating
    categories: Seating
    cells: Scorer
    statistics: Array  # (objects, statistics, features); zeros for a missing cell
    library: Library | None = None  # what warm-up has collected for `jump_systems`

    def totals_of(self, members: Array) -> Array:
        """Statistics (statistics, groups, features) of groups given as (groups, objects) masks."""
        members = members.astype(self.statistics.dtype)
        return jnp.tensordot(members, self.statistics, 1, precision="highest").swapaxes(0, 1)

    def feature_fit(self, labels: Array, n_slots: int) -> Array:
        """log p(feature | one sort of the objects), for every feature."""
        return self.cells.log_marginal(self.totals_of(matches(labels, n_slots).T)).sum(0)

    def system_fits(self, state: State) -> Array:
        """`feature_fit` for each system's sort, as (system slots, features)."""

        def fill(system: Array, fits: Array) -> Array:
            sort = state.categories[system]
            return fits.at[system].set(self.feature_fit(sort, state.slots.categories))

        empty = jnp.zeros((state.slots.systems, len(state.systems)))
        return lax.fori_loop(0, state.systems.max() + 1, fill, empty)

    def own_totals(self, state: State) -> Array:
        """Statistics (slots, statistics, features), each feature sorted by its own system."""
        own = look_up(state.categories, state.systems).T[:, None, :]
        empty = jnp.zeros(
            (state.slots.categories, *self.statistics.shape[1:]), self.statistics.dtype
        )

        def add(slot: Array, totals: Array) -> Array:
            return totals.at[slot].set(jnp.where(own == slot, self.statistics, 0).sum(0))

        return lax.fori_loop(0, own.max() + 1, add, empty)

    def sort_priors(self, state: State) -> Array:
        return self.categories.log_prob(group_sizes(state.categories, state.slots.categories))

    def log_joint(self, state: State) -> Array:
        """log p(systems, categories, table): the paper's Equation 8."""
        sizes = state.system_sizes()
        sorts = self.sort_priors(state)
        cells = self.cells.log_marginal(self.own_totals(state).swapaxes(0, 1))
        return self.systems.log_prob(sizes) + jnp.where(sizes > 0, sorts, 0).sum() + cells.sum()


def target_arguments(model: Model) -> tuple[PartitionPrior, PartitionPrior, CellFamily, np.ndarray]:
    """The numbers that `build_target` takes. Changing them needs no new compilation."""
    return model.systems.prior, model.categories.prior, model.family, model.table.values


def build_target(
    systems: PartitionPrior, categories: PartitionPrior, family: CellFamily, values: Array
) -> Target:
    n_objects, n_features = values.shape
    statistics = jnp.where(jnp.isnan(values), 0, family.statistics(jnp.nan_to_num(values)))
    return Target(
        _seating(systems, n_features),
        _seating(categories, n_objects),
        family.scorer(n_objects),
        statistics.swapaxes(0, 1),
    )


def _seating(prior: PartitionPrior, n_items: int) -> Seating:
    count = jnp.arange(n_items + 1.0)
    # The first item has no choice, so it contributes a factor of 1 throughout.
    join = jnp.log(jnp.where(count > 0, prior.join(count), 1))
    opening = jnp.log(jnp.where(count > 0, jnp.maximum(prior.open(count), 0), 1))
    # An item's total weight is the same however the others sit, so seat them all together.
    normaliser = jnp.logaddexp(join[1:-1], opening[1]).sum()
    log_groups = sums_before(opening) - normaliser
    return Seating(join.at[0].set(-jnp.inf), opening, sums_before(join), log_groups)
