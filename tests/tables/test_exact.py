"""Enumeration against the paper, an independent implementation, and brute force."""

import json
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from folders import TESTS
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import ppl_crosscat as cc
from ppl_crosscat.arrays import group_sizes
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.posterior import Posterior

REFERENCE = json.loads((TESTS / "reference/exact.json").read_text())
SIX_PLACES = 5.1e-7


def code(categories):
    return "-".join("".join(name[-1] for name in category) for category in categories)


def labels(sort):
    return [next(k for k, group in enumerate(sort.split("-")) if n in group) for n in "12345678"]


def assert_top_sorts(fit, expected):
    # Ties may fall either way, so compare each named sort and the top values themselves.
    found = {code(sort.categories): sort.probability for sort in fit.top_sorts(5000)}
    assert_allclose([found[sort] for sort in expected], list(expected.values()), atol=SIX_PLACES)
    assert_allclose(
        [s.probability for s in fit.top_sorts()], list(expected.values()), atol=SIX_PLACES
    )


@pytest.mark.parametrize("model", ["crosscat", "single_system"])
@pytest.mark.parametrize("table", REFERENCE)
def test_reference_values(table, model):
    expected, fit = dict(REFERENCE[table][model]), cc.fit(table, model, method="exact", draws=1)
    assert_allclose(fit.log_evidence, expected.pop("log_evidence"), rtol=0, atol=SIX_PLACES)
    assert_allclose(fit.same_category(), expected.pop("same_category"), atol=SIX_PLACES)
    assert_top_sorts(fit, expected.pop("top_sorts"))
    if model == "crosscat":
        assert_allclose(fit.best.log_joint, expected.pop("best_log_joint"), rtol=0, atol=SIX_PLACES)
        assert_allclose(fit.n_systems(), expected.pop("n_systems"), atol=SIX_PLACES)
        assert_allclose(fit.same_system(), expected.pop("same_system"), atol=SIX_PLACES)
        column = fit.table.features.index
        assert expected.pop("best") == [
            {"features": [*map(column, system.features)], "categories": code(system.categories)}
            for system in fit.best.systems
        ]
        limited = cc.fit(table, method="exact", max_systems=2, draws=1)
        assert_top_sorts(limited, expected.pop("top_sorts_up_to_two_systems"))
    assert not expected


@pytest.mark.parametrize(
    ("sorts", "scores"),
    [
        (["123-456-78", "1247-3568"], [-5.09, -9.67, -6.78, -8.51, -11.46, -41.51]),
        (["1247-3568"], [-1.00, -6.78, -34.35, -42.13]),
        (["123-456-78", "1-247-368-5"], [-5.09, -9.67, -10.36, -8.51, -10.04, -43.68]),
    ],
)
def test_figure_5(x64, sorts, scores):
    model = read_program(cc.crosscat, cc.read_table("bugs_3_2"), {})
    target = jax.jit(target_of)(Posterior(model).builder())
    systems = jnp.repeat(jnp.arange(len(sorts), dtype="int32"), 6 // len(sorts))
    state = cc.State(systems, jnp.array([labels(sort) for sort in sorts], "int32"), 8)
    found = [
        target.systems.log_prob(state.system_sizes()),
        *target.categories.log_prob(group_sizes(state.categories, 8)),
        *(target.feature_fit(w, 8)[systems == s].sum() for s, w in enumerate(state.categories)),
        target.log_joint(state),
    ]
    assert_allclose(found, scores, rtol=0, atol=0.005)


def expectation(probabilities, function):
    return sum(p * np.asarray(function(*solution), float) for solution, p in probabilities.items())


def together(labels):
    return np.equal.outer(labels, labels)


positive = st.floats(0.05, 20)
tables = st.sampled_from([(1, 1), (1, 3), (4, 1), (3, 4), (4, 3)]).flatmap(
    lambda shape: arrays(float, shape, elements=st.sampled_from([0, 1, np.nan]))
)


@settings(max_examples=30)
@given(tables, positive, positive, positive, st.sampled_from([None, 1, 2, 9]))
def test_every_summary_matches_brute_force(values, alpha_systems, alpha_categories, delta, limit):
    arguments = {
        "alpha_systems": alpha_systems,
        "alpha_categories": alpha_categories,
        "delta": delta,
    }
    fit = cc.fit(values, "crosscat", arguments, method="exact", max_systems=limit, draws=5)
    most = limit or np.inf
    scores = {s: x for s, x in oracle.joint(values, **arguments).items() if len(s[1]) <= most}
    total = np.logaddexp.reduce(list(scores.values()))
    p = {solution: np.exp(score - total) for solution, score in scores.items()}
    allowed = [s for s in oracle.partitions(values.shape[1]) if max(s) < most]
    prior_mass = np.logaddexp.reduce([oracle.log_crp(s, alpha_systems) for s in allowed])

    assert fit.log_evidence == pytest.approx(total - prior_mass, abs=1e-9)
    assert fit.best.log_joint == pytest.approx(max(scores.values()))
    counts = fit.n_systems()
    assert_allclose(counts, expectation(p, lambda s, w: counts.index == len(w)))
    assert_allclose(fit.same_system(), expectation(p, lambda s, w: together(s)))
    assert_allclose(
        fit.same_category(), expectation(p, lambda s, w: np.mean([*map(together, w)], 0))
    )
    last = fit.table.features[-1]
    assert_allclose(fit.same_category(last), expectation(p, lambda s, w: together(w[s[-1]])))
    by_sort = Counter()
    for (systems, sorts), probability in p.items():
        by_sort[sorts[systems[-1]]] += probability
    assert fit.top_sorts(1, last)[0].probability == pytest.approx(max(by_sort.values()))
    for draw in (fit.best_draw, *fit.run.draws.flat()):
        assert draw.log_joint == pytest.approx(
            scores[oracle.solution(draw.systems, draw.categories)]
        )


def test_draws_of_an_exact_fit_follow_the_posterior():
    values = np.array([[1, 1, 0], [1, 0, np.nan], [0, 1, 1], [0, 0, 1]])
    draws = cc.fit(values, method="exact", draws=4000).run.draws.flat()
    outcomes = map(oracle.solution, draws.systems, draws.categories)
    assert oracle.goodness_of_fit(outcomes, oracle.posterior(values)) > 1e-4


def test_independent_is_exact_at_any_size():
    values = cc.read_table("animals").values
    expected = sum(oracle.log_feature(column, [0] * 22, 0.25) for column in values.T)
    fit = cc.fit("animals", "independent", method="exact", draws=1)
    assert fit.log_evidence == pytest.approx(expected)
    assert cc.fit("animals", "independent").best.log_joint == pytest.approx(expected)


@pytest.mark.slow
def test_eight_by_ten_agrees_with_the_chains():
    values = np.random.default_rng(0).integers(0, 2, (8, 10))
    exact, chains = cc.fit(values, method="exact", draws=1), cc.fit(values, draws=2000, thin=5)
    systems = chains.run.draws.systems
    z = oracle.z_scores(
        systems[..., :, None] == systems[..., None, :], exact.same_system().round(9).to_numpy()
    )
    assert np.abs(z).max() < 4.5


@pytest.mark.parametrize("shape", [(11, 2), (8, 15), (10, 11), (5000, 100)])
def test_a_large_table_is_refused(shape):
    with pytest.raises(cc.InputError, match="too large for exact"):
        cc.fit(np.zeros(shape), method="exact")
