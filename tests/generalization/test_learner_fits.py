"""Fits of learners to trials, against quadrature. Participants are simulated or published."""

import json
from dataclasses import replace
from functools import cache

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pandas as pd
import pytest
from estimates import evidence_from
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.generalization.sampling import moves
from ppl_crosscat.generalization.sampling.approximation import Approximation
from ppl_crosscat.generalization.setup import Setup

FIXED = {"low": 0.05, "high": 0.95, "tau": 15.0, "epsilon": 0.001}
GRID = (np.arange(150) + 0.5) / 150


@pytest.fixture(scope="module")
def trials():
    traits = {**FIXED, "theta": {"strong": 0.8, "weak": 0.1}, "phi": 2.0}
    return cc.simulate_experiment("mixed_sampling", traits, participants=2).trials.where(
        task="one_category"
    )


@pytest.fixture(scope="module")
def evidence(trials):
    return cc.evidence(trials, "mixed_sampling", FIXED, target_error=0.03)


@cache
def on_a_grid(trials, name):
    """Pointwise log likelihoods over (theta, phi), by a Riemann sum over intervals' ends."""
    frame, phis = trials.where(participant=name).frame, stats.gamma.ppf(GRID, 2)
    a, b, ends = 0.40625, 0.59375, (np.arange(3200) + 0.5) / 3200
    lefts, rights, p = ends[ends < a], ends[ends > b], []
    sizes = np.arange(1, 3200) / 3200

    def counts(y):
        held = np.subtract.outer(rights[rights > y], lefts[lefts < y])
        return np.bincount(np.round(held * 3200).astype(int).ravel(), minlength=3200)[1:]

    for seen, rows in frame.groupby("seen"):
        n, rooms = (
            len(trials.examples[seen].target),
            np.array([counts(y) for y in (0.5, *rows["x"])]),
        )
        masses = np.einsum(
            "tw,pw,yw->tpy",
            (1 - GRID[:, None] + GRID[:, None] / sizes) ** n,
            sizes ** (phis[:, None] - 1),
            rooms,
            optimize=True,
        )
        p.append(0.05 + 0.9 * masses[..., 1:] / masses[..., :1])
    p, y = np.concatenate(p, -1), frame["response"].clip(0.001, 0.999).to_numpy()
    return np.log(0.001 + 0.999 * stats.beta.pdf(y, 1 + 15 * p, 1 + 15 * (1 - p)))


def test_posterior_evidence_and_loo_match_quadrature(trials, evidence):
    scores = [on_a_grid(trials, name) for name in trials.participants]
    expected = sum(logsumexp(each.sum(-1)) - 2 * np.log(len(GRID)) for each in scores)
    assert evidence.reliable and evidence.error < 0.03
    assert evidence.log_evidence == pytest.approx(expected, abs=4 * evidence.error + 0.01)
    own = [logsumexp(each.sum(-1)) - 2 * np.log(len(GRID)) for each in scores]
    assert evidence.by_participant["log_evidence"].tolist() == pytest.approx(own, abs=0.1)
    means = [softmax(each.sum(-1)).sum(1) @ GRID for each in scores]
    assert np.abs(oracle.z_scores(evidence.fit.posterior["theta"].values, means)).max() < 4.5
    left_out = sum(
        (logsumexp(x.sum(-1)) - logsumexp(x.sum(-1, keepdims=True) - x, (0, 1))).sum()
        for x in scores
    )
    loo = az.loo(evidence.fit.to_arviz(log_likelihood=True))
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(left_out, abs=0.3)


def test_the_map_estimate_is_the_grids_best(trials):
    fit = cc.fit(trials, "mixed_sampling", FIXED, method="map")
    assert fit.diagnostics.converged and fit.traits()["r"].min() > 0.8
    phis = stats.gamma.ppf(GRID, 2)
    for name, row in fit.traits().iterrows():
        density = on_a_grid(trials, name).sum(-1) + stats.gamma.logpdf(phis, 2)
        theta, phi = np.unravel_index(density.argmax(), density.shape)
        assert row["theta"] == pytest.approx(GRID[theta], abs=0.02) and row["phi"] == pytest.approx(
            phis[phi], rel=0.03
        )


def test_a_fit_repeats_and_reopens(tmp_path, trials, evidence):
    evidence.fit.save(tmp_path / "fit.nc")
    loaded = cc.load(tmp_path / "fit.nc")
    assert isinstance(loaded, cc.Fit) and "simulated participants" in repr(loaded)
    assert cc.describe(loaded) == cc.describe(cc.fit(trials, "mixed_sampling", FIXED))
    pd.testing.assert_frame_equal(
        loaded.predictions(), evidence.fit.predictions(), check_dtype=False
    )
    assert len(az.summary(loaded.to_arviz(log_likelihood=True))) == 4
    with pytest.raises(cc.InputError, match="not the model"):
        loaded.with_code(arguments={"tau": 20})


def test_divergences_reach_the_verdict_and_the_evidence(evidence):
    tally = evidence.fit.tally.copy()
    tally[1, 2] = 0.01 * tally[1, 0]
    fit = replace(evidence.fit, tally=tally)
    assert (
        not fit.diagnostics.converged
        and "1.0% of the updates of participant 'simulated_2'" in fit.diagnostics.verdict
    )
    found = evidence_from(fit, 0.1)
    assert (
        not found.reliable
        and "diverge" in found.note
        and found.log_evidence < evidence.log_evidence - 5
    )


def test_the_commands(tmp_path, monkeypatch, trials, evidence):
    monkeypatch.chdir(tmp_path)
    fixed = " ".join(f"--set {name}={value}" for name, value in FIXED.items())

    def run(words):
        return CliRunner().invoke(app, words.split(), catch_exceptions=False)

    assert (
        "2 simulated participants" in run("simulate vong2013 --participants 2 --out all.csv").stdout
    )
    assert len(cc.read_trials("all.csv", "vong2013").frame) == 198
    trials.to_frame().to_csv("trials.csv", index=False)
    found = json.loads(
        run(f"fit trials.csv --examples vong2013 {fixed} --out fit.nc --json").stdout,
        parse_constant=pytest.fail,
    )
    assert found["participants"][0]["theta"] == pytest.approx(
        evidence.fit.traits()["theta"].iloc[0], abs=0.01
    )
    assert found["diagnostics"]["converged"] and run("diagnose fit.nc").exit_code == 0
    (model,) = json.loads(
        run(f"compare trials.csv mixed_sampling --examples vong2013 {fixed} --json").stdout
    )["models"]
    assert model["reliable"] and model["log_evidence"] == pytest.approx(
        evidence.log_evidence, abs=0.1
    )
    for words, message in [
        ("compare trials.csv gcm crosscat --examples vong2013", "not a learner"),
        ("fit bugs_2 --model gcm", "--examples"),
        ("fit trials.csv --examples vong2013 --range 16 100", "line 2"),
        (
            "fit trials.csv --examples vong2013 --method map --set pooling=partial",
            "no useful maximum",
        ),
    ]:
        refused = run(words)
        assert refused.exit_code == 2 and message in refused.stderr


def level(examples):
    """Its response ignores the gradient, so that a hierarchy's integrals can be done on a grid."""
    height = numpyro.sample("height", dist.Uniform(), infer={"by_condition": True})
    noise = numpyro.sample("noise", dist.LogNormal(-1.5, 0.5), infer={"shared": True})
    cc.exemplars("category", examples, dist.Laplace())
    return lambda probability: dist.Normal(height + 0 * probability, noise)


def level_trials(responses):
    frame = (
        pd.DataFrame(responses)
        .stack()
        .rename("response")
        .rename_axis(["participant", "trial"])
        .reset_index()
    )
    frame = frame.assign(x=0.5, condition=np.where(frame["participant"] % 2, "weak", "strong"))
    return cc.read_trials(frame, pd.DataFrame({"x": [0.4]}))


@pytest.mark.slow
def test_a_hierarchy_matches_quadrature():
    responses = np.array(
        [[0.9, 0.6, 0.8], [0.2, 0.5, 0.1], [0.7, 0.4, 0.6], [0.3, 0.35, 0.0], [0.95, 1, 0.7]]
    )
    found = cc.evidence(level_trials(responses), level, {"pooling": "condition"}, target_error=0.03)
    (centre, _), (width, _) = found.fit.population.centre, found.fit.population.width
    assert (centre, width) == pytest.approx((0, 2 * np.log(3) / 1.349), abs=0.1)
    grid = (np.arange(60) + 0.5) / 60
    means, spreads = stats.norm.ppf(grid, centre, width), stats.halfnorm.ppf(grid, 0, width)
    noises, normals = np.linspace(-3.2, -0.3, 30), np.linspace(-6, 6, 121)
    heights = expit(means[:, None, None] + spreads[:, None] * normals)
    people = np.array(
        [
            [
                np.exp(stats.norm.logpdf(row[:, None, None, None], heights, np.exp(noise)).sum(0))
                @ softmax(-(normals**2) / 2)
                for noise in noises
            ]
            for row in responses
        ]
    )
    strong, weak = people[::2].prod(0), people[1::2].prod(0)  # (noise, mean, spread)
    rest = weak.mean(1, keepdims=True) * (stats.norm.pdf(noises, -1.5, 0.5) * 0.1)[:, None, None]
    joint = strong * rest / len(grid) ** 2
    assert found.reliable and found.log_evidence == pytest.approx(
        np.log(joint.sum()), abs=4 * found.error + 0.01
    )
    posterior = found.fit.posterior
    traces = np.stack(
        [
            posterior["height_median"].sel(condition="strong"),
            posterior["height_spread"],
            np.log(posterior["noise"]),
        ],
        -1,
    )
    expected = [
        joint.sum(axes) @ x / joint.sum()
        for axes, x in (((0, 2), expit(means)), ((0, 1), spreads), ((1, 2), noises))
    ]
    assert np.abs(oracle.z_scores(traces, expected)).max() < 4.5


def bump(height):
    return 0.5 + 0.1 * jnp.tanh(-height) + 0.45 * jnp.exp(-(((height - 4) / 0.5) ** 2))


def far_mode(examples):
    height = numpyro.sample("height", dist.Normal())
    cc.exemplars("category", examples, dist.Laplace())
    return lambda probability: dist.Normal(bump(height) + 0 * probability, 0.1)


@pytest.mark.slow
def test_a_mode_far_out_in_the_prior_is_found():
    trials, grid = level_trials(np.full((1, 8), 0.87)), np.linspace(-8, 8, 16_001)
    joint = stats.norm.logpdf(grid) + 8 * stats.norm.logpdf(0.87, np.asarray(bump(grid)), 0.1)
    found = cc.evidence(trials, far_mode, target_error=0.02)
    assert found.log_evidence == pytest.approx(
        logsumexp(joint) + np.log(0.001), abs=4 * found.error
    )
    assert abs(oracle.z_scores(found.fit.posterior["height"].values, softmax(joint) @ grid)) < 4.5
    best = cc.fit(trials, far_mode, method="map").traits()["height"].item()
    assert best == pytest.approx(grid[joint.argmax()], abs=0.001)


@pytest.mark.slow
def test_someone_who_repeats_a_few_responses_is_fitted_at_the_narrow_mode(trials):
    frame = trials.frame.assign(
        response=trials.frame["response"].mask(trials.frame.index % 5 < 3, 0.5)
    )
    fit = cc.fit(replace(trials, frame=frame), "weak_sampling", method="map")
    assert fit.traits()["tau"].min() > 9000 and "hardly follows" in cc.describe(fit)


def largest_drift(move):
    """Geweke's test: a draw from the hierarchy is a posterior draw for its own responses."""
    population = Setup.of(
        level_trials(np.full((4, 2), 0.5)), level, {"pooling": "condition"}
    ).population(0)
    rng, count, (centre, _), (width, _) = (
        np.random.default_rng(0),
        4000,
        population.centre,
        population.width,
    )
    values = np.column_stack(
        [
            rng.normal(centre, width, (count, 2)),
            np.log(np.abs(rng.normal(0, width, count))),
            rng.normal(-1.5, 0.5, count),
        ]
    )
    traits = values[:, [0, 1, 0, 1]] + np.exp(values[:, 2:3]) * rng.normal(size=(count, 4))
    responses = expit(traits)[..., None] + np.exp(values[:, 3, None, None]) * rng.normal(
        size=(count, 4, 2)
    )
    own = Approximation(np.full((4, 1, 1), 1.5), np.full((4, 1), 0.5))
    tuning = moves.TraitTuning(
        own, Approximation(*(np.stack([x, x / 3]) for x in own)), 0.5 * np.eye(4), np.full(5, 0.6)
    )

    def after(key, point, responses):
        given = jax.tree.map(jnp.asarray, population)
        given.people = given.people._replace(responses=responses)
        return jax.lax.scan(
            lambda at, key: (move(key, given, tuning, at), None), point, jax.random.split(key, 4)
        )[0]

    start = moves.Point(traits[..., None], values)
    end = jax.jit(jax.vmap(after))(jax.random.split(jax.random.key(0), count), start, responses)
    before, later = (
        np.column_stack(
            [
                p.values,
                p.traits[..., 0],
                np.abs(p.traits[..., 0] - p.values[:, [0, 1, 0, 1]]).mean(1),
            ]
        )
        for p in (start, end)
    )
    assert (before != later).any(1).mean() > 0.9
    change = later - before
    return np.max(np.abs(change.mean(0)) / (stats.sem(change) + 1e-12))


MOVES = {
    "nuts_people": lambda *given: moves.nuts_people(*given)[0],
    "jump_people": lambda *given: moves.jump_people(*given, given[1].log_densities(*given[3]))[0],
    "nuts_population": lambda *given: moves.nuts_population(*given)[0],
}
MISTAKES = {
    "nuts_people": ("norm", type("Flat", (), {"logpdf": lambda x, mean, spread: 0 * x})),
    "jump_people": ("_hastings", lambda *_: 0.0),
    "nuts_population": ("_log_jacobian", lambda _: 0.0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MOVES)
def test_each_move_is_invariant_and_a_broken_one_is_not(x64, monkeypatch, name):
    assert largest_drift(MOVES[name]) < 4.5
    monkeypatch.setattr(moves, *MISTAKES[name])
    assert largest_drift(MOVES[name]) > 6


@pytest.mark.slow
def test_the_published_fits_are_recovered(public_data):
    folder = public_data / "navarro2012"
    trials = cc.read_trials(folder / "responses.csv", folder / "training_stimuli.csv")
    for scenario, published in pd.read_csv(folder / "published_fits.csv").groupby("scenario"):
        fit = cc.fit(
            trials.where(scenario=scenario, participant=published["participant"]), method="map"
        )
        found = fit.traits().loc[published["participant"].astype(str)]
        assert found["theta"].tolist() == pytest.approx(published["theta"].tolist(), abs=0.05)
        assert found["phi"].tolist() == pytest.approx(published["phi"].tolist(), rel=0.1)
