"""The sampler for large tables, against the same brute force as the collapsed one."""

import math
from dataclasses import asdict, replace
from functools import cache

import formulas
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
import variants
from broken import BLOCKED_MISTAKES, no_anchors
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from scipy import stats
from variants import VARIANTS, assert_follows, truth

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.runner import compiling
from ppl_crosscat.tables.blocked import objects
from ppl_crosscat.tables.blocked.ascent import Ascent
from ppl_crosscat.tables.blocked.sampler import BlockedSampler
from ppl_crosscat.tables.blocked.seats import Seats
from ppl_crosscat.tables.blocked.target import BlockedSolution
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.workflow.samplers import collapsed_sampler, table_sampler

nan = np.nan
PASS, FAIL = 1e-4, 1e-9
MOVES = {move.__name__: move for move in cc.BLOCKED_MOVES}
# Long enough for objects to be dealt in batches.
COLUMN = np.array([[1], [1], [0], [nan], [0], [1], [0]])
OF_OBJECTS = list(MOVES)[:3]


def chain_on(values, program=cc.crosscat, **arguments):
    model = read_program(program, cc.read_table(values), arguments)
    sampler = BlockedSampler(Posterior(model), cc.BLOCKED_MOVES)
    return sampler.chain(sampler.start(0, 0))


@cache
def case(name):
    """A target, and the posterior by brute force."""
    if name == "column":
        return chain_on(COLUMN, alpha=1.5).target, oracle.posterior(COLUMN, alpha_categories=1.5)
    return chain_on(VARIANTS[name].values, VARIANTS[name].program).target, truth(name)[1]


EVERY_TIME = {"batched_system_splits": {"rate": 1.0}, "resort_objects": {"rate": math.inf}}


def after_moving(name, case_name, count, steps):
    """Apply a move to independent posterior draws, which must then still be posterior draws."""
    (target, posterior), rng = case(case_name), np.random.default_rng(0)
    system = cache(lambda sort: target.system(np.array(sort, np.int32)))
    solutions, outcomes, moved = list(posterior), [], 0
    for index in rng.choice(len(solutions), count, p=list(posterior.values())):
        homes, sorts = solutions[index]
        solution = BlockedSolution(np.array(homes), tuple(map(system, sorts)))
        for _ in range(steps):
            solution = MOVES[name](rng, target, solution, **EVERY_TIME.get(name, {}))[0]
        outcomes.append(oracle.solution(solution.homes, [s.labels for s in solution.systems]))
        moved += outcomes[-1] != solutions[index]
    # Standing still would pass too.
    assert moved > 0.1 * count
    return oracle.goodness_of_fit(outcomes, posterior), oracle.by_counts(outcomes, posterior)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "case_name"),
    [
        *((name, "column") for name in OF_OBJECTS),
        *((name, "Pitman-Yor") for name in MOVES if name != "resort_objects"),
        *((name, "mixed and finite") for name in ("blocked_objects", "batched_system_splits")),
    ],
)
def test_move_leaves_the_posterior_invariant(name, case_name):
    assert min(after_moving(name, case_name, 2000, 2)) > PASS


@pytest.mark.slow
@pytest.mark.parametrize("mistake", BLOCKED_MISTAKES)
def test_a_broken_move_is_caught(monkeypatch, mistake):
    name, case_name, apply = BLOCKED_MISTAKES[mistake]
    apply(monkeypatch)
    assert min(after_moving(name, case_name, 2000, 2)) < FAIL


@pytest.mark.parametrize("mistake", [None, no_anchors], ids=["right", "no anchors"])
def test_sizes_keep_their_prior_among_more_objects_than_can_be_enumerated(monkeypatch, mistake):
    target, rng = chain_on(np.full((40, 1), nan), alpha=1.0).target, np.random.default_rng(0)
    if mistake:
        mistake(monkeypatch)
    changes = []
    for _ in range(500):
        labels = [0]
        for seated in range(1, 40):  # the Chinese restaurant process, with an alpha of 1
            labels.append([*labels, max(labels) + 1][rng.integers(seated + 1)])
        start = end = BlockedSolution(
            np.zeros(1, int), (target.system(np.array(labels, np.int32)),)
        )
        for _ in range(8):
            end = objects.blocked_objects(rng, target, end)[0]
        changes.append(end.systems[0].sizes.max() - start.systems[0].sizes.max())
    p_value = stats.ttest_1samp(changes, 0).pvalue
    assert p_value < FAIL if mistake else p_value > PASS


def test_dealing_gives_every_sort_the_probability_that_it_states():
    target, rng, everything = case("column")[0], np.random.default_rng(0), np.ones(1, bool)
    order, sorts = np.arange(len(COLUMN)), oracle.partitions(len(COLUMN))
    stated = {s: math.exp(target.deal(rng, everything, order, np.array(s))[1]) for s in sorts}
    assert sum(stated.values()) == pytest.approx(1) and min(stated.values()) > 0
    dealt = [tuple(target.deal(rng, everything, order)[0].labels) for _ in range(4000)]
    assert oracle.goodness_of_fit(dealt, stated) > PASS


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.integers(260, 380), st.integers(1, 8), st.integers(1, 15))
def test_passes_over_several_chunks_agree_with_equation_8(seed, n_objects, n_features, n_groups):
    rng = np.random.default_rng(seed)
    values = rng.choice([0, 1, nan], (n_objects, n_features))
    target, own = chain_on(values).target, np.ones(n_features, bool)
    first, second = rng.integers(n_groups, size=(2, n_objects), dtype=np.int32)
    system = target.system(second, target.system(first))
    expected = oracle.log_joint(values, [0] * n_features, [second])
    assert target.log_joint(BlockedSolution(np.zeros(n_features, int), (system,))) == pytest.approx(
        expected
    )
    order = rng.permutation(n_objects)
    dealt, weight = target.weighed(rng, own, order)
    assert_allclose(dealt.totals, target.system(dealt.labels).totals)
    assert weight == pytest.approx(target.weighed(rng, own, order, dealt)[1], abs=1e-3)


@pytest.mark.parametrize(
    ("family", "usual", "odd"),
    [
        (cc.Normal(0, 1), 0, [9999]),
        (cc.Normal(0, 1), 0, [1e8, -3e8, 1.0001e8]),
        (cc.Normal(0, 1), 0, [1e8, 1.0001e8]),
        (cc.Normal(0, 1, weight=1e-10), 1e4, []),
        (cc.GammaPoisson(1, 1e-6), 3, [2e6, 2.2e6]),
    ],
    ids=["outlier", "far outliers", "on one side", "uncentred", "large counts"],
)
def test_slopes_give_the_likelihood_of_badly_scaled_cells(x64, family, usual, odd):
    ordinary = usual + np.arange(-3.0, 4)
    cells = np.append(ordinary, odd)
    target = chain_on(cc.read_table(cells[:, None], not_missing=True), variants.edit(family)).target
    system = target.system(np.int32([0] * 4 + [1] * 3 + [2] * len(odd)))
    (block,), key = target.columns.blocks, jax.random.key(0)
    totals = system.totals.reshape(len(system.sizes), *block.probes.shape).swapaxes(0, 1)
    expected = family.likelihood(**family.draw_posterior(key, totals)).log_prob(
        cells[:, None, None]
    )
    found = np.einsum("sn,sk->nk", family.statistics(cells), block.draw_slopes(key, totals)[..., 0])
    assert_allclose(found + family.log_constant(cells)[:, None], expected[..., 0], 1e-6, 1e-6)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=9), st.floats(0.1, 5), st.floats(0, 0.9))
def test_seats_are_the_priors(labels, alpha, discount):
    labels = oracle.renumbered(labels)
    for prior, expected in (
        (cc.PitmanYor(alpha, discount), formulas.pitman_yor(alpha, discount)),
        (cc.FiniteDirichlet(3, alpha), formulas.finite(3, alpha)),
    ):
        assert Seats.of(prior).log_prob(np.bincount(labels)) == pytest.approx(expected(labels))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["values of their own", "ratings on several scales", "normal for each feature", "learned"],
)
def test_chains_reach_the_posterior(name):
    (program, values, *_), (log_evidence, posterior) = VARIANTS[name], truth(name)
    fit = cc.fit(values, program, moves=cc.BLOCKED_MOVES, chains=1, warmup=400, draws=3000)
    draws = fit.run.draws
    assert_follows(draws, posterior)
    if name != "learned":
        for draw in (fit.best_draw, *draws[0, :20]):
            share = posterior[oracle.solution(draw.systems, draw.categories)]
            assert draw.log_joint == pytest.approx(log_evidence + math.log(share))
        return
    sizes = {solution: variants.sizes_of(*solution) for solution in posterior}
    means = {
        own: math.exp(variants.over_alpha(own, 1) - variants.over_alpha(own))
        for own in sizes.values()
    }
    alpha = sum(p * means[sizes[solution]] for solution, p in posterior.items())
    assert abs(oracle.z_scores(draws.values["alpha"], alpha, 20)) < 4
    assert_allclose(
        collapsed_sampler(fit.read_model).log_joints(draws[0, :5]), draws.log_joint[0, :5]
    )


def planted(n_objects, seed=0, rates=None):
    """Three systems of 4 categories, each with 20 features, and a tenth of the cells missing."""
    rng, systems = np.random.default_rng(seed), np.arange(60) % 3
    sorts = rng.integers(4, size=(3, n_objects))
    rates = rng.beta(0.25, 0.25, (60, 4)) if rates is None else rates
    values = rng.random((n_objects, 60)) < np.take_along_axis(rates, sorts[systems], 1).T
    return np.where(rng.random(values.shape) < 0.1, nan, values), systems, sorts


def test_a_search_unites_three_systems_of_which_no_two_are_related():
    """Each pattern is the exclusive or of the other two, so merging a pair gains nothing."""
    patterns, kinds = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]]), np.arange(60) // 3 % 3
    values, systems, sorts = planted(3000, rates=0.02 + 0.96 * patterns[kinds])
    target, apart = (
        chain_on(values).target,
        [pattern[sort] for sort in sorts for pattern in patterns],
    )
    start = BlockedSolution(
        3 * systems + kinds, tuple(target.system(x.astype(np.int32)) for x in apart)
    )
    found = Ascent(np.random.default_rng(0), target).from_solution(start).solution()
    assert_equal(found.homes, systems)


@pytest.fixture(scope="module")
def large():
    return cc.fit(planted(3000)[0], warmup=5, draws=20)


def test_a_large_table_takes_this_path_and_every_chain_finds_its_systems(large):
    values, systems, sorts = planted(3000)
    assert large.settings.path[0] == "category: blocked Gibbs"
    for draw in large.run.draws[:, -1]:
        assert oracle.renumbered(draw.systems) == tuple(systems)
        for found, sort in zip(draw.categories, sorts, strict=False):
            assert stats.contingency.crosstab(found, sort).count.max(1).sum() > 0.97 * len(sort)
    best = oracle.solution(large.best_draw.systems, large.best_draw.categories)
    assert large.best.log_joint == pytest.approx(oracle.log_joint(values, *best))
    assert large.best.log_joint >= large.run.draws.log_joint.max()
    assert "3 systems" in cc.describe(large)


def test_a_saved_fit_extends_as_a_longer_run_would(large, tmp_path):
    cc.fit(large.table, warmup=5, draws=12).save(tmp_path / "fit.nc")
    assert_equal(asdict(cc.load(tmp_path / "fit.nc").extend(8).run), asdict(large.run))


@pytest.mark.slow
def test_a_similar_table_and_other_arguments_compile_nothing(large):
    misses = compiling._compile_built_in.cache_info
    cc.fit(large.table, warmup=5, draws=20)
    before = misses().misses
    cc.fit(planted(2700, 1)[0][:, :57], None, {"alpha": 2, "delta": 0.4}, warmup=5, draws=5, seed=1)
    assert misses().misses == before


def test_categories_beyond_the_first_slots_are_found():
    prototypes = np.random.default_rng(0).integers(2, size=(20, 60))
    fit = cc.fit(np.tile(prototypes, (140, 1)), "single_system", chains=1, warmup=3, draws=3)
    assert [len(system.categories) for system in fit.best.systems] == [20]
    assert fit.truncation.slots == (1, 32)


class NoPosterior(cc.BetaBernoulli):
    """The posterior that it inherits is for another prior."""

    def prior(self):
        return {"rate": dist.Beta(3.0, 0.5)}

    def log_marginal(self, totals):
        return cc.BetaBernoulli(3.0, 0.5).log_marginal(totals)


def with_a_factor(table):
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), within=systems)
    numpyro.factor("near", 1.0 * (systems.assignments[0] == systems.assignments[1]))
    cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (variants.edit(categories=cc.Known({"object1": "a"}, cc.DirichletProcess(1))), "known"),
        (variants.edit(NoPosterior(0.25)), "has no posterior"),
        (variants.moving, "depend on learned values"),
        (with_a_factor, "'near' depends on the assignments"),
        (cc.complete_attention, "not a plain partition"),
    ],
)
def test_what_it_cannot_run_goes_to_the_collapsed_sampler_or_is_refused(program, reason):
    model = read_program(program, cc.read_table(planted(10_001)[0][:, :3]), {})
    with pytest.raises(cc.InputError, match=f"{reason}.*limited to 10,000 objects"):
        table_sampler(model)
    with pytest.raises(cc.ProgramError, match=reason):
        table_sampler(model, cc.BLOCKED_MOVES)
    smaller = replace(model, table=cc.read_table(planted(3000)[0][:, :3]))
    assert cc.gibbs_objects in table_sampler(smaller).moves


def test_the_two_kinds_of_move_cannot_be_mixed():
    with pytest.raises(cc.InputError, match="gibbs_features cannot share a sweep"):
        cc.fit("bugs_2", moves=["blocked_objects", cc.gibbs_features])


def test_what_would_not_fit_in_memory_is_refused_with_an_estimate(large, monkeypatch):
    monkeypatch.setattr("ppl_crosscat.runner.memory.available_memory", lambda: 50e6)
    with pytest.raises(cc.InputError, match=r"needs about \d+ MB of memory, and 50 MB is"):
        cc.fit(large.table, draws=700)
    with pytest.raises(cc.InputError, match=r"3,000 by 3,000 objects needs about 0\.2 GB"):
        large.same_category()
    assert large.same_system().shape == (60, 60)
