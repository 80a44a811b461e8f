"""Values of each category that explain other data: integrated out, and drawn for the record."""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import log_softmax, logsumexp
from jaxtyping import Float

from ppl_crosscat.arrays import group_sizes, pick
from ppl_crosscat.errors import ProgramError
from ppl_crosscat.language.category_sites import AtValues, at_values
from ppl_crosscat.language.own_sites import OwnSites
from ppl_crosscat.loops import Stream, add, get, when
from ppl_crosscat.tables.posterior.state import State

_MOST_TERMS = 30_000_000  # nodes times objects
_ROUNDS, _TRIES = 4, 16  # of importance resampling


class CategoryIntegrals(NamedTuple):
    feature: Array  # in whose system the categories are
    log_weights: Float[Array, " nodes"]
    by_object: Float[Array, "objects nodes"]  # log likelihoods

    @classmethod
    def of(cls, own: OwnSites, free: Any, refinement: int) -> Self:
        assert own.by_category is not None
        found, (_, volumes) = _on_nodes(own, free, refinement), own.by_category.grid(refinement)
        log_weights = log_softmax(found.log_prior + volumes)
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
    return jax.vmap(partial(at_values, own, free))(jnp.asarray(nodes))


def drawn_by_object(
    stream: Stream, own: OwnSites, free: Any, state: State, refinement: int
) -> dict[str, Array]:
    """The sites' values in each object's category, drawn given the solution.

    Each try is a node, moved to anywhere in its cell. Iterated importance resampling corrects for
    the density's slope within the cells (Andrieu, Doucet and Holenstein 2010).
    """
    sites = own.by_category
    assert sites is not None
    integrals, slots = CategoryIntegrals.of(own, free, refinement), state.slots.categories
    sort, counts = integrals.sort(state), np.array(sites.nodes) * 2**refinement
    at = jax.vmap(partial(at_values, own, free))

    def of_category(slot: Array, terms: Array) -> Array:
        shape = _ROUNDS * _TRIES, len(counts) + 2
        uniforms = stream.part(slot).uniform(jnp.arange(math.prod(shape)).reshape(shape))
        below = jnp.cumsum(jnp.exp(terms - terms.max()))
        nodes = jnp.searchsorted(below, uniforms[:, 0] * below[-1])
        places = jnp.stack(jnp.unravel_index(nodes, tuple(counts)), -1) + uniforms[:, 2:] - 0.5
        values, volumes = sites.at(places, refinement)
        found = at(values)
        logs = found.log_prior + found.objects @ (sort == slot) + volumes - terms[nodes]
        kept = jnp.zeros((), int)
        for tries in np.arange(len(logs)).reshape(_ROUNDS, -1):
            options = jnp.append(kept, tries[1:])
            kept = options[pick(logs[options], uniforms[tries[0], 1])]
        return values[kept]

    found = at(jax.vmap(of_category)(jnp.arange(slots), integrals.terms(state))).values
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
