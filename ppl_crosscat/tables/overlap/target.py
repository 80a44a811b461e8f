"""The posterior over memberships, sorts and gates, with sticks and rates integrated out.

A cell is 1 when a gate opens in each of its feature's systems. Given the gates, every system
is a Beta-Bernoulli model of its own.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, gammaln
from jaxtyping import Bool, Int

from ppl_crosscat.arrays import group_sizes, matches
from ppl_crosscat.language.families.base import Scorer
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.cells.group import Room
from ppl_crosscat.tables.posterior.seating import Seating, tabulate_prior
from ppl_crosscat.tables.posterior.state import Slots, in_order_of_appearance


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OverlapState:
    members: Bool[Array, "system_slots features"]
    categories: Int[Array, "system_slots objects"]
    gates: Bool[Array, "system_slots objects features"]  # open; False for a non-member or a gap
    category_slots: int = field(metadata={"static": True})

    @property
    def slots(self) -> Slots:
        return Slots(self.categories.shape[-2], self.category_slots)

    @property
    def used(self) -> Array:
        return self.members.any(-1)

    def replace(self, **changes: Array) -> "OverlapState":
        return replace(self, **changes)  # type: ignore[arg-type]

    def canonical(self) -> "OverlapState":
        """Systems go in order of their first features, and the unused slots last."""
        first = jnp.where(self.used, self.members.argmax(1), self.members.shape[1])
        order = jnp.argsort(first, stable=True)
        sorts = jnp.where(
            self.used[:, None], in_order_of_appearance(self.categories, self.category_slots), 0
        )
        return self.replace(
            members=self.members[order], categories=sorts[order], gates=self.gates[order]
        )


class OverlapTarget(NamedTuple):
    alpha: Array
    pseudocounts: Array  # of open and of closed gates
    categories: Seating
    cells: Scorer
    ones: Bool[Array, "objects features"]
    zeros: Bool[Array, "objects features"]

    @property
    def expected_systems(self) -> Array:
        return self.alpha * (digamma(self.ones.shape[1] + 1.0) - digamma(1.0))

    def log_system(self, size: Any) -> Array:
        """One system's factor in the Indian buffet's probability, by its number of features."""
        n = self.ones.shape[1]
        return jnp.log(self.alpha) + gammaln(size) + gammaln(n - size + 1.0) - gammaln(n + 1.0)

    def unshared_counts(self) -> Array:
        return jnp.stack([self.ones.sum(0), self.zeros.sum(0)])

    def unshared_fits(self) -> Array:
        """log p(feature) for a feature in no system."""
        return self.cells.log_marginal(self.unshared_counts())

    def counts(self, state: OverlapState, cells: Array | None = None) -> Array:
        """(open or closed, systems, categories, features), over `cells` or all observed ones."""
        seen = state.members[:, None] & (self.ones | self.zeros if cells is None else cells)
        gates = jnp.stack([seen & state.gates, seen & ~state.gates]).astype(jnp.float32)
        within = matches(state.categories, state.category_slots).astype(jnp.float32)
        return jnp.einsum("snk,gsnf->gskf", within, gates, precision="highest")

    def chance(self, counts: Array) -> Array:
        """That one more gate opens."""
        return (counts[0] + self.pseudocounts[0]) / (
            counts[0] + counts[1] + self.pseudocounts.sum()
        )

    def chance_of_one(self, state: OverlapState) -> Array:
        """(objects, features): for each cell, given the gates of all the others."""
        totals = jnp.take_along_axis(self.counts(state), state.categories[None, ..., None], 2)
        seen = state.members[:, None] & (self.ones | self.zeros)
        others = totals - jnp.stack([seen & state.gates, seen & ~state.gates]).astype(float)
        gated = jnp.where(state.members[:, None], self.chance(others), 1).prod(0)
        alone = self.chance(self.unshared_counts()[:, None] - jnp.stack([self.ones, self.zeros]))
        return jnp.where(state.members.any(0), gated, alone)

    def log_joint(self, state: OverlapState) -> Array:
        """log p(memberships, sorts, gates, table)."""
        sorts = self.categories.log_prob(group_sizes(state.categories, state.category_slots))
        systems = jnp.where(
            state.used, self.log_system(state.members.sum(1) * 1.0) + sorts, 0
        ).sum()
        unshared = jnp.where(state.members.any(0), 0, self.unshared_fits()).sum()
        cells = self.cells.log_marginal(self.counts(state)).sum() + unshared
        return systems - self.expected_systems + cells

    def admit(self, state: OverlapState) -> OverlapState:
        return state


class OverlapBuilder(TargetBuilder):
    def target(
        self,
        free: Array | None = None,
        tables: bool = True,
        room: Room | None = None,
        system: Any = None,
    ) -> Any:
        buffet, categories, (family,) = self.fixed_parts
        values = jnp.asarray(self.values)
        prior: Any = family
        return OverlapTarget(
            jnp.asarray(buffet.alpha),
            jnp.stack([prior.delta, prior.delta_zero]),
            tabulate_prior(categories, len(values))[0],
            family.scorer(len(values)),
            values == 1,
            values == 0,
        )
