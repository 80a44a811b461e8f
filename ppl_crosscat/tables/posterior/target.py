"""The collapsed posterior over partitions, in the form that moves and enumeration use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Num

from ppl_crosscat.arrays import group_sizes, look_up, matches, own_entries
from ppl_crosscat.language.families.base import Scorer, described
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.loops import Carry, fused, get, put, repeat, row_of, when
from ppl_crosscat.tables.posterior.cells.group import Room
from ppl_crosscat.tables.posterior.cells.layout import Described, Layout
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.scoring.mixture import Mixture
from ppl_crosscat.tables.posterior.seating import Fixed, Seating, tabulate_prior
from ppl_crosscat.tables.posterior.seats import category_sizes
from ppl_crosscat.tables.posterior.state import State, StateLike


class BySystem(Protocol):
    """What the values that travel with a system make of it."""

    @property
    def guess(self) -> Logistic:
        """Roughly their prior."""

    @property
    def reach_cells(self) -> np.ndarray:
        """For each of them, whether a cell family depends on it."""

    def prior(self, values: Array) -> tuple[Seating, Array]:
        """That of its sort, and the log density of the values themselves."""

    def layout(self, values: Array, target: "Target") -> Layout: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """A model and its table, with sticks and cell parameters integrated out.

    `log_joint` is the whole of it. A move that works from the parts must also heed the known
    labels and the log factor, where there are any. With `by_system`, the categories' prior and
    the cells are those at the usual values, and `given` has those of an actual system.
    """

    systems: Seating
    categories: Seating
    # These three are None in a padded target, which only built-in moves see.
    cells: Scorer
    statistics: Num[Array, "objects statistics features"]  # zeros for a missing cell
    constants: Float[Array, "objects features"] | None = None  # that `cells` leaves out
    known_features: Fixed | None = None
    known_objects: Fixed | None = None
    anchor: Array | None = None  # the feature in whose system objects are known; None for all
    offset: Array | float = 0.0  # log terms that are the same for every solution
    log_factor: Callable[[State], Array] | None = None  # the program's own terms that are not
    laid_out: Layout | None = None
    by_system: BySystem | None = None

    def _replace(self, **changes: Any) -> "Target":
        if changes.keys() & {"cells", "statistics"}:
            changes.setdefault("laid_out", None)
        return replace(self, **changes)

    @property
    def layout(self) -> Layout:
        """The cells as kernels read them."""
        if self.laid_out is not None:
            return self.laid_out
        features = tuple(range(self.statistics.shape[-1]))
        return Layout.of([Described(features, self.statistics, self.cells)])

    @property
    def tilt(self) -> Callable[[State], Array] | None:
        """Another name for `log_factor`."""
        return self.log_factor

    def totals_of(self, members: Array) -> Array:
        """Statistics (statistics, groups, features) of groups given as (groups, objects) masks."""
        members = members.astype(self.statistics.dtype)
        return jnp.tensordot(members, self.statistics, 1, precision="highest").swapaxes(0, 1)

    @fused
    def feature_fit(self, labels: Array, n_slots: int) -> Array:
        """log p(feature | one sort of the objects), for every feature, less its `constants`."""
        return self.layout.marginals(jnp.asarray(labels, jnp.int32), n_slots)

    def given(self, values: Any) -> "Target":
        """For the moves of a system with these values."""
        if self.by_system is None:
            return self
        prior, layout = self.by_system.prior(values)[0], self.by_system.layout(values, self)
        return replace(self, categories=prior, laid_out=layout)

    def each_system(
        self, state: State, step: Callable[["Target", Array, Carry], Carry], carry: Carry
    ) -> Carry:
        """`step(target, systems, carry)`, for each set of systems that share a target.

        The features of the other systems are labelled -1.
        """
        if self.by_system is None:
            return step(self, state.systems, carry)

        def in_system(system: Array, carry: Carry) -> Carry:
            own = jnp.where(state.systems == system, system, -1)

            def once(zero: Array, carry: Carry) -> Carry:
                return step(self.given(get(state.system_values, system + zero)), own, carry)

            return repeat(own.max() >= 0, once, carry)

        return repeat(state.systems.max() + 1, in_system, carry)

    def log_system_prior(self, sizes: Array, values: Any) -> Array:
        """Of a sort whose categories have these sizes, together with its system's values."""
        if self.by_system is None:
            return self.categories.log_prob(sizes)
        seating, log_density = self.by_system.prior(values)
        return seating.log_prob(sizes) + log_density

    @fused
    def score_sorts(
        self, sorts: ArrayLike, n_slots: int, count: Any = None, values: Any = None
    ) -> tuple[Array, Array]:
        """Each sort's `log_system_prior` and `feature_fit`; 0 for those past the first `count`."""
        labels, layout = jnp.asarray(sorts), self.layout

        def fill(row: Array, scores: tuple[Array, Array]) -> tuple[Array, Array]:
            sort, own = get(labels, row).astype(jnp.int32), row_of(values, row)
            log_prior = self.log_system_prior(group_sizes(sort, n_slots), own)
            cells = layout if self.by_system is None else self.by_system.layout(own, self)
            return put(scores[0], log_prior, row), put(
                scores[1], cells.marginals(sort, n_slots), row
            )

        empty = jnp.zeros(len(labels)), jnp.zeros((len(labels), len(layout.columns)))
        return repeat(len(labels) if count is None else count, fill, empty)

    def system_fits(self, state: State, count: Any = None) -> Array:
        """`feature_fit` for each system's sort, as (system slots, features)."""
        count = state.systems.max() + 1 if count is None else count
        return self.score_sorts(
            state.categories, state.slots.categories, count, state.system_values
        )[1]

    def seatings(self, state: State) -> Seating:
        """The prior of each system's sort, along a first axis."""
        if self.by_system is not None:
            return jax.vmap(self.by_system.prior)(state.system_values)[0]
        return Seating(*(jnp.tile(logs, (state.slots.systems, 1)) for logs in self.categories))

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
        total = self.systems.log_prob(state.system_sizes()) + self.log_sorts(state)
        return total + self.offset + self.log_weight(state)

    def log_sorts(self, state: State) -> Array:
        """The sum of every system's `log_system_prior`."""
        used, end = state.system_sizes() > 0, state.systems.max() + 1
        sizes = category_sizes(state.categories, end, state.slots.categories)
        if self.by_system is None:
            return jnp.where(used, self.categories.log_prob(sizes), 0).sum()

        def plus(system: Array, total: Array) -> Array:
            own = get(sizes, system), get(state.system_values, system)
            return when(get(used, system), lambda x: x + self.log_system_prior(*own), total)

        # Only a loop of fixed length can be differentiated.
        return lax.fori_loop(0, len(used), plus, jnp.zeros(()))

    @fused
    def log_joint(self, state: State, fits: Array | None = None) -> Array:
        """log p(systems, categories, table): the paper's Equation 8.

        `fits` are the state's `system_fits`, if they are at hand.
        """
        fits = self.system_fits(state) if fits is None else fits
        return self.log_prior(state) + own_entries(fits, state.systems).sum()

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
        n_features = len(self.layout.columns)
        mask = matches(jnp.int32(-1) if self.anchor is None else self.anchor, n_features)
        return mask if self.known_features is None else mask | self.known_features.mask

    def draw_sort(self, uniforms: Array, n_slots: int) -> tuple[Array, Array]:
        """A new system's sort from the prior, and whether the slots ran out."""
        known = self.known_objects if self.anchor is None else None
        codes = None if known is None else known.codes
        return self.categories.draw(uniforms, n_slots, codes, self.layout.n_objects)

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
    systems: PartitionPrior,
    categories: PartitionPrior,
    family: Any,
    values: Any,
    room: Room | None = None,
) -> Target:
    """`family` is a `Mixture`, or the one family of all the features."""
    n_objects, n_features = values.shape
    members: tuple = (family,)
    columns: tuple = (tuple(range(n_features)),)
    if isinstance(family, Mixture):
        members, columns = family.members, family.columns
    # Any value that the family allows will do, but one that it does not would spoil gradients.
    usual = jnp.nan_to_num(jnp.nanmax(values, axis=0), nan=1.0)
    whole = members[0] if columns == (tuple(range(n_features)),) else family
    statistics, constants = described(whole, values, usual)
    over_features, known_features = tabulate_prior(systems, n_features)
    over_objects, known_objects = tabulate_prior(categories, n_objects)
    offset, anchor = jnp.zeros(()) if constants is None else constants.sum(), None
    if known_objects is not None and (feature := getattr(categories, "anchor", None)) is not None:
        offset, anchor = offset - known_objects.log_prob, jnp.int32(feature)
    families = []
    for member, features in zip(members, columns, strict=True):
        own = described(member, values[:, features], usual[np.array(features)])[0].swapaxes(0, 1)
        scorer = member.scorer(n_objects if room is None else room.objects)
        families.append(Described(features, own, scorer))
    target = Target(
        over_features,
        over_objects,
        whole.scorer(n_objects),
        statistics.swapaxes(0, 1),
        constants,
        known_features,
        known_objects,
        anchor,
        offset,
        laid_out=Layout.of(families, room),
    )
    if room is None:
        return target
    priors = over_features.within(room.features), over_objects.within(room.objects)
    return Target(*priors, None, None, offset=offset, laid_out=target.laid_out)  # type: ignore[arg-type]
