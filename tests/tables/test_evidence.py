"""Estimated evidence against enumeration, and the checks that withhold a bad estimate."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from estimates import evidence_from
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl_crosscat as cc
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.runner.evidence import Replicates, judge
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.evidence import pinning, splitting
from ppl_crosscat.workflow.samplers import estimator_for

GAPS = np.add.outer(np.arange(8), 2 * np.arange(6)) % 7 == 0
BUGS = cc.read_table("bugs_3_2")
GAPPY = replace(BUGS, values=np.where(GAPS, np.nan, BUGS.values))


def test_a_small_table_is_enumerated():
    result = cc.evidence("bugs_3_3")
    assert (result.method, result.error, result.reliable) == ("exact", 0, True)
    assert result.log_evidence == pytest.approx(-37.862582)


@pytest.mark.parametrize(
    ("table", "model", "arguments"),
    [
        (BUGS, "crosscat", {}),
        (GAPPY, "crosscat", {"alpha_systems": 2.0, "alpha_categories": 1.0, "delta": 0.1}),
        (GAPPY, "single_system", {"alpha": 2.0}),
        (BUGS, "independent", {}),
    ],
)
def test_an_estimate_matches_enumeration(table, model, arguments):
    exact = cc.evidence(table, model, arguments).log_evidence
    result = cc.evidence(table, model, arguments, method="estimate")
    assert result.reliable and result.method == "pinning" and result.error <= 0.1
    assert abs(result.log_evidence - exact) <= 3.5 * result.error + 1e-9
    assert result.fit.best.log_joint <= result.lower_bound <= exact + 1e-9


@pytest.mark.slow
def test_more_effort_reaches_a_smaller_error_and_the_seed_fixes_it():
    rough, again = (cc.evidence(BUGS, method="estimate") for _ in range(2))
    assert rough.replicates == again.replicates
    fine = cc.evidence(BUGS, method="estimate", target_error=rough.error / 1.5, max_sweeps=400_000)
    assert fine.error <= rough.error / 1.5 and "was reached" in fine.note
    assert abs(fine.log_evidence + 37.664087) < 3.5 * fine.error


def test_the_pinned_set_has_the_mass_and_the_share_that_brute_force_gives():
    values = np.array([[1, 1, 0, 0], [1, 1, 1, np.nan], [0, 0, 1, 1]])
    arguments = {"alpha_systems": 6.0, "alpha_categories": 2.0, "delta": 0.05}
    fit = cc.fit(
        values, "crosscat", arguments, moves=cc.DEFAULT_MOVES[:3], chains=1, draws=6000, thin=10
    )
    draws = fit.run.draws[0]
    sampler, run = fit.last_run()
    pins = pinning.Pinning(chain := sampler.chain(run.states[0]), draws, 3)
    sorts = tuple(map(tuple, pins.reference.categories.tolist()))
    assert len(sorts) > 1

    scores = oracle.joint(values, **arguments)
    inside = [
        score
        for (systems, found), score in scores.items()
        if len(found) == len(sorts) == len({systems[anchor] for anchor in pins.anchors})
        and tuple(found[systems[anchor]] for anchor in pins.anchors) == sorts
    ]
    mass, total = np.logaddexp.reduce(inside), np.logaddexp.reduce(list(scores.values()))
    assert pins.log_mass == pytest.approx(mass, abs=0.01)
    shares = np.exp([pins.log_probability(chain, draws[i::24], 10**6) for i in range(24)])
    assert abs(shares.mean() - np.exp(mass - total)) < 4 * stats.sem(shares) < 0.3 * shares.mean()


def test_moves_that_ignore_the_pins_are_caught(sampled, monkeypatch):
    move = splitting._move_pinned

    def unpinned(key, target, learning, pins, *rest, **static):
        return move(
            key, target, learning, pins._replace(objects=pins.objects & False), *rest, **static
        )

    monkeypatch.setattr(splitting, "_move_pinned", unpinned)
    result = evidence_from(sampled, 0.5)
    # Every replicate is too high, by far more than the test against enumeration allows.
    assert min(result.replicates) > -37.664087 + 1


def test_chains_that_cannot_mix_give_only_a_bound():
    stuck = cc.fit(BUGS, moves=[cc.gibbs_objects], draws=1000)
    result = evidence_from(stuck, 0.1)
    assert not result.reliable and "different modes" in result.note
    assert "stable_findings" in result.note and "max_sweeps" not in result.note
    assert stuck.best.log_joint <= result.log_evidence == result.lower_bound < -37.664087


NOISE = np.tile([-0.05, 0.05, -0.02, 0.02], (4, 1))
MASSES = np.full(4, -40.0)


def replicates(masses, shares, mass_error=0.0):
    return Replicates((masses[:, None] - shares)[..., None], True, np.full(4, mass_error))


def pool(masses, shares):
    return replicates(masses, shares).pooled()


def judged(fit, masses, shares):
    chains = Chains(None, [(None, SimpleNamespace(log_mass=x, mass_error=0.0)) for x in masses])
    estimator = estimator_for(fit, RunOptions())
    return judge(estimator, estimator._replicates(chains, shares), fit, 0.1)


@pytest.mark.parametrize(
    ("shares", "problem"),
    [
        (NOISE - [[2], [2], [2], [6]], "estimates disagree"),
        (NOISE - [[2], [2], [2], [np.inf]], "estimates disagree"),
        (NOISE - [[2], [2], [2], [np.nan]], "budget ran out"),
        (NOISE - [[2], [2], [2], [2.9]], "falls below the mass of a mode"),
    ],
)
def test_a_doubtful_estimate_is_withheld(sampled, shares, problem):
    assert judged(sampled, MASSES, NOISE - 2).reliable
    result = judged(sampled, MASSES, shares)
    assert not result.reliable and problem in result.note and "Try max_sweeps" in result.note
    assert result.log_evidence == result.lower_bound
    # Three chains put the evidence at -38; the odd one out must not raise the bound.
    assert -38.2 < result.lower_bound < -38


def test_an_estimate_below_the_best_solution_is_withheld(sampled):
    result = judged(sampled, MASSES - 10, NOISE - 2)
    assert not result.reliable and result.log_evidence == sampled.best.log_joint


@given(st.floats(-1e6, 0), st.floats(0, 50))
def test_pooling_follows_a_change_of_scale(shift, depth):
    value, error = pool(MASSES, NOISE - 2)
    assert pool(MASSES + shift, NOISE - 2 - depth) == pytest.approx(
        (value + shift + depth, error), abs=1e-7
    )


def test_pooled_errors_cover_the_truth():
    rng = np.random.default_rng(0)
    results = np.array([pool(MASSES, np.log(rng.gamma(10, 0.01, (4, 4)))) for _ in range(1000)])
    covered = np.abs(results[:, 0] - (-40 - np.log(0.1))) < 2 * results[:, 1]
    assert 0.93 < covered.mean() < 0.99


def test_the_error_of_the_masses_is_part_of_the_error():
    exact, rough = (replicates(MASSES, NOISE - 2, e).pooled()[1] for e in (0, 0.4))
    assert rough == pytest.approx(np.hypot(exact, 0.4 / 2))


@pytest.mark.parametrize("n_factors", [1, 12])
def test_errors_of_unbiased_factors_cover_the_truth_and_their_bound_holds(n_factors):
    rng = np.random.default_rng(0)
    runs = [Replicates(np.log(rng.gamma(50, 1 / 50, (8, 1, n_factors)))) for _ in range(1000)]
    values, errors = np.transpose([run.pooled() for run in runs])
    # Three standard errors of a share of 1,000 are 0.02.
    assert 0.93 < (np.abs(values) < 2 * errors).mean() < 0.98
    assert max(run.bounds()[0] for run in runs) < 0


@pytest.mark.parametrize("deviation", [0.2, 1.0, 2.0])
def test_skewed_batches_seldom_give_a_confident_wrong_answer(deviation):
    rng = np.random.default_rng(0)
    shares = rng.normal(-(deviation**2) / 2, deviation, (400, 4, 4))
    runs = [replicates(np.zeros(4), x) for x in shares]
    values, errors = np.transpose([run.pooled() for run in runs])
    # Each limit is the intended share, and three of its standard errors.
    assert ((np.abs(values) > 2 * errors) & (errors <= 0.5)).mean() < 0.05 + 0.033
    assert np.mean([run.bounds()[0] > 0 for run in runs]) < 0.01 + 0.015
