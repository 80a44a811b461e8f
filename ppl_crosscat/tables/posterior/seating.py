"""Partition priors as tables, and the labels that some of them fix."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from ppl_crosscat.arrays import (
    exp,
    first_empty,
    group_sizes,
    look_up,
    matches,
    pick_weighted,
    sums_before,
)
from ppl_crosscat.language.known import UNKNOWN, Known
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.loops import get, put, repeat


class Fixed(NamedTuple):
    """Items with known labels. Only who shares a label matters, as with a state's own."""

    codes: Int[Array, " items"]  # with UNKNOWN for a free one
    first: Array  # the first item with the same code; a free item is its own
    log_prob: Array  # of that much of a partition, under the prior without it

    @property
    def mask(self) -> Array:
        return self.codes != UNKNOWN

    def hold_in(self, labels: Array, n_slots: int) -> Array:
        """Whether the labels on the last axis agree with the known ones."""
        leaders = self.mask & (self.first == jnp.arange(len(self.first)))
        apart = (matches(labels, n_slots) & leaders[:, None]).sum(-2).max(-1) <= 1
        return apart & (labels == labels[..., self.first]).all(-1)

    def impose(self, labels: Array, n_slots: int) -> Array:
        kept = self.hold_in(labels, n_slots)[..., None] | ~self.mask
        return jnp.where(kept, labels, self.codes)


class Weights(NamedTuple):
    """Of joining a group of each size, and of opening one beside so many."""

    join: Array
    open: Array

    def options(self, sizes: Array, fresh: Array | None = None) -> tuple[Array, Array]:
        """One more item's weight for each slot, and whether a new group lacks one.

        A new group takes the slot `fresh`, which is by default the first empty one.
        """
        n_slots, fresh = len(sizes), first_empty(sizes) if fresh is None else fresh
        opening = get(self.open, (sizes > 0).sum(dtype=jnp.int32))
        weights = jnp.where(matches(fresh, n_slots), opening, look_up(self.join, sizes))
        return weights, (fresh == n_slots) & (opening > 0)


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

    @property
    def divides(self) -> Array:
        """Whether there can be more than one group."""
        return self.log_open[1] > -jnp.inf

    def weights(self) -> "Weights":
        return Weights(exp(self.log_join), exp(self.log_open))

    def draw(
        self, uniforms: Array, n_slots: int, codes: Array | None = None, count: Array | None = None
    ) -> tuple[Array, Array]:
        """Seat one item per uniform, after those with `codes`. Also says if the slots ran out.

        Items past `count` are labelled -1.
        """

        def seat(item: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            labels, sizes, short = carry
            weights, full = prior.options(sizes)
            label, free = pick_weighted(weights, get(uniforms, item)), jnp.array(True)
            if codes is not None:
                free = get(codes, item) == UNKNOWN
                label = jnp.where(free, label, get(codes, item))
            sizes += free & matches(label, n_slots)
            return put(labels, label, item), sizes, short | (free & full)

        prior = self.weights()
        seated = group_sizes(jnp.full(1, UNKNOWN) if codes is None else codes, n_slots)
        start = jnp.full(len(uniforms), -1, jnp.int32), seated, jnp.zeros((), bool)
        labels, _, short = repeat(len(uniforms) if count is None else count, seat, start)
        return labels, short

    def log_prob_beside(self, sizes: Array, n_others: Array) -> Array:
        """Of a partition of some items, given that they join none of `n_others` other groups."""
        count = jnp.arange(1, len(self.log_join))
        opened = (count > n_others) & (count < n_others + (sizes > 0).sum())
        # An item's total weight is the same however the others sit, so seat them all together.
        totals = jnp.logaddexp(self.log_join[1:], get(self.log_open, n_others + 1))
        logs = jnp.where(opened, self.log_open[1:], 0) - jnp.where(count < sizes.sum(), totals, 0)
        return look_up(self.log_size, sizes).sum() + logs.sum()

    def within(self, room: int) -> "Seating":
        """With the lengths that `room` items would give it."""
        return Seating(*(jnp.pad(logs, (0, room + 1 - len(logs))) for logs in self))


def tabulate_prior(prior: PartitionPrior, n_items: int) -> tuple[Seating, Fixed | None]:
    """Labels that hold in every partition drawn are conditioned on in `log_groups`."""
    count = jnp.arange(n_items + 1.0)
    # The first item has no choice, so it contributes a factor of 1 throughout.
    join = jnp.log(jnp.where(count > 0, prior.join(count), 1))
    weight = jnp.where(count > 0, prior.open(count), 1)
    opening = jnp.where(weight > 0, jnp.log(jnp.where(weight > 0, weight, 1)), -jnp.inf)
    # An item's total weight is the same however the others sit, so seat them all together.
    totals = jnp.logaddexp(join[1:-1], opening[1])
    log_size, log_groups = sums_before(join), sums_before(opening)
    seating = Seating(
        jnp.where(count > 0, join, -jnp.inf), opening, log_size, log_groups - totals.sum()
    )
    if not isinstance(prior, Known) or not len(sizes := prior.sizes):
        return seating, None
    log_prob = log_size[sizes].sum() + log_groups[len(sizes)] - totals[: sizes.sum() - 1].sum()
    codes = np.array(prior.codes, np.int32)
    first = [
        i if code == UNKNOWN else prior.codes.index(code) for i, code in enumerate(prior.codes)
    ]
    if prior.anchor is None:
        seating = seating._replace(log_groups=seating.log_groups - log_prob)
    return seating, Fixed(jnp.asarray(codes), jnp.array(first), log_prob)
