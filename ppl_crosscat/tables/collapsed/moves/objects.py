"""Collapsed Gibbs sampling of the objects' categories."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.arrays import append, first_empty, group_sizes, look_up, matches, pick
from ppl_crosscat.tables.posterior.moves import APART, MoveInfo, by_system, screen
from ppl_crosscat.tables.posterior.state import State
from ppl_crosscat.tables.posterior.target import Target


def gibbs_objects(key: Array, target: Target, state: State) -> tuple[State, MoveInfo]:
    """Redraw each object's category, in every system (the paper's Equation 7).

    Leaves p(categories | systems, table) invariant. Each draw is from the full conditional,
    so the acceptance ratio is 1; under a factor t, it is a proposal with the ratio t(new) / t(old).
    """
    return scan_objects(pick, key, target, state)


def scan_objects(
    choose: Callable[[Array, Array], Array],
    key: Array,
    target: Target,
    state: State,
    frozen: Array | None = None,
) -> tuple[State, MoveInfo]:
    """Reseat the objects in turn by `choose(log weights, uniform)`, except where `frozen`.

    Systems are independent given the features' assignments, so all move in the same step.
    """
    n_systems, n_slots = state.slots
    if n_slots == 1:
        return state, MoveInfo()
    used = state.system_sizes() > 0
    free = jnp.broadcast_to(used[:, None], state.categories.shape)
    if frozen is not None:
        free &= ~frozen
    if target.known_objects is not None:
        free &= ~(target.bound(state)[:, None] & target.known_objects.mask)
    add_up = by_system(state)
    slot = jnp.arange(n_slots, dtype=jnp.int32)
    cells = target.statistics.swapaxes(0, 1)
    fit_alone = add_up(target.cells.log_marginal(cells).T).T

    def step(carry: tuple, row: tuple[Array, ...]) -> tuple[tuple, Array]:
        totals, sizes, weighed = carry
        index, cell, old, alone, uniform, moves = row

        def placed(labels: Array) -> Array:
            return jnp.where(look_up(labels, state.systems) == slot[:, None, None], cell, 0)

        def score(k: Array, fit: Array) -> Array:
            others = look_up(totals, k) - jnp.where(own == k, cell, 0)
            scores = add_up(target.cells.log_predictive(others, cell))
            return lax.dynamic_update_index_in_dim(fit, scores, k, 0, allow_negative_indices=False)

        own, sizes = look_up(old, state.systems), sizes - matches(old, n_slots)
        # Stopping at the last slot in use makes spare slots almost free.
        in_use = jnp.where(sizes > 0, slot + 1, 0).max()
        fit = lax.fori_loop(0, in_use, score, jnp.zeros((n_slots, n_systems)))
        choice = choose(target.categories.options(sizes) + append(fit.T, alone), uniform)
        fresh = jnp.where(matches(old, n_slots), sizes, 0).sum(-1) == 0
        new = jnp.where(choice < n_slots, choice, jnp.where(fresh, old, first_empty(sizes)))
        new = jnp.where(moves, new, old)
        if target.log_factor is not None:
            proposed = weighed[0].categories.at[:, index].set(new)
            weighed = screen(target.log_factor, jax.random.fold_in(key, index), weighed, proposed)
            new = weighed[0].categories[:, index]
        totals = lax.cond(
            (new != old).any(), lambda x: x - placed(old) + placed(new), lambda x: x, totals
        )
        return (totals, sizes + matches(new, n_slots), weighed), new

    uniforms, weighed = jax.random.uniform(key, state.categories.shape), None
    if target.log_factor is not None:
        key, weighed = jax.random.fold_in(key, APART), (state, target.log_factor(state))
    start = target.own_totals(state), group_sizes(state.categories, n_slots), weighed
    index = jnp.arange(len(fit_alone))
    rows = index, target.statistics, state.categories.T, fit_alone, uniforms.T, free.T
    _, new = lax.scan(step, start, rows)
    changed = ((state.categories != new.T) & used[:, None]).sum()
    info = MoveInfo(used.sum() * len(new), changed, out_of_categories=(new == n_slots).any())
    return state.replace(categories=new.T), info
