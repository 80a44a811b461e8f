"""The collapsed posterior over partitions, in the form that moves and enumeration use."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Num

from ppl_crosscat.arrays import group_sizes, look_up, matches
from ppl_crosscat.language.families.base import Scorer, described
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.tables.posterior.seating import Fixed, Seating, tabulate_prior
from ppl_crosscat.tables.posterior.state import State, StateLike

_SLOTS_AT_ONCE = 4


class Target(NamedTuple):
    """A model and its table, with sticks and cell parameters integrated out.

    `log_joint` is the whole of it. A move that works from the parts must also heed the known
    labels and the log factor, where there are any.
    """

    systems: Seating
    categories: Seating
    cells: Scorer
    statistics: Num[Array, "objects statistics features"]  # zeros for a missing cell
    constants: Float[Array, "objects features"] | None = None  # that `cells` leaves out
    known_features: Fixed | None = None
    known_objects: Fixed | None = None
    anchor: Array | None = None  # the feature in whose system objects are known; None for all
    offset: Array | float = 0.0  # log terms that are the same for every solution
    log_factor: Callable[[State], Array] | None = None  # the program's own terms that are not

    @property
    def tilt(self) -> Callable[[State], Array] | None:
        """Another name for `log_factor`."""
        return self.log_factor

    def totals_of(self, members: Array) -> Array:
        """Statistics (statistics, groups, features) of groups given as (groups, objects) masks."""
        members = members.astype(self.statistics.dtype)
        return jnp.tensordot(members, self.statistics, 1, precision="highest").swapaxes(0, 1)

    def feature_fit(self, labels: Array, n_slots: int) -> Array:
        """log p(feature | one sort of the objects), for every feature, less its `constants`."""
        width = min(n_slots, _SLOTS_AT_ONCE)

        def add(chunk: Array, fit: Array) -> Array:
            members = matches(labels - chunk * width, width).T
            return fit + self.cells.log_marginal(self.totals_of(members)).sum(0)

        # Stopping at the last slot in use makes spare slots free.
        return lax.fori_loop(
            0, labels.max() // width + 1, add, jnp.zeros(self.statistics.shape[-1])
        )

    def score_sorts(self, sorts: ArrayLike, n_slots: int, count: Any = None) -> tuple[Array, Array]:
        """Each sort's log prior, and its `feature_fit`; 0 for those past the first `count`."""
        labels = jnp.asarray(sorts, jnp.int32)

        def fill(place: Array, fits: Array) -> Array:
            return fits.at[place].set(self.feature_fit(labels[place], n_slots))

        empty = jnp.zeros((len(labels), self.statistics.shape[-1]))
        fits = lax.fori_loop(0, len(labels) if count is None else count, fill, empty)
        return self.categories.log_prob(group_sizes(labels, n_slots)), fits

    def system_fits(self, state: State) -> Array:
        """`feature_fit` for each system's sort, as (system slots, features)."""
        return self.score_sorts(state.categories, state.slots.categories, state.systems.max() + 1)[
            1
        ]

    def own_totals(self, state: State) -> Array:
        """Statistics (slots, statistics, features), each feature sorted by its own system."""
        own = look_up(state.categories, state.systems).T[:, None, :]
        empty = jnp.zeros(
            (state.slots.categories, *self.statistics.shape[1:]), self.statistics.dtype
        )

        def add(slot: Array, totals: Array) -> Array:
            return totals.at[slot].set(jnp.where(own == slot, self.statistics, 0).sum(0))

        return lax.fori_loop(0, own.max() + 1, add, empty)

    def log_prior(self, state: State) -> Array:
        """All of `log_joint` except the cells' marginals."""
        sizes = state.system_sizes()
        sorts = self.categories.log_prob(group_sizes(state.categories, state.slots.categories))
        total = self.systems.log_prob(sizes) + jnp.where(sizes > 0, sorts, 0).sum() + self.offset
        return total + self.log_weight(state)

    def log_joint(self, state: State) -> Array:
        """log p(systems, categories, table): the paper's Equation 8."""
        cells = self.cells.log_marginal(self.own_totals(state).swapaxes(0, 1))
        return self.log_prior(state) + cells.sum()

    def log_weight(self, state: State) -> Array:
        """The log factor, or -inf where a known label is contradicted."""
        allowed = self.sorts_allowed(state).all()
        if self.known_features is not None:
            allowed &= self.known_features.hold_in(state.systems, state.slots.systems)
        return jnp.where(
            allowed, 0.0 if self.log_factor is None else self.log_factor(state), -jnp.inf
        )

    def sorts_allowed(self, state: State) -> Array:
        """(system slots,): whether each sort agrees with the known labels that bind it."""
        if self.known_objects is None:
            return jnp.ones(state.slots.systems, bool)
        agree = self.known_objects.hold_in(state.categories, state.slots.categories)
        return agree | ~self.bound(state)

    def bound(self, state: State) -> Array:
        """(system slots,): where the objects' known labels hold."""
        if self.anchor is None:
            return state.system_sizes() > 0
        return matches(state.systems[self.anchor], state.slots.systems)

    def labelled_features(self) -> Array:
        """Those whose system matters to a known label."""
        n_features = self.statistics.shape[-1]
        mask = matches(jnp.int32(-1) if self.anchor is None else self.anchor, n_features)
        return mask if self.known_features is None else mask | self.known_features.mask

    def draw_sort(self, uniforms: Array, n_slots: int) -> tuple[Array, Array]:
        """A new system's sort from the prior, and whether the slots ran out."""
        known = self.known_objects if self.anchor is None else None
        return self.categories.draw(uniforms, n_slots, None if known is None else known.codes)

    def admit(self, state: State) -> State:
        """A starting point, changed if need be to agree with the known labels and the factor."""
        if (admit := getattr(self.log_factor, "admit", None)) is not None:
            state = admit(state)
        if self.known_features is not None:
            systems = self.known_features.impose(state.systems, state.slots.systems)
            state = state.replace(systems=systems).canonical()
        if self.known_objects is not None:
            sorts = self.known_objects.impose(state.categories, state.slots.categories)
            sorts = jnp.where(self.bound(state)[:, None], sorts, state.categories)
            state = state.replace(categories=sorts).canonical()
        return state


class TargetLike(Protocol):
    """What a chain needs of a `Target`, or of that of another posterior. Moves may need more."""

    def log_joint(self, state: Any) -> Array: ...

    def admit(self, state: Any) -> StateLike: ...


def build_target(
    systems: PartitionPrior, categories: PartitionPrior, family: Any, values: Any
) -> Target:
    n_objects, n_features = values.shape
    # Any value that the family allows will do, but one that it does not would spoil gradients.
    usual = jnp.nan_to_num(jnp.nanmax(values, axis=0), nan=1.0)
    statistics, constants = described(family, values, usual)
    over_features, known_features = tabulate_prior(systems, n_features)
    over_objects, known_objects = tabulate_prior(categories, n_objects)
    offset, anchor = jnp.zeros(()) if constants is None else constants.sum(), None
    if known_objects is not None and (feature := getattr(categories, "anchor", None)) is not None:
        offset, anchor = offset - known_objects.log_prob, jnp.int32(feature)
    return Target(
        over_features,
        over_objects,
        family.scorer(n_objects),
        statistics.swapaxes(0, 1),
        constants,
        known_features,
        known_objects,
        anchor,
        offset,
    )
