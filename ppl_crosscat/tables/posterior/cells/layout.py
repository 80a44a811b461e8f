"""A table's cells, divided into the groups that the kernels visit."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Num

from ppl_crosscat.arrays import look_up
from ppl_crosscat.language.families.beta import BinaryTables
from ppl_crosscat.language.families.categorical import CategoryTables
from ppl_crosscat.language.families.ordinal import RatingTables
from ppl_crosscat.tables.posterior.cells.counted import CountedCells, Counts
from ppl_crosscat.tables.posterior.cells.group import Room
from ppl_crosscat.tables.posterior.cells.rated import RatedCells
from ppl_crosscat.tables.posterior.cells.scored import ScoredCells

_COUNTED = BinaryTables, CategoryTables


class Described(NamedTuple):
    """The features of one family."""

    features: tuple[int, ...]
    statistics: Num[Array, "objects statistics features"]
    scorer: Any


class Layout(NamedTuple):
    groups: tuple[Any, ...]  # each a `CellGroup`
    columns: Int[Array, " features"]  # each one's, counted through the groups; -1 for padding
    n_objects: Array
    n_features: Array
    power: Array | None = None  # to which the likelihood is raised
    shifts: Float[Any, " features"] = None  # added to `marginals`

    @classmethod
    def of(cls, families: Sequence[Described], room: Room | None = None) -> Self:
        counted = [x for x in families if isinstance(x.scorer, _COUNTED)]
        scored = (ScoredCells.of(*x, room) for x in families if not isinstance(x.scorer, _COUNTED))
        groups: list[Any] = [RatedCells.of(x) if _on_one_scale(x.scorer) else x for x in scored]
        if counted:
            counts = [Counts(*x[:2], x.scorer.pseudocounts) for x in counted]
            groups.append(CountedCells.of(counts, room))
        n_objects, n_features = len(families[0].statistics), sum(len(x[0]) for x in families)
        features = jnp.concatenate([group.features for group in groups])
        columns = jnp.full(n_features if room is None else room.features, -1, jnp.int32)
        columns = columns.at[features].set(
            jnp.arange(len(features), dtype=jnp.int32), mode="drop", wrap_negative_indices=False
        )
        return cls(tuple(groups), columns, jnp.int32(n_objects), jnp.int32(n_features))

    def rescored(self, other: Self) -> Self:
        """With the priors of `other`, which has the same statistics."""
        pairs = zip(self.groups, other.groups, strict=True)
        return self._replace(groups=tuple(own.rescored(new) for own, new in pairs))

    def marginals(self, sort: Array, n_slots: int) -> Array:
        """log p(each feature | one sort), and 0 for padding."""
        fits = jnp.concatenate([x.marginals(sort, self.n_objects, n_slots) for x in self.groups])
        fits = fits if self.power is None else self.power * fits
        fits = jnp.where(self.columns >= 0, look_up(fits, self.columns), 0)
        return fits if self.shifts is None else fits + self.shifts


def _on_one_scale(scorer: Any) -> bool:
    return isinstance(scorer, RatingTables) and scorer.weights.shape[1] == 1
