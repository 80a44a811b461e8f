"""Annealing from a guide, against enumeration."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
from variants import VARIANTS, edit, truth

import ppl_crosscat as cc
from ppl_crosscat.loops import Stream
from ppl_crosscat.runner.evidence import Replicates, estimate_evidence
from ppl_crosscat.runner.path_length import lengthened
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.evidence import annealing, guide, path
from ppl_crosscat.tables.posterior.seating import tabulate_prior

BUGS = cc.read_table("bugs_3_2")
GAPS = np.add.outer(np.arange(8), 2 * np.arange(6)) % 7 == 0
GAPPY = replace(BUGS, values=np.where(GAPS, np.nan, BUGS.values))
LOOSE = {"alpha_systems": 2.0, "alpha_categories": 1.0, "delta": 0.1}


@pytest.mark.parametrize(
    "prior", [cc.DirichletProcess(1.3), cc.PitmanYor(0.5, 0.4), cc.FiniteDirichlet(4, 3.0)]
)
def test_a_guide_sums_to_one_and_draws_as_it_scores(x64, prior):
    labels = np.random.default_rng(0).integers(4, size=(30, 6))
    labels[:, :2] = 0, 1
    own = jax.tree.map(jax.numpy.asarray, guide._guide(labels, np.array([0, 1]), (6, 8), 6))
    seating = tabulate_prior(prior, 6)[0]
    inside = np.array([x for x in oracle.partitions(6) if x[0] != x[1]], np.int32)
    chances = np.exp(jax.jit(jax.vmap(lambda x: own.log_prob(seating, x)))(inside))
    assert chances.sum() == pytest.approx(1)

    def draw(part):
        return own.draw(Stream.of(jax.random.key(0)).part(part), seating.weights(), 6)[0]

    drawn = map(oracle.renumbered, jax.jit(jax.vmap(draw))(np.arange(20_000)).tolist())
    expected = dict(zip(map(tuple, inside.tolist()), chances, strict=True))
    assert oracle.goodness_of_fit(drawn, expected) > 1e-4


@cache
def fitted(model="crosscat"):
    arguments = LOOSE if model == "crosscat" else {"alpha": 2.0}
    exact = cc.evidence(GAPPY, model, arguments).log_evidence
    return cc.fit(GAPPY, model, arguments), exact


def annealed(fit, error=0.04):
    return estimate_evidence(annealing.AnnealingEstimator(fit, RunOptions(False)), fit, error)


@pytest.mark.parametrize("model", ["crosscat", "single_system"])
def test_an_estimate_matches_enumeration(model):
    fit, exact = fitted(model)
    result = annealed(fit)
    assert result.reliable and result.method == "annealing" and result.error < 0.1
    assert abs(result.log_evidence - exact) < 3.5 * result.error
    assert result.lower_bound <= exact


def test_moves_that_ignore_the_power_are_caught(monkeypatch):
    (fit, exact), between = fitted(), path._between
    monkeypatch.setattr(path, "_between", lambda _, log_p, log_q: between(1.0, log_p, log_q))
    result = annealed(replace(fit, settings=replace(fit.settings, max_sweeps=0)))
    assert min(result.replicates) > exact + 0.5


def test_leaving_out_the_share_of_the_anchored_set_is_caught(monkeypatch):
    fit, exact = fitted()
    monkeypatch.setattr(annealing._Annealer, "share", lambda _: (0.0, 0.0))
    # The chains' shares differ, so its own error is now large. An unbroken one's is below 0.1.
    assert np.mean(annealed(fit, error=0.5).replicates) < exact - 3.5 * 0.1


def test_runs_that_do_not_meet_give_only_a_bound(monkeypatch):
    fit, exact = fitted()
    monkeypatch.setattr(annealing, "_gaps", lambda parts: np.ones(parts.shape[-1]))
    monkeypatch.setattr(annealing.AnnealingEstimator, "least_sweeps", 5000)
    result = annealed(replace(fit, settings=replace(fit.settings, max_sweeps=0)))
    assert not result.reliable and "do not meet" in result.note
    assert result.log_evidence == result.lower_bound < exact


def test_the_errors_of_bridged_runs_hold_where_weights_are_skewed():
    """The log weights of a Normal path, 3 nats apart, whose evidence is 1."""
    rng, z = np.random.default_rng(0), []
    for _ in range(300):
        weights = rng.normal([[-1.5], [1.5]], 3**0.5, (4, 2, 6))
        masses, errors = map(np.array, zip(*map(annealing._bridge, weights), strict=True))
        estimate, error = Replicates(masses[..., None], run_errors=errors).pooled()
        z.append(estimate / error)
    assert np.mean(np.abs(z) < 2) > 0.93 and 0.5 < np.std(z) < 1.1 and abs(np.mean(z)) < 0.3


def test_steps_go_where_the_runs_lag():
    lags = np.array([0.5, 0.5, 45, 0])
    steps, met, _ = lengthened(np.full(4, 5), lambda steps: lags / steps, lambda: 1000)
    assert met and steps.argmax() == 2 and steps.min() >= 1 and 30 <= steps.sum() <= 124


def test_a_path_that_the_budget_cannot_buy_is_soon_given_up():
    path = lengthened(np.ones(4, int), lambda steps: 1e6 / steps, lambda: 10_000)
    assert not path.met and path.steps.sum() < 200 and "cross_validate" in path.advice
    path = lengthened(np.ones(4, int), lambda steps: 5e3 / steps, lambda: 10_000)
    assert not path.met and path.steps.sum() >= 10_000 / 1.5 and not path.advice


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Pitman-Yor", "mixed and finite", "learned", "moving"])
def test_edits_match_brute_force(name):
    variant = VARIANTS[name]
    result = cc.evidence(variant.values, variant.program, method="annealing", target_error=0.05)
    assert result.reliable and result.error < 0.1
    assert abs(result.log_evidence - truth(name)[0]) < 3.5 * result.error + variant.tolerance


def test_a_program_that_it_cannot_run_is_refused():
    variant = VARIANTS["weighed"]
    with pytest.raises(cc.InputError, match="'annealing' cannot run this program, as site"):
        cc.evidence(variant.values, variant.program, method="annealing")


@pytest.mark.slow
def test_priors_that_allow_few_groups_with_a_learned_value():
    def program(table):
        numpyro.sample("unused", dist.Normal())
        finite(table)

    finite = edit(cc.BetaBernoulli(0.3), cc.SingleGroup(), cc.FiniteDirichlet(3, 4.0))
    result = cc.evidence(GAPPY, program, method="annealing", target_error=0.03)
    assert result.reliable and result.error <= 0.03
    assert abs(result.log_evidence - cc.evidence(GAPPY, finite).log_evidence) < 3.5 * result.error


@pytest.mark.slow
def test_the_house_votes(public_data):
    """The figures are from an independent particle filter, with errors of 0.3."""
    found = cc.compare(public_data / "house_votes84/votes.csv", ["single_system", "crosscat"])
    for result, expected in zip(found.evidence.values(), (-3080.4, -3081.7), strict=True):
        assert result.reliable and result.method == "annealing"
        assert abs(result.log_evidence - expected) < 1
