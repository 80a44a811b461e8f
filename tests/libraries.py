"""Libraries for testing `jump_systems` without a warm-up."""

from dataclasses import replace

import jax
import numpy as np

import ppl_crosscat as cc
from ppl_crosscat.tables.collapsed.moves.jump import tabulate
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import collect_pool, collect_sets


def library_of(target, states, capacity):
    """A pool too small for every sort, so that some systems are in it and some are not."""
    states = jax.vmap(lambda state: state.canonical())(states)
    visits = np.ones(len(states.systems))
    draws = Draws.from_slots(np.asarray(states.systems), np.asarray(states.categories), visits)
    if states.system_values is not None:
        values = np.take_along_axis(states.system_values, draws.systems[..., None], 1)
        draws = replace(draws, system_values=values)
    pool = collect_pool(draws, visits, capacity)
    sets = collect_sets(draws, visits, pool)
    return jax.jit(tabulate, static_argnums=3)(target, pool, sets, states.category_slots)


def eager(move, library):
    """The move with that library, or tried in every sweep, under a new identity so that no
    compiled copy of it is reused."""
    own = {cc.jump_systems: {"library": library}, cc.split_merge_systems: {"rate": 1.0}}
    return lambda key, target, state: move(key, target, state, **own.get(move, {}))
