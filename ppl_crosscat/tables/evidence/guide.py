"""A distribution over solutions that is close to the posterior, and can be drawn from and scored.

A few anchors, which are seldom together, give their groups names. Each other item joins a named
group or the rest, independently, about as often as it does in the posterior. The rest are
partitioned among themselves by the model's prior, given that the named groups are there.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from ppl_crosscat.arrays import exp, group_sizes, log, look_up, matches, own_entries, pick_weighted
from ppl_crosscat.loops import Stream, get, put, repeat
from ppl_crosscat.tables.posterior.cells.group import filled
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.seating import Seating, Weights
from ppl_crosscat.tables.posterior.state import Slots

_CANDIDATES, _COMPARED = 300, 200  # items that may be anchors, and draws to choose them by
_USUALLY_APART = 0.6  # of the draws in which the earlier anchors are
_LEAST_SHARE = 0.15  # of the draws, in which all the anchors are apart


class Guide(NamedTuple):
    """For one partition. The named groups have the first slots."""

    n_named: Int[Any, ""]
    log_chances: Float[Array, "items slots"]  # of each named group; in other slots, of the rest

    def options(self, item: Array, prior: Weights, sizes: Array, fresh: Array) -> Array:
        """One item's log weight for each slot, given the others' `sizes`."""
        named = jnp.arange(len(sizes)) < self.n_named
        rest = jnp.where(named, 0, sizes)
        joins, n_groups = look_up(prior.join, rest), (rest > 0).sum()
        opening = jnp.where(n_groups > 0, get(prior.open, self.n_named + n_groups), 1)
        share = jnp.where(matches(fresh, len(sizes)), opening, joins) / (joins.sum() + opening)
        return get(self.log_chances, item) + log(jnp.where(named, 1, share))

    def log_prob(self, prior: Seating, labels: Array) -> Array:
        n_slots = self.log_chances.shape[1]
        rest = jnp.where(jnp.arange(n_slots) < self.n_named, 0, group_sizes(labels, n_slots))
        own = own_entries(self.log_chances.T, labels).sum()
        return own + prior.log_prob_beside(rest, self.n_named)

    def draw(self, stream: Stream, prior: Weights, count: Array) -> tuple[Array, Array]:
        """Labels for the first `count` items, and whether the slots ran out."""
        room, n_slots = self.log_chances.shape
        slots = jnp.arange(n_slots, dtype=jnp.int32)

        def seat(item: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            labels, sizes, beyond = carry
            fresh = jnp.where((slots >= self.n_named) & (sizes == 0), slots, n_slots).min()
            chances = exp(self.options(item, prior, sizes, fresh))
            # With no slot for a new group, the chances add up to less than 1.
            level = stream.uniform(item) / jnp.where(fresh == n_slots, chances.sum(), 1)
            label = pick_weighted(chances, jnp.minimum(level, 1))
            return put(labels, label, item), sizes + (slots == label), beyond | (level > 1)

        start = jnp.full(room, -1, jnp.int32), jnp.zeros(n_slots, jnp.int32), jnp.zeros((), bool)
        labels, _, beyond = repeat(count, seat, start)
        return labels, beyond & (get(prior.open, n_slots) > 0)


class Anchors(NamedTuple):
    """The set A: solutions that keep these features apart, and these objects in their systems."""

    features: Int[np.ndarray, " systems"]
    objects: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, draws: Draws, most: Slots) -> Self:
        features, kept = _anchors(draws.systems, np.ones(len(draws.systems), bool), most.systems)
        objects = []
        for feature in features:
            own, kept = _anchors(_sorts_of(draws, feature), kept, most.categories)
            objects.append(own)
        return cls(features, tuple(objects))

    def hold_in(self, draws: Draws) -> Bool[np.ndarray, " draws"]:
        each = (_apart(_sorts_of(draws, f)[:, own]) for f, own in zip(*self, strict=True))
        return np.logical_and.reduce([_apart(draws.systems[:, self.features]), *each])

    def named(self, draw: Draws) -> Draws:
        """One solution in A, with its anchors' groups numbered first."""
        systems = _named_first(draw.systems, self.features)
        sorts = draw.categories[draw.systems[np.unique(systems, return_index=True)[1]]]
        for row, own in enumerate(self.objects):
            sorts[row] = _named_first(sorts[row], own)
        return Draws(
            systems, sorts, draw.log_joint, free=draw.free, system_values=draw.system_values
        )

    def guides(
        self, draws: Draws, shape: tuple[int, int], slots: Slots, most: Slots
    ) -> tuple[Guide, Guide]:
        """From draws in A: for the features, and for the objects in each system slot."""
        features = _guide(draws.systems, self.features, (shape[1], slots.systems), most.systems)
        room = shape[0], slots.categories
        each = zip(*self, strict=True)
        sorts = [_guide(_sorts_of(draws, f), own, room, most.categories) for f, own in each]
        n_named, log_chances = map(np.array, zip(*sorts, strict=True))
        # A system with no anchor names no category, so its guide is the prior.
        return features, Guide(
            *(filled(x, (slots.systems, *x.shape[1:])) for x in (n_named, log_chances))
        )


def _sorts_of(draws: Draws, feature: int) -> np.ndarray:
    return draws.categories[np.arange(len(draws.systems)), draws.systems[:, feature]]


def _apart(labels: np.ndarray) -> np.ndarray:
    return (np.diff(np.sort(labels, axis=1), axis=1) != 0).all(1)


def _anchors(labels: np.ndarray, kept: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Items at the heart of large groups; and which of the `kept` rows have them all apart."""
    items = np.random.default_rng(0).permutation(labels.shape[1])[:_CANDIDATES]
    some = labels[kept][:: -(-kept.sum() // _COMPARED)]
    # An item that wavers between two groups has half the sum of squares of one that does not.
    firmness = np.array([((some == some[:, [item]]).mean(0) ** 2).sum() for item in items])
    own, found = labels[:, items], list[int]()
    loose = np.ones(own.shape, bool)
    while len(found) < most:
        share = loose[kept].mean(0)
        fit = (share >= _USUALLY_APART) & (share * kept.mean() >= _LEAST_SHARE)
        if not fit.any():
            break
        found.append(best := int(np.argmax(fit * firmness * share**2)))
        kept = kept & loose[:, best]
        loose &= own != own[:, [best]]
    return items[found], kept


def _named_first(labels: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    order = np.concatenate([labels[anchors], np.setdiff1d(labels, labels[anchors])])
    return np.argsort(order).astype(labels.dtype)[labels]


def _guide(labels: np.ndarray, anchors: np.ndarray, shape: tuple[int, int], most: int) -> Guide:
    n_named = len(anchors)
    counts = np.column_stack([(labels == labels[:, [anchor]]).sum(0) for anchor in anchors])
    # Half a draw is spread over every choice that the prior allows, so that none is ruled out.
    allowed = np.append(np.ones(n_named), n_named < most)
    chances = np.column_stack([counts, len(labels) - counts.sum(1)]) + allowed / allowed.sum() / 2
    chances[anchors] = np.eye(n_named, n_named + 1)
    with np.errstate(divide="ignore"):
        logs = np.log(chances / chances.sum(1, keepdims=True))
    return Guide(
        np.int32(n_named), filled(logs[:, np.minimum(np.arange(shape[1]), n_named)], shape)
    )
