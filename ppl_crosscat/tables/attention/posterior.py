"""`Attention` in the engine's terms: up to two systems, weighted so that one has one category."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from ppl_crosscat.arrays import group_sizes, matches
from ppl_crosscat.language.attention import Attention, log_size_weights
from ppl_crosscat.language.own_sites import RULED_OUT
from ppl_crosscat.language.parts import Part
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.cells.group import Room
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.scoring.mixture import Mixture
from ppl_crosscat.tables.posterior.seating import Seating
from ppl_crosscat.tables.posterior.state import Slots, State
from ppl_crosscat.tables.posterior.target import Target


class Ignoring(Part):
    """The ignored system's sort is certain, so its prior probability is divided out.

    States carry no labels. If both systems have one category, either may be the attended one,
    and the state counts twice.
    """

    def __init__(self, categories: Seating, n_objects: int) -> None:
        self.log_lumped = categories.log_prob(jnp.array([n_objects]))

    def __call__(self, state: State) -> Array:
        used = state.system_sizes() > 0
        lumped = (used & (state.categories == state.categories[:, :1]).all(1)).sum()
        weight = jnp.where(lumped > 0, jnp.log(jnp.maximum(lumped, 1)) - self.log_lumped, RULED_OUT)
        return jnp.where(used.sum() > 1, weight, 0.0)

    def admit(self, state: State) -> State:
        """Where neither system has a single category, lump the one with fewer."""
        counts = (group_sizes(state.categories, state.slots.categories) > 0).sum(1)
        lump = matches(counts.argmin(), len(counts)) & (self(state) <= RULED_OUT)
        return state.replace(categories=jnp.where(lump[:, None], 0, state.categories))


class AttentionBuilder(TargetBuilder):
    def _of_parts(
        self, systems: Attention, categories: PartitionPrior, family: Mixture, room: Room | None
    ) -> Target:
        target = super()._of_parts(systems, categories, family, room)
        n_objects, n_features = self.values.shape
        return target._replace(
            offset=target.offset - logsumexp(log_size_weights(n_features, systems.alpha)),
            log_factor=Ignoring(target.categories, n_objects),
        )

    def draw_systems(self, key: Array, prior: Attention, n_slots: int) -> tuple[Array, Array]:
        """0 for each attended feature, and 1 for the rest."""
        (size_key, order_key), n_features = jax.random.split(key), self.values.shape[1]
        last = jax.random.categorical(size_key, log_size_weights(n_features, prior.alpha))
        ignored = jax.random.permutation(order_key, np.arange(n_features)) > last
        return ignored.astype(jnp.int32), jnp.zeros((), bool)

    def draw_sorts(
        self, key: Array, prior: Any, systems: Array, slots: Slots
    ) -> tuple[Array, Array]:
        sorts, short = super().draw_sorts(key, prior, systems, slots)
        return sorts.at[1:].set(0), short


class AttentionPosterior(Posterior):
    builder_type = AttentionBuilder
    extra_work = 0.5
