"""Each move against brute-force enumeration."""

from functools import cache, partial

import jax
import numpy as np
import oracle
import pytest
from broken import MISTAKES
from libraries import eager, library_of

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.loops import fusing
from ppl_crosscat.runner import compiling
from ppl_crosscat.tables.collapsed.moves.catalogue import BUILT_IN_MOVES
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.posterior import Posterior

nan = np.nan
CASES = {
    "paper": (np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1.0]]), {}),
    "missing": (
        np.array([[1, nan, 0], [1, 0, nan], [nan, 1, 1], [0, 0, 1]]),
        {"alpha_systems": 2.0, "alpha_categories": 1.3, "delta": 0.1},
    ),
    "flat": (
        np.array([[1, 1, nan], [1, 1, nan], [1, 0, nan], [1, 0, nan]]),
        {"alpha_systems": 0.8, "alpha_categories": 3.0, "delta": 2.0},
    ),
}
# A right sampler fails one test in 10,000; a broken one must miss by far more.
PASS, FAIL = 1e-4, 1e-9
N_STATES = 30_000


@cache
def exact(case):
    values, arguments = CASES[case]
    return oracle.posterior(values, **arguments)


@partial(jax.jit, static_argnums=0)
@fusing()
def repeat(move, key, target, states):
    def run(start):
        def step(state, key):
            return move(key, target, state)

        return jax.lax.scan(step, start[1], jax.random.split(start[0], 4))

    return jax.lax.map(run, (jax.random.split(key, N_STATES), states))


def after_moving(move, case):
    """Apply a move to independent posterior draws, which must then still be posterior draws."""
    values, arguments = CASES[case]
    solutions, rng = list(exact(case)), np.random.default_rng(0)
    chosen = rng.choice(len(solutions), N_STATES, p=list(exact(case).values()))
    systems = np.array([s for s, _ in solutions], np.int32)[chosen]
    sorts = np.array([[*w, *[(0,) * 4] * (3 - len(w))] for _, w in solutions], np.int32)[chosen]
    model = read_program(cc.crosscat, cc.read_table(values), arguments)
    target = jax.jit(target_of)(Posterior(model).builder())
    move = eager(move, library_of(target, cc.State(systems[:300], sorts[:300], 4), 12))
    end, info = repeat(move, jax.random.key(0), target, cc.State(systems, sorts, 4))
    outcomes = map(oracle.solution, end.systems.tolist(), end.categories.tolist())
    return oracle.goodness_of_fit(outcomes, exact(case)), end, info


OF_PARTITIONS = [name for name in BUILT_IN_MOVES if name != "metropolis_system_values"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", OF_PARTITIONS)
def test_move_leaves_the_posterior_invariant(x64, name, case):
    p_value, end, info = after_moving(BUILT_IN_MOVES[name], case)
    assert p_value > PASS
    # Standing still would pass too, so the move must also be seen to move.
    assert 0.05 < info.accepted.sum() / info.proposed.sum() < 1
    assert not info.out_of_systems.any() and not info.out_of_categories.any()
    unused = np.asarray(end.system_sizes()) == 0
    assert not np.asarray(end.categories)[unused].any()


@pytest.mark.parametrize("name", OF_PARTITIONS)
def test_a_broken_move_is_caught(x64, monkeypatch, name):
    MISTAKES[name](monkeypatch)
    assert after_moving(BUILT_IN_MOVES[name], "paper")[0] < FAIL


ERGODIC = {
    "objects and Gibbs features": ["gibbs_objects", "gibbs_features"],
    "the paper's sampler": ["gibbs_objects", "metropolis_features"],
    "split-merge and Gibbs features": ["split_merge_categories", "gibbs_features"],
    "objects and system split-merge": ["gibbs_objects", "split_merge_systems"],
    "objects and jumps": ["gibbs_objects", "jump_systems"],
    "default": None,
}


def chain_p_value(values, model, arguments, probabilities, moves):
    # Chi-squared needs independent draws, so moves that seldom fire are thinned further.
    seldom = moves is not None and moves[-1].endswith("_systems")
    fit = cc.fit(
        values,
        model,
        arguments,
        moves=moves,
        warmup=15_000 if seldom else None,
        draws=1500,
        thin=300 if seldom else 30,
    )
    draws = fit.run.draws.flat()
    return oracle.goodness_of_fit(
        map(oracle.solution, draws.systems, draws.categories), probabilities
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moves", "case"), [*((name, "missing") for name in ERGODIC), ("default", "paper")]
)
def test_chains_reach_the_posterior(moves, case):
    (values, arguments), moves = CASES[case], ERGODIC[moves]
    assert chain_p_value(values, "crosscat", arguments, exact(case), moves) > PASS


@pytest.mark.parametrize("moves", [["gibbs_objects"], ["split_merge_categories"], None])
def test_a_single_system_is_sampled_correctly(moves):
    values = CASES["missing"][0]
    probabilities = oracle.posterior(values, alpha_systems=0, alpha_categories=1.3, delta=0.6)
    arguments = {"alpha": 1.3, "delta": 0.6}
    assert chain_p_value(values, "single_system", arguments, probabilities, moves) > PASS


@pytest.mark.slow
def test_a_delta_for_each_feature_is_sampled_correctly():
    values, arguments = CASES["paper"][0], {"delta": np.array([0.05, 1.0, 4.0])}
    probabilities = oracle.posterior(values, **arguments)
    assert chain_p_value(values, "crosscat", arguments, probabilities, None) > PASS


def test_new_parameters_and_seeds_do_not_retrace():
    misses = []
    table = cc.read_table("animals").values[:19, :23]  # a shape that no other test compiles
    for seed, alpha in enumerate([0.5, 0.05, 1.0]):
        cc.fit(table, None, {"alpha": alpha}, moves=["gibbs_objects"], warmup=0, draws=5, seed=seed)
        misses.append(compiling._compile_built_in.cache_info().misses)
    assert len(set(misses)) == 1
