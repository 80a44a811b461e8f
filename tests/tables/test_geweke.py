"""Geweke's test, on a table too large to enumerate by brute force.

Solutions and tables drawn by the NumPyro program must keep their distribution when sweeps
alternate with fresh tables. So this also ties the sampler to the program as written.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from broken import MISTAKES
from libraries import eager, library_of
from numpyro.infer import Predictive

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.loops import fusing
from ppl_crosscat.tables.collapsed.moves.catalogue import BUILT_IN_MOVES
from ppl_crosscat.tables.posterior.moves import sweep
from ppl_crosscat.tables.posterior.target import build_target

N_OBJECTS, N_FEATURES, REPLICATES, ROUNDS = 7, 6, 4000, 10
ARGUMENTS = {"alpha_systems": 1.2, "alpha_categories": 0.8, "delta": 0.3}
TABLE = cc.read_table(np.zeros((N_OBJECTS, N_FEATURES))).blank()
MISSING = np.add.outer(np.arange(N_OBJECTS), np.arange(N_FEATURES)) % 5 == 0


@cache
def from_prior(seed):
    draw = Predictive(cc.crosscat, num_samples=REPLICATES)
    sites = draw(jax.random.key(seed), TABLE, **ARGUMENTS)

    def state(systems, categories):
        full = cc.State(systems.astype("int32"), categories.astype("int32"), 64).canonical()
        return cc.State(full.systems, full.categories[:N_FEATURES], N_OBJECTS)

    return jax.jit(jax.vmap(state))(sites["system"], sites["category"]), sites["cells"] * 1.0


def new_cells(key, state):
    """A Polya urn for each category and feature."""
    own = state.categories[state.systems].T
    uniform, cells = jax.random.uniform(key, own.shape), []
    for i in range(N_OBJECTS):
        alike = [own[j] == own[i] for j in range(i)]
        ones = sum(same & cell for same, cell in zip(alike, cells, strict=True))
        cells.append(
            uniform[i] < (ones + ARGUMENTS["delta"]) / (sum(alike) + 2 * ARGUMENTS["delta"])
        )
    return jnp.stack(cells) * 1.0


def summaries(state, cells):
    own = state.categories[state.systems]
    together, alike = own[:, :, None] == own[:, None, :], cells.T[:, :, None] == cells.T[:, None, :]
    n_systems = state.systems.max() + 1
    same_system = state.systems[:, None] == state.systems
    pair_agrees = (cells[:, :, None] == cells[:, None, :]).mean(0)
    return jnp.array(
        [
            n_systems,
            n_systems == 1,
            same_system.mean(),
            (own.max(1) + 1).mean(),
            (state.categories.max(1) + 1).sum() - (N_FEATURES - n_systems),
            together.mean(),
            (together & alike).mean(),
            (same_system * (pair_agrees - 0.5) ** 2).mean(),
        ]
    )


def largest_z(moves, rounds=ROUNDS):
    model = read_program(cc.crosscat, TABLE, ARGUMENTS)
    parts = *model.parts[:2], *model.parts.families
    # Any library is valid, even one scored on another table.
    library = library_of(build_target(*parts, TABLE.values), from_prior(0)[0], 64)
    moves = [eager(move, library) for move in moves]

    @fusing()
    def alternate(carry, key):
        # The sweep comes last, or a move that ignored the cells would pass.
        state, (move_key, cells_key) = carry[0], jax.random.split(key)
        cells = new_cells(cells_key, state)
        target = build_target(*parts, jnp.where(MISSING, jnp.nan, cells))
        return (sweep(moves, move_key, target, state)[0].canonical(), cells), None

    def replicate(start):
        return summaries(*jax.lax.scan(alternate, start[1], jax.random.split(start[0], rounds))[0])

    keys = jax.random.split(jax.random.key(2), REPLICATES)
    ends = np.asarray(jax.lax.map(replicate, (keys, from_prior(0))))
    prior = np.asarray(jax.vmap(summaries)(*from_prior(1)))
    return np.abs(
        (ends.mean(0) - prior.mean(0)) / np.sqrt((ends.var(0) + prior.var(0)) / REPLICATES)
    ).max()


@pytest.mark.slow
def test_the_sampler_passes(x64):
    assert largest_z(cc.DEFAULT_MOVES) < 4


@pytest.mark.slow
# No exchange of items changes a solution's prior, so this test cannot see a wrong one.
@pytest.mark.parametrize("name", [name for name in MISTAKES if name != "swap_pairs"])
def test_a_broken_move_fails(x64, monkeypatch, name):
    MISTAKES[name](monkeypatch)
    # A jump fires only when the sorts are in its library, so it needs more rounds to act.
    rounds = 8 * ROUNDS if name == "jump_systems" else ROUNDS
    assert largest_z([BUILT_IN_MOVES[name]], rounds) > 4
