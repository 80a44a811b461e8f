"""Values of each category that explain other data: integrated out, and drawn for the record."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import log_softmax, logsumexp
from jaxtyping import Float

from ppl_crosscat.arrays import group_sizes, look_up, pick, select
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.category_sites import AtValues, at_values
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.loops import Stream, add, get, when
from ppl_crosscat.tables.posterior.state import State

_MOST_TERMS = 30_000_000  # nodes times objects
_STEPS = 8  # that take a draw off its node


class CategoryIntegrals(NamedTuple):
    feature: Array  # in whose system the categories are
    log_weights: Float[Array, " nodes"]
    by_object: Float[Array, "objects nodes"]  # log likelihoods

    @classmethod
    def of(cls, own: OwnSites, free: Any, refinement: int) -> Self:
        assert own.by_category is not None
        found, (_, widths) = _on_nodes(own, free, refinement), own.by_category.grid(refinement)
        log_weights = log_softmax(found.log_prior + np.log(widths).sum(1))
        return cls(jnp.int32(own.by_category.feature), log_weights, found.objects.T)

    def sort(self, state: State) -> Array:
        return get(state.categories, get(state.systems, self.feature))

    def terms(self, state: State) -> Float[Array, "category_slots nodes"]:
        """The log joint of each category's values and data."""
        sort, start = self.sort(state), jnp.tile(self.log_weights, (state.slots.categories, 1))
        return lax.fori_loop(
            0, len(sort), lambda i, x: add(x, get(self.by_object, i), get(sort, i)), start
        )

    def __call__(self, state: State) -> Array:
        """log p(the data | the solution)."""
        terms, sizes = self.terms(state), group_sizes(self.sort(state), state.slots.categories)

        def plus(slot: Array, total: Array) -> Array:
            return when(get(sizes, slot) > 0, lambda x: x + logsumexp(get(terms, slot)), total)

        return lax.fori_loop(0, len(sizes), plus, jnp.zeros(()))


def _on_nodes(own: OwnSites, free: Any, refinement: int) -> AtValues:
    sites = own.by_category
    assert sites is not None
    nodes = sites.grid(refinement)[0]
    if len(nodes) * len(own.table.objects) > _MOST_TERMS:
        raise ProgramError(
            f"No grid is fine enough for site {next(iter(sites.rows))!r}. Run the program on the "
            "general sampler, with moves=cc.GENERAL_MOVES."
        )
    return jax.vmap(partial(at_values, own, free))(nodes)


def drawn_by_object(
    stream: Stream, own: OwnSites, free: Any, state: State, refinement: int
) -> dict[str, Array]:
    """The sites' values in each object's category, drawn given the solution."""
    sites = own.by_category
    assert sites is not None
    integrals, slots = CategoryIntegrals.of(own, free, refinement), state.slots.categories
    sort, node = (
        integrals.sort(state),
        pick(integrals.terms(state), stream.uniform(jnp.arange(slots))),
    )
    values, widths = (look_up(jnp.asarray(x), node) for x in sites.grid(refinement))
    at, members = jax.vmap(partial(at_values, own, free)), sort == jnp.arange(slots)[:, None]

    def step(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Metropolis. The first step is always taken, and spreads the draw over its node's cell."""
        (old, before), uniform = carry, stream.part(number).uniform
        shift = uniform(slots + jnp.arange(old.size).reshape(old.shape)) - 0.5
        found = at(new := old + jnp.where(number == 0, 1, 4) * widths * shift)
        after = found.log_prior + jnp.where(members, found.objects, 0).sum(1)
        accept = jnp.log(uniform(jnp.arange(slots))) < after - before
        return select(accept[:, None], new, old), jnp.where(accept, after, before)

    found = at(lax.fori_loop(0, _STEPS, step, (values, jnp.full(slots, -jnp.inf)))[0]).values
    return {name: sites.by_item(name, found[name], sort) for name in sites.sites}


def left_out(own: OwnSites, free: Any, state: State, refinement: int) -> dict[str, Array]:
    """log p(data point | the solution, the other points), for each site that is explained."""
    sites = own.by_category
    assert sites is not None
    integrals, found = CategoryIntegrals.of(own, free, refinement), {}
    terms = integrals.terms(state)[integrals.sort(state)]
    for name, points in _on_nodes(own, free, refinement).points.items():
        counted = jnp.where(own.omitted.get(name, False), 0, points)
        others = jnp.moveaxis(terms[sites.objects[name]], -1, 0) - counted
        found[name] = logsumexp(others + points, 0) - logsumexp(others, 0)
    return found
