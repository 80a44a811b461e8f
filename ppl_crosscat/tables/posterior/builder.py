"""A model as the argument of compiled code, from which a `Target` is built for any values."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_crosscat.arrays import look_up, matches
from ppl_crosscat.language.execution import Parts
from ppl_crosscat.language.group_sites import SystemSites
from ppl_crosscat.language.known import UNKNOWN
from ppl_crosscat.language.model import Model
from ppl_crosscat.language.own_sites import RULED_OUT, OwnSites
from ppl_crosscat.language.parts import Part
from ppl_crosscat.language.priors import PartitionPrior
from ppl_crosscat.loops import Stream, pruned
from ppl_crosscat.tables.posterior.by_feature import by_feature, parts_by_system
from ppl_crosscat.tables.posterior.category_values import CategoryIntegrals, drawn_by_object
from ppl_crosscat.tables.posterior.cells.group import Room
from ppl_crosscat.tables.posterior.cells.layout import Layout
from ppl_crosscat.tables.posterior.logistic import Logistic, guess_at
from ppl_crosscat.tables.posterior.scoring.mixture import Mixture
from ppl_crosscat.tables.posterior.scoring.plan import Plan
from ppl_crosscat.tables.posterior.seating import Seating, tabulate_prior
from ppl_crosscat.tables.posterior.state import Slots, State
from ppl_crosscat.tables.posterior.target import Target, build_target


class _WithOwnSites(Part):
    """JAX never forgets a pytree's static data, so the sites and their table are held weakly.

    Their `Model` keeps them alive.
    """

    _own: "weakref.ref[OwnSites] | None"

    @property
    def own(self) -> OwnSites | None:
        return None if self._own is None else self._own()


class TargetBuilder(_WithOwnSites):
    """Without sites of the program's own, new arguments or cells need no new compilation."""

    static = ("plans", "refinement", "_own")

    def __init__(self, model: Model, plans: tuple[Plan, ...]) -> None:
        # A copy, as JAX remembers an array in the precision in which it first saw it.
        self.fixed_parts, self.values = model.parts, model.table.values.copy()
        self.plans, self._own = plans, None if model.own is None else weakref.ref(model.own)
        self.refinement = model.refinement

    def with_values(self, values: Any) -> "TargetBuilder":
        other = copy.copy(self)
        other.values = values
        return other

    def parts(self, free: Array | None, system: Any = None) -> Parts:
        """`system` has the values of one system, or is a `State` for those of each feature's."""
        if self.own is None:
            return self.fixed_parts
        if not isinstance(system, State):
            return self.own.evaluate(free, None, system).parts
        parts = self.own.evaluate(free).parts
        if self.own.by_system is None:
            return parts
        columns = [plan.columns for plan in self.plans]
        each = parts_by_system(free, system.system_values, self.own)
        return parts._replace(families=by_feature(self.own, each.families, system.systems, columns))

    def target(
        self,
        free: Array | None = None,
        tables: bool = True,
        room: Room | None = None,
        system: Any = None,
    ) -> Target:
        """The posterior over partitions at these learned values. `tables` speed up the moves.

        Its cells are scored as `system` says, which is as in `parts`.
        """
        plans = [plan if tables else plan._replace(radices=()) for plan in self.plans]
        systems, categories, families = self.parts(free, system)
        members = tuple(plan.prepare(family) for plan, family in zip(plans, families, strict=True))
        columns = tuple(plan.columns for plan in plans)
        family = Mixture(members, columns, tuple(1 if p.radices else p.depth for p in plans))
        target = self._of_parts(systems, categories, family, room)
        if self.own is None:
            return target
        return target._replace(
            offset=target.offset + self.own.log_prior(self.own.evaluate(free).terms),
            log_factor=self.log_factor(free) if self.own.weighing else target.log_factor,
            by_system=self.own.by_system and _BySystem(self, free),
        )

    def log_factor(self, free: Array | None) -> Callable[[State], Array]:
        """The sum of the program's own sites that depend on the assignments."""
        own = self.own
        assert own is not None
        return _LogFactor(
            own, free, own.by_category and CategoryIntegrals.of(own, free, self.refinement)
        )

    def site_values(self, stream: Stream, free: Any, state: State, prior: bool = False) -> dict:
        """Of the program's own sites. Those of a group are given for each of its items.

        Any of the categories are drawn: given their data, or from their `prior`.
        """
        if (own := self.own) is None:
            return {}
        values = own.evaluate(free, (state.systems, state.categories)).values
        if (sites := own.by_system) is not None:
            each = jax.vmap(lambda row: own.evaluate(free, None, row).values)(state.system_values)
            values |= {x: sites.by_item(x, each[x], state.systems) for x in sites.sites}
        if own.by_category is not None:
            given = own.without(dict.fromkeys(own.data_sites, True)) if prior else own
            values |= drawn_by_object(stream, given, free, state, self.refinement)
        return values

    def _of_parts(
        self, systems: Any, categories: PartitionPrior, family: Mixture, room: Room | None
    ) -> Target:
        return build_target(systems, categories, family, self.values, room)

    @property
    def moving(self) -> bool:
        return any(plan.moving for plan in self.plans)

    def retargeted(self, target: Target, free: Array) -> Target:
        """`target` at other values. Its cells are laid out again only if their statistics move."""
        new = self.target(free)
        if self.moving:
            return new
        return new._replace(laid_out=target.layout.rescored(new.layout))

    def draw_systems(self, key: Array, prior: Any, n_slots: int) -> tuple[Array, Array]:
        """The features' labels from their prior, and whether the slots ran out."""
        seating, known = tabulate_prior(prior, n_features := self.values.shape[1])
        codes = None if known is None else known.codes
        return seating.draw(jax.random.uniform(key, (n_features,)), n_slots, codes)

    def draw_sorts(
        self, key: Array, prior: Any, systems: Array, slots: Slots
    ) -> tuple[Array, Array]:
        """A sort from its prior for every slot, and which of them ran out of categories."""
        (seating, known), codes = tabulate_prior(prior, len(self.values)), None
        if known is not None:
            bound = True if prior.anchor is None else matches(systems[prior.anchor], slots.systems)
            codes = jnp.where(jnp.broadcast_to(bound, slots.systems)[:, None], known.codes, UNKNOWN)
        uniforms = jax.random.uniform(key, (slots.systems, len(self.values)))
        return jax.vmap(lambda own, codes: seating.draw(own, slots.categories, codes))(
            uniforms, codes
        )

    def marginals(self, add_up: Callable[[Array], Array], free: Array) -> Callable[[Target], Array]:
        """Score the totals that `add_up` makes, adding up only once if the values cannot matter."""
        if self.moving:
            return lambda target: target.cells.log_marginal(add_up(target.statistics))
        totals = add_up(self.target(free, tables=False).statistics)
        return lambda target: target.cells.log_marginal(totals)

    def log_density(self, state: State, near: Array) -> Callable[[Array], Array]:
        """The log joint of one solution, as a differentiable function of the learned values."""
        own = matches(look_up(state.categories, state.systems).T, state.slots.categories)
        cells = self.marginals(lambda x: jnp.einsum("nfk,nsf->skf", own.astype(x.dtype), x), near)

        def log_density(free: Array) -> Array:
            target = self.target(free, tables=False, system=state)
            return target.log_prior(state) + cells(target).sum()

        return log_density


class _LogFactor(_WithOwnSites):
    static = ("_own",)

    def __init__(self, own: OwnSites, free: Array | None, integrals: Any) -> None:
        self._own, self.free, self.integrals = weakref.ref(own), free, integrals

    def __call__(self, state: State) -> Array:
        own = self.own
        assert own is not None
        total = jnp.zeros(()) if self.integrals is None else self.integrals(state)
        if not own.reading_labels:
            return total
        state = state.canonical()

        def read() -> Array:
            terms = own.evaluate(self.free, (state.systems, state.categories)).terms
            return jnp.stack([terms[name] for name in own.reading_labels])

        terms = pruned(read)
        return total + jnp.where(terms > RULED_OUT, terms, RULED_OUT).sum()


class _BySystem(Part):
    """The program is run within the kernels, cut down to what they ask of it."""

    def __init__(self, builder: TargetBuilder, free: Array | None) -> None:
        self.builder, self.free = builder, free

    @property
    def _sites(self) -> SystemSites:
        assert self.builder.own is not None and self.builder.own.by_system is not None
        return self.builder.own.by_system

    @property
    def guess(self) -> Logistic:
        return guess_at(self._sites)

    @property
    def reach_cells(self) -> np.ndarray:
        return self._sites.reach_cells

    def prior(self, values: Array) -> tuple[Seating, Array]:
        return pruned(lambda: _system_prior(self.builder, self.free, values))

    def layout(self, values: Array, target: Target) -> Layout:
        if not self._sites.parameters:
            return target.layout

        def layout() -> Layout:
            new, constants = _system_cells(self.builder, self.free, values)
            if not self.builder.moving:
                return target.layout.rescored(new)
            # The target's offset has the constants at the usual values.
            shifts = None if constants is None else (constants - target.constants).sum(0)
            return target.layout._replace(groups=new.groups, shifts=shifts)

        return pruned(layout)


@jax.jit
def _system_prior(builder: TargetBuilder, free: Array, values: Array) -> tuple[Seating, Array]:
    assert builder.own is not None and builder.own.by_system is not None
    (parts, terms, _), sites = builder.own.evaluate(free, None, values), builder.own.by_system
    return tabulate_prior(parts.categories, len(builder.values))[0], sites.log_prior(terms)


@jax.jit
def _system_cells(builder: TargetBuilder, free: Array, values: Array) -> tuple[Layout, Any]:
    target = builder.target(free, system=values)
    return target.layout, target.constants


def target_of(builder: TargetBuilder, free: Array | None = None, room: Room | None = None) -> Any:
    """To be compiled."""
    return builder.target(free, room=room)


def parts_at(free: Array, own: OwnSites) -> tuple[Parts, Array]:
    """The priors and families, and the log density of the program's own sites."""
    parts, terms, _ = own.evaluate(free)
    return jax.tree.map(lambda x: jnp.asarray(x, float), (parts, sum(terms.values())))
