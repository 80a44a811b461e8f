"""Learned values on a large table, where they see the cells only through the totals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jaxtyping import Float

from ppl_crosscat.arrays import padded
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.blocked.linear import Columns
from ppl_crosscat.tables.blocked.matrix import Layout
from ppl_crosscat.tables.blocked.seats import alpha_and_discount
from ppl_crosscat.tables.blocked.target import BlockedSolution, BlockedTarget, slots_for
from ppl_crosscat.tables.posterior.values import Tuning, redraw_values


class Counts(NamedTuple):
    """A solution in slots."""

    systems: Float[Any, "1 systems"]  # their sizes
    categories: Float[Any, "systems categories"]
    totals: Float[Any, "categories columns"]  # each feature's from its own system


def counts_of(target: BlockedTarget, solution: BlockedSolution) -> Counts:
    n_rows, owners = padded(len(solution.systems), 8, 1), target.matrix.owners
    n_slots = slots_for(max(len(system.sizes) for system in solution.systems))
    sizes, totals = np.zeros((n_rows, n_slots)), np.zeros((n_slots, len(owners)))
    for index, system in enumerate(solution.systems):
        used, own = len(system.sizes), solution.homes[owners] == index
        sizes[index, :used], totals[:used, own] = system.sizes, system.totals[:, own]
    return Counts(np.bincount(solution.homes, minlength=n_rows)[None] + 0.0, sizes, totals)


def log_density(
    own: OwnSites, layout: Layout, columns: Columns, counts: Counts, free: Array
) -> Array:
    """The log joint, without the cells' constants."""
    (systems, categories, families), terms, _ = own.evaluate(free)
    fits = columns.with_families(layout.widened(families, jnp)).fits(counts.totals)
    seats = _log_partitions(systems, counts.systems) + _log_partitions(
        categories, counts.categories
    )
    return sum(terms.values()) + seats + fits.sum()


def _log_partitions(prior: PartitionPrior, sizes: Array) -> Array:
    """`Seats.log_prob`, differentiable and summed over the rows in use."""
    (alpha, discount), used, totals = alpha_and_discount(prior), sizes > 0, sizes.sum(1)
    each = gammaln(jnp.where(used, sizes, 1) - discount) - gammaln(1 - discount)
    opening = jnp.where(used[:, 1:], alpha + jnp.arange(1, sizes.shape[1]) * discount, 1)
    normalisers = gammaln(alpha + jnp.maximum(totals, 1)) - gammaln(alpha + 1)
    return each.sum() + jnp.log(opening).sum() - normalisers.sum()


def redraw(
    seed: Array,
    columns: Columns,
    counts: Counts,
    free: Array,
    tuning: Tuning,
    own: OwnSites,
    layout: Layout,
) -> tuple[Array, Array]:
    def density(free: Array) -> Array:
        return log_density(own, layout, columns, counts, free)

    return redraw_values(jax.random.key(seed), density, free, tuning, own.is_discrete)


def site_values(free: Array, labels: tuple[Array, Array], own: OwnSites) -> dict[str, Array]:
    return own.evaluate(free, labels).values
