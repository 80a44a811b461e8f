"""The rival accounts against brute force."""

import itertools
from functools import cache, partial

import accounts
import jax
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp, softmax

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.similarity import INDICES, feature_similarity
from ppl_crosscat.tables.attention.posterior import Ignoring
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.library import collect_pool
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.procedures import runs, sampled
from ppl_crosscat.tables.summaries import same_category_traces

BUGS = cc.read_table("bugs_3_2")
STOPS = [{}, {"stop": "size"}, {"stop": "size", "choice": "stochastic"}]
SEARCHES = [
    {"index": index, "linkage": linkage, **stop}
    for index, linkage, stop in itertools.product(INDICES, ("average", "maximum"), STOPS)
]
PROCEDURES = [
    "subset_attention",
    "subset_search",
    "recategorization",
    "features_first",
    "relaxed_importance",
]
VARIANTS = [
    *((name, {}) for name in PROCEDURES),
    *(("subset_attention", {"weighting": way}) for way in ("size", "joint")),
    ("subset_attention", {"max_size": 2}),
    *(("subset_search", search) for search in SEARCHES),
    ("recategorization", {"cutoffs": [0.05]}),
]
SMALL = np.array([[1, 1, 0], [1, 0, np.nan], [0, 1, 1], [0, 0, 1.0]])


@cache
def brute(name="bugs_3_2"):
    return accounts.Brute(cc.read_table(name).values)


def assert_matches(fit, truth, outcomes):
    assert list(map(tuple, fit.sorts()[0])) == truth.sorts
    assert fit.sorts()[1] == pytest.approx(truth.sort_probability(outcomes), abs=1e-10)
    by_feature = fit.sorts(fit.table.features[-1])[1]
    assert by_feature == pytest.approx(
        truth.sort_probability(outcomes, truth.features[-1]), abs=1e-10
    )
    assert fit.same_system().to_numpy() == pytest.approx(truth.same_system(outcomes))
    assert fit.n_systems() @ fit.n_systems().index == pytest.approx(
        sum(len(s) * p for (s, _), p in outcomes.items())
    )


@pytest.mark.parametrize(("name", "arguments"), VARIANTS, ids=str)
def test_an_exact_procedure_matches_brute_force(name, arguments):
    fit = cc.fit(BUGS, name, arguments, method="exact", draws=5)
    assert_matches(fit, brute(), getattr(brute(), name)(**arguments))
    assert fit.log_evidence is None


@pytest.mark.parametrize("table", ["bugs_3_3", "bugs_2"])
@pytest.mark.parametrize("name", PROCEDURES[1:4])
def test_ties_are_broken_evenly(name, table):
    fit = cc.fit(table, name, method="exact", draws=5)
    assert_matches(fit, brute(table), getattr(brute(table), name)())


@pytest.mark.slow
@settings(max_examples=25)
@given(
    arrays(float, (4, 3), elements=st.sampled_from([0, 1, 1, np.nan])),
    st.sampled_from(VARIANTS),
    st.floats(0.1, 3),
    st.floats(0.1, 3),
)
def test_procedures_match_brute_force_on_any_table(values, variant, alpha, delta):
    (name, arguments), truth = variant, accounts.Brute(values, alpha, delta)
    fit = cc.fit(
        values, name, {**arguments, "alpha": alpha, "delta": delta}, method="exact", draws=5
    )
    assert_matches(fit, truth, getattr(truth, name)(**arguments))


@given(arrays(float, (6, 3), elements=st.sampled_from([0, 1, 2, np.nan])), st.sampled_from(INDICES))
def test_the_indices_count_pairs(values, index):
    expected = [[accounts.similarity(index, x, y) for y in values.T] for x in values.T]
    assert feature_similarity(cc.read_table(values), index) == pytest.approx(np.array(expected))


def largest_z(fit, truth, outcomes):
    pairs, sorts = np.column_stack(np.triu_indices(8, 1)), np.array(truth.sorts)
    expected = truth.sort_probability(outcomes) @ (sorts[:, pairs[:, 0]] == sorts[:, pairs[:, 1]])
    return np.abs(oracle.z_scores(same_category_traces(fit.run.draws, pairs), expected)).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [*((name, {}) for name in PROCEDURES), ("subset_search", SEARCHES[-1])],
    ids=str,
)
def test_a_sampled_procedure_matches_brute_force(name, arguments):
    fit, outcomes = cc.fit(BUGS, name, arguments), getattr(brute(), name)(**arguments)
    assert fit.diagnostics.converged
    # The largest of 28 t statistics on 39 degrees of freedom passes 4.5 once in 600 times.
    assert largest_z(fit, brute(), outcomes) < 4.5
    assert fit.same_system().to_numpy() == pytest.approx(brute().same_system(outcomes), abs=0.035)


def test_relaxed_draws_without_their_weights_are_caught(monkeypatch):
    monkeypatch.setattr(
        "ppl_crosscat.tables.procedures.outcomes.softmax", lambda x, axis: 1 + 0 * x
    )
    assert largest_z(cc.fit(BUGS, "relaxed_importance"), brute(), brute().relaxed_importance()) > 6


@pytest.mark.parametrize("broken", [False, True])
def test_redrawing_in_the_pool_leaves_the_posterior_invariant(x64, broken):
    truth, rng = accounts.Brute(SMALL), np.random.default_rng(0)
    sorts, chance = np.array(truth.sorts, np.int32), softmax(truth.scores([0, 2]))
    model = read_program(cc.single_system, cc.read_table(SMALL), {})
    target = jax.jit(target_of)(Posterior(model).builder())
    pool = collect_pool(Draws(np.zeros((8, 1), int), sorts[::2, None], np.zeros(8)), np.ones(8), 16)
    below = runs.pool_shares(runs.score_pool(target, pool, 4), np.array([1.0, 0, 1]), 1.0)

    def move(key, sort):
        state = cc.State(np.zeros(3, np.int32), 3 - sort[None], 4)
        # The broken version redraws even a sort that is not in the pool.
        return runs.redraw_in_pool(key, jax.device_put(pool), below, state, broken).categories[0]

    start = sorts[rng.choice(len(sorts), 30_000, p=chance)]
    end = np.asarray(
        jax.jit(jax.vmap(move))(jax.random.split(jax.random.key(0), len(start)), start)
    )
    ends = list(map(oracle.renumbered, end))
    p_value = oracle.goodness_of_fit(ends, dict(zip(truth.sorts, chance, strict=True)))
    assert p_value < 1e-9 if broken else p_value > 1e-4
    # Standing still would pass too.
    assert (np.array(ends) != start).any()


@pytest.mark.parametrize("check", ["MAX_R_HAT", "_PATIENCE"])
def test_small_runs_that_disagree_reach_the_verdict_and_the_file(monkeypatch, tmp_path, check):
    monkeypatch.setattr(sampled, check, 0 if check == "MAX_R_HAT" else 99)
    cc.fit(BUGS, "recategorization", max_sweeps=100).save(tmp_path / "fit.nc")
    loaded = cc.load(tmp_path / "fit.nc")
    assert not loaded.diagnostics.converged and "100% of the sorts" in loaded.diagnostics.verdict


@pytest.mark.parametrize("method", ["mcmc", "exact"])
def test_a_procedure_repeats_and_reopens(tmp_path, method):
    fit, again = (cc.fit(BUGS, "subset_search", method=method, seed=4, draws=200) for _ in range(2))
    fit.save(tmp_path / "fit.nc")
    loaded = cc.load(tmp_path / "fit.nc")
    assert cc.describe(loaded) == cc.describe(again) and "Most probable sorts" in cc.describe(fit)
    assert loaded.same_system().equals(again.same_system())
    assert sorted(f for system in fit.best.systems for f in system.features) == sorted(
        BUGS.features
    )
    with pytest.raises(cc.InputError, match="procedure"):
        loaded.to_arviz(log_likelihood=True)


def test_a_procedure_of_your_own_may_use_another_family():
    @cc.procedure
    def first_two(learners):
        systems = np.tile([0, 0, -1], (len(learners), 1))
        return cc.Outcome(cc.Sorter(cc.PitmanYor(1, 0.3), cc.BetaBinomial(3, 0.5)), systems)

    def program(table):
        systems = cc.partition("system", table.features, cc.SingleGroup())
        categories = cc.partition("category", table.objects, cc.PitmanYor(1, 0.3), systems, 4)
        cc.observe("cells", table, cc.BetaBinomial(3, 0.5), systems, categories)

    counts = np.array([[3, 2, 0], [3, 3, 1], [0, 1, 3], [0, 0, 0]])
    fit = cc.fit(counts, first_two, method="exact")
    assert fit.sorts()[1] == pytest.approx(
        cc.fit(counts[:, :2], program, method="exact").sorts()[1]
    )
    with pytest.raises(cc.InputError, match="attends to 'feature3'"):
        fit.same_category("feature3")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("subset_search", {"index": "adjusted rand"}, "Did you mean 'adjusted_rand'"),
        ("subset_search", {"choice": "stochastic"}, "stop=size"),
        ("subset_search", {"max_size": 2}, "stop=size"),
        ("subset_attention", {"weighting": "joint"}, "only with method exact"),
        ("subset_attention", {"max_size": 0}, "max_size"),
        ("recategorization", {"cutoffs": [0.5, 2]}, "from 0 to 1"),
        ("features_first", {"alpha": -1}, "positive"),
        ("relaxed_importance", {"power": 0}, "power"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message):
    with pytest.raises(cc.InputError, match=message):
        cc.fit(BUGS, name, arguments)


@pytest.mark.parametrize("name", PROCEDURES[1:])
def test_compare_sends_a_procedure_to_people(name):
    with pytest.raises(cc.InputError, match=r"no marginal likelihood.*`people`"):
        cc.compare(BUGS, ["crosscat", name])
    with pytest.raises(cc.InputError, match="no marginal likelihood"):
        cc.evidence(BUGS, partial(getattr(cc, name), alpha=1))


def test_compare_uses_complete_attention():
    joint = brute().complete_attention()
    comparison = cc.compare(BUGS, ["crosscat", "subset_attention"])
    found = comparison.evidence["subset_attention"]
    assert found.log_evidence == pytest.approx(logsumexp(joint), abs=1e-9)
    assert found.fit.best.log_joint == pytest.approx(joint.max())
    assert "complete generative version" in cc.describe_comparison(comparison)
    assert cc.evidence(BUGS, "subset_attention").log_evidence == found.log_evidence
    chance = softmax(joint)
    expected = chance[-1] + chance[:-1].sum(0) / 2
    expected[0] += chance[:-1].sum() / 2
    assert found.fit.sorts()[1] == pytest.approx(expected, abs=1e-10)


def attention_posterior(truth):
    chance = dict.fromkeys(oracle.joint(truth.values), 0.0)
    for subset, row in zip(truth.subsets, softmax(truth.complete_attention()), strict=True):
        systems = [int(f not in subset) for f in truth.features]
        for sort, p in zip(truth.sorts, row, strict=True):
            chance[oracle.solution(systems, [sort, [0] * len(sort)])] += p
    return {solution: p for solution, p in chance.items() if p}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_whole_solutions_under_attention(method):
    chance = attention_posterior(accounts.Brute(SMALL, 1.5))
    thin = {"thin": 15} if method == "mcmc" else {}
    draws = cc.fit(
        SMALL, "complete_attention", {"alpha": 1.5}, method=method, draws=2000, **thin
    ).run.draws.flat()
    found = list(map(oracle.solution, draws.systems, draws.categories))
    assert oracle.goodness_of_fit(found, chance) > 1e-4
    assert np.ptp(draws.log_joint - np.log([chance[solution] for solution in found])) < 1e-9


@pytest.mark.slow
def test_attention_passes_check_and_a_wrong_tilt_does_not(monkeypatch):
    assert cc.check("complete_attention").passed
    found = cc.evidence(BUGS, "complete_attention", method="estimate")
    assert abs(found.log_evidence - logsumexp(brute().complete_attention())) < 4 * found.error

    class Unweighted(Ignoring):
        def __init__(self, *_):
            self.log_lumped = 0.0

    monkeypatch.setattr("ppl_crosscat.tables.attention.posterior.Ignoring", Unweighted)
    assert not cc.check("complete_attention", table=SMALL[:, :2]).passed


def test_attention_generates_by_its_own_weights():
    truth, blank = accounts.Brute(SMALL * np.nan), cc.read_table(SMALL).blank()
    chance, draws = (
        attention_posterior(truth),
        cc.simulate(blank, "complete_attention", tables=5000).draws,
    )
    assert (
        oracle.goodness_of_fit(map(oracle.solution, draws.systems, draws.categories), chance) > 1e-4
    )


@pytest.mark.slow
def test_the_attention_program_runs_under_numpyro():
    from numpyro.infer import Predictive

    chance = attention_posterior(accounts.Brute(SMALL * np.nan))
    sites = Predictive(cc.complete_attention, num_samples=3000)(
        jax.random.key(0), cc.read_table(SMALL).blank()
    )
    found = map(oracle.solution, sites["system"].tolist(), sites["category"].tolist())
    assert oracle.goodness_of_fit(found, chance) > 1e-4


@settings(max_examples=40)
@given(
    arrays(float, (5, 2), elements=st.sampled_from([0, 1, 2.5])),
    st.sampled_from(oracle.partitions(5)),
    st.sampled_from(["error", "met"]),
)
def test_simplicity_counts_every_constraint(values, labels, ties):
    table = cc.read_table(values)
    sort = [[table.objects[i] for i in range(5) if labels[i] == k] for k in set(labels)]
    each = [accounts.simplicity_bits(values[:, s], labels, ties) for s in ([0, 1], [0], [1])]
    assert cc.simplicity(table, [sort], ties=ties)["bits"][0] == pytest.approx(each[0])
    assert cc.simplicity(table, [sort], ties=ties, best_subset=True)["bits"][0] == pytest.approx(
        min(each)
    )


def test_simplicity_takes_a_fits_sorts_and_refuses_a_partial_one():
    sorts = cc.fit("bugs_2", method="exact").top_sorts(3)
    assert cc.simplicity("bugs_2", sorts)["bits"].idxmin() == 0
    with pytest.raises(cc.InputError, match="'bug3'"):
        cc.simplicity("bugs_2", [[["bug1"], ["bug2"]]])
