"""Induction under weak, strong and mixed sampling, against a sum over every column."""

import functools
import itertools

import jax
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln, logit, logsumexp

import ppl_crosscat as cc
from ppl_crosscat.tables.questions import new_feature

CELLS = np.array([[1, 1], [1, 0], [0, np.nan], [0, 1]])
COLUMNS = np.array(list(itertools.product((0, 1), repeat=4)))
NAMES = np.array([f"object{i + 1}" for i in range(4)])
ARGUMENTS = [([0], [1]), ([0, 1], [3]), ([0, 2, 3], [1]), ([3], [0, 1, 2, 3]), ([1], [1])]


@functools.cache
def column_chances():
    each = (oracle.joint(np.column_stack([CELLS, x])).values() for x in COLUMNS)
    return np.exp([logsumexp(list(scores)) for scores in each])


def strength(theta, yes, conclusion, no=()):
    sampled = (theta / np.maximum(COLUMNS.sum(1), 1) + (1 - theta) / 4) ** len(yes)
    weights = column_chances() * sampled * COLUMNS[:, yes].all(1) * ~COLUMNS[:, list(no)].any(1)
    return weights @ COLUMNS[:, conclusion].all(1) / weights.sum()


@pytest.fixture(scope="module", params=["exact", pytest.param("mcmc", marks=pytest.mark.slow)])
def fit(request):
    return cc.fit(CELLS, method=request.param)


def assert_close(found, expected):
    assert np.all(abs(found["probability"] - expected) <= 1e-8 + 4.5 * found["error"])
    assert found["error"].max() < 0.02


@pytest.mark.parametrize("theta", [0, 0.5, 1])
@pytest.mark.parametrize("no", [[], [2]])
def test_induce(fit, theta, no):
    found = cc.induce(fit, NAMES[[0, 3]], NAMES[no], theta=theta)
    assert_close(found.objects.loc[["object2"]], strength(theta, [0, 3], [1], no))
    assert found.systems["probability"].sum() == pytest.approx(1)


@pytest.mark.parametrize("theta", [0, 0.5, 1])
def test_many_arguments(fit, theta):
    found = cc.argument_strengths(fit, [(NAMES[a], NAMES[b]) for a, b in ARGUMENTS])
    assert_close(found.at(theta), [strength(theta, *each) for each in ARGUMENTS])


def test_the_tests_notice_premises_that_ignore_the_features_size(monkeypatch):
    weights = new_feature.sampling_weights
    monkeypatch.setattr(new_feature, "sampling_weights", lambda theta, *x: weights(theta / 2, *x))
    found = cc.induce(cc.fit(CELLS, method="exact", draws=1), NAMES[[0, 3]], theta=1).objects
    with pytest.raises(AssertionError):
        assert_close(found.loc[["object2"]], strength(1, [0, 3], [1]))


def test_a_group_is_a_conclusion_and_theta_can_be_learned():
    exact = cc.fit(CELLS, method="exact", draws=1)
    found = cc.argument_strengths(exact, [("object4", "all")], {"all": NAMES})
    assert found(0.3)[0] == pytest.approx(strength(0.3, [3], [0, 1, 2, 3]))
    slope = (found(0.31) - found(0.29))[0] / 0.02
    assert jax.grad(lambda theta: found(theta)[0])(0.3) == pytest.approx(slope, rel=1e-3)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 60), st.integers(0, 400), st.floats(0.05, 5))
def test_the_nodes_give_each_power_of_the_features_size(ones, free, delta):
    size = ones + free
    counts = np.indices((size + 2, size + 1))
    table = betaln(*(counts + delta)) - betaln(delta, delta)
    categories = new_feature.Categories(table, size, ones)
    logs, _ = categories.terms(np.array([size]), ones, 0)
    others = np.arange(free + 1)
    ways = -betaln(others + 1, free - others + 1) - np.log(free + 1)
    powers = np.outer(np.arange(ones + 1), np.log(size / (ones + others)))
    expected = logsumexp(ways + table[ones + others, free - others] + powers, axis=1)
    np.testing.assert_allclose(np.log(np.exp(logs[0]) @ categories.to_moments), expected, atol=1e-6)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "from 1 to"),
        (["object1", "object2"], "must be .premises, conclusion."),
        ([([], "object2")], "must be .premises, conclusion."),
        ([("object1", "wolf")], "no object named 'wolf'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(cc.InputError, match=message):
        cc.argument_strengths(cc.fit(CELLS, method="exact", draws=1), arguments)


def test_theta_is_a_share():
    with pytest.raises(cc.InputError, match="theta must be from 0"):
        cc.induce(cc.fit(CELLS, method="exact", draws=1), "object1", theta=1.5)


@pytest.mark.slow
def test_the_evidence_of_ratings_matches_quadrature():
    exact = cc.fit(CELLS, method="exact", draws=1)
    strengths = cc.argument_strengths(exact, [(NAMES[a], NAMES[b]) for a, b in ARGUMENTS[:4]])
    rated = np.array([[6.1, 5.2], [5.5, np.nan], [7.4, 8.3], [1.2, 2.6]])  # made up
    shares = (np.arange(30) + 0.5) / 30
    odds = logit([[strength(theta, *x) for x in ARGUMENTS[:4]] for theta in shares])
    spreads = stats.halfnorm(scale=2.5).ppf(shares)
    mean, slope, noise, z = np.ix_(10 * shares, spreads, spreads, range(30))
    expected = mean[..., None] + slope[..., None] * stats.zscore(odds, axis=1)[z]
    logs = np.nansum(
        stats.norm(expected[..., None], noise[..., None, None]).logpdf(rated), (-2, -1)
    )
    found = cc.evidence(rated, cc.argument_ratings(strengths, (0, 10)))
    assert found.reliable
    assert found.log_evidence == pytest.approx(logsumexp(logs, b=30.0**-4), abs=4 * found.error)
