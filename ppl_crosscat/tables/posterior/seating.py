"""Partition priors as tables, and the labels that some of them fix."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from ppl_crosscat.arrays import append, first_empty, look_up, matches, pick, sums_before
from ppl_crosscat.language.known import UNKNOWN, Known
from ppl_crosscat.language.priors import PartitionPrior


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

    def draw(
        self, uniforms: Array, n_slots: int, codes: Array | None = None
    ) -> tuple[Array, Array]:
        """Seat one item per uniform, after those with `codes`. Also says if the slots ran out."""

        def seat(sizes: Array, item: tuple[Array, Array | None]) -> tuple[Array, Array]:
            uniform, code = item
            choice = pick(self.options(sizes), uniform)
            label = jnp.where(choice == n_slots, first_empty(sizes), choice)
            if code is None:
                return sizes + matches(label, n_slots), label
            free = code == UNKNOWN
            return sizes + (free & matches(label, n_slots)), jnp.where(free, label, code)

        seated = matches(jnp.full(1, UNKNOWN) if codes is None else codes, n_slots)
        _, labels = lax.scan(seat, seated.sum(0, dtype=jnp.int32), (uniforms, codes))
        return labels, (labels == n_slots).any()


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
    seating = Seating(join.at[0].set(-jnp.inf), opening, log_size, log_groups - totals.sum())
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
