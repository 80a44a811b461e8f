"""What can be done with a general program, and with its fit."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import cloudpickle
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
from general_programs import CELLS, TABLE, TIMES, example, log_mixture, mixture
from scipy import stats
from scipy.special import logsumexp, softmax
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.general import annealing
from ppl_crosscat.workflow import loo

STATES = np.array(list(itertools.product(range(3), repeat=4)))
SCORES = np.array([log_mixture(z) for z in STATES])


@pytest.fixture(scope="module")
def listed():
    return cc.fit(TABLE, mixture, method="exact")


@pytest.mark.slow
def test_a_truncation_that_binds_fails_the_verdict(listed):
    share = softmax(SCORES) @ (STATES == 2).any(1)
    assert listed.truncation.last_stick == {"z": pytest.approx(share)}
    assert not listed.diagnostics.converged and "last stick of 'z'" in listed.diagnostics.verdict
    assert listed.log_evidence == pytest.approx(logsumexp(SCORES))
    expected = softmax(SCORES) @ (STATES[:, 0] == STATES[:, 1])
    assert listed.same_group("z").loc["object1", "object2"] == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
def test_a_missing_cell_is_imputed(listed):
    filled = np.where(np.isnan(CELLS), 1, CELLS)
    expected = np.exp(logsumexp([log_mixture(z, filled) for z in STATES]) - logsumexp(SCORES))
    with pytest.warns(cc.ConvergenceWarning):
        answer = cc.impute(listed).loc["object3", "feature2"]
    assert answer["chances"][1] == pytest.approx(expected, abs=4 * answer["error"])
    assert 0 < answer["error"] < 0.02 and "other member" in answer["reason"]


@pytest.mark.slow
def test_tables_are_simulated_and_cells_scored(listed):
    prior = cc.simulate(TABLE, mixture, tables=600)
    assert prior.cells.mean() == pytest.approx(
        0.4 / 1.1, abs=4 * stats.sem(prior.cells.mean((1, 2)))
    )
    assert sum(map(len, prior.systems(0)[0].categories)) == 4
    rates = cc.simulate(listed, tables=2000).cells[:, 0, 0]
    with_first = (STATES[:, :1] == STATES).astype(float)
    expected = softmax(SCORES) @ ((with_first @ CELLS[:, 0] + 0.4) / (with_first.sum(1) + 1.1))
    assert rates.mean() == pytest.approx(expected, abs=4 * stats.sem(rates))
    scores = listed.to_arviz(log_likelihood=True).log_likelihood["cells"]
    assert scores.shape == (4, 1000, 11)
    hidden = np.where(np.arange(12).reshape(4, 3) == 0, np.nan, CELLS)
    for z, score in zip(listed.run.draws.latent["z"][0, :10], scores[0, :, 0].values, strict=False):
        assert score == pytest.approx(log_mixture(z) - log_mixture(z, hidden), abs=1e-6)
    with pytest.raises(cc.InputError, match="which the general sampler runs"), pytest.warns():
        cc.surprises(listed)


def three_kinds(table):
    z = numpyro.sample("z", dist.Categorical(np.ones(3) / 3).expand([4]))
    rate = numpyro.sample("rate", dist.Beta(0.25, 0.25).expand([3, 3]))
    numpyro.sample("cells", dist.Bernoulli(rate[z]), obs=table.values)


def log_evidence_without(hidden):
    cells = np.where(hidden, np.nan, CELLS)
    return logsumexp([sum(oracle.log_feature(x, z, 0.25) for x in cells.T) for z in STATES])


@pytest.mark.slow
def test_cross_validation_is_a_ratio_of_evidences():
    found = cc.cross_validate(TABLE, [three_kinds, "crosscat"], folds=2)
    folds, places = np.full(CELLS.shape, -1), np.arange(12).reshape(4, 3)
    folds[TABLE.observed] = found.folds
    for place, score in zip(places[TABLE.observed], found.pointwise["three_kinds"], strict=True):
        hidden = folds == folds.flat[place]
        expected = log_evidence_without(hidden & (places != place)) - log_evidence_without(hidden)
        assert np.exp(score) == pytest.approx(np.exp(expected), abs=4 * 0.5 / 4000**0.5)


@pytest.mark.slow
def test_loo_and_its_refit_are_ratios_of_evidences():
    fit, places = cc.fit(TABLE, three_kinds), np.arange(12).reshape(4, 3)
    each = [log_evidence_without(places == x) for x in places[TABLE.observed]]
    expected, found = log_evidence_without(False) - each, cc.loo(fit)
    pointwise = found.loo_i if hasattr(found, "loo_i") else found.elpd_i
    np.testing.assert_allclose(pointwise, expected, atol=0.06)
    with_it = fit.to_arviz(log_likelihood=True).log_likelihood["cells"].values[..., 5].ravel()
    assert loo._refit_general(fit, "cells", 5, with_it) == pytest.approx(expected[5], abs=0.06)


def every_link(table):
    """Each kind of distribution that can read an integrated site."""
    z = numpyro.sample("z", dist.Categorical(np.ones(2) / 2).expand([4]))
    rate = numpyro.sample("rate", dist.Beta(0.4, 0.7).expand([2, 3]))
    numpyro.sample("cells", dist.Bernoulli(rate[z]), obs=table.values)
    chance = numpyro.sample("chance", dist.Beta(1.5, 2).expand([2]))
    numpyro.sample("hits", dist.Binomial(5, chance[z]), obs=np.array([4, 5, 1, 0]))
    mean = numpyro.sample("mean", dist.Gamma(2, 1).expand([2]))
    numpyro.sample("events", dist.Poisson(2 * mean[z]), obs=np.array([7, 3, 0, 1]))
    shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)).expand([2]))
    numpyro.sample(
        "votes", dist.Multinomial(3, shares[z]), obs=np.eye(3, dtype=int)[[0, 0, 1, 2]] * 3
    )


@pytest.mark.slow
def test_a_points_log_likelihood_has_its_parameter_integrated_out():
    fit = cc.fit(TABLE, every_link, method="exact", draws=5)
    found, z = fit.to_arviz(log_likelihood=True).log_likelihood, fit.run.draws.latent["z"]
    for chain in range(4):
        others = (z[chain, 0] == z[chain, 0, 0]) & (np.arange(4) > 0)
        hits, events, n = others @ [4, 5, 1, 0], others @ [7, 3, 0, 1], others.sum()
        votes = others @ np.eye(3)[[0, 0, 1, 2]] * 3
        expected = {
            "hits": stats.betabinom(5, 1.5 + hits, 2 + 5 * n - hits).logpmf(4),
            "events": stats.nbinom(2 + events, (1 + 2 * n) / (3 + 2 * n)).logpmf(7),
            "votes": stats.dirichlet_multinomial(1 + votes, 3).logpmf([3, 0, 0]),
        }
        assert {x: found[x].values[chain, 0, 0] for x in expected} == pytest.approx(expected)


def with_times(table, weight=0.0):
    z = numpyro.sample("z", dist.Categorical(np.ones(2) / 2).expand([4]))
    numpyro.sample("times", dist.Normal(2.0 * z - 1, 1), obs=TIMES)
    numpyro.factor("apart", jnp.where(z[0] == z[1], weight, 0))
    numpyro.sample("cells", dist.Bernoulli(0.2 + 0.6 * z[:, None]), obs=table.values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "weight", "given"),
    [("exact", 1.5, []), ("exact", 1.5, ["cells"]), ("estimate", -np.inf, ["times"])],
)
def test_factors_and_given_sites_are_divided_out(method, weight, given):
    z = np.array(list(itertools.product(range(2), repeat=4)))
    parts = {
        "times": stats.norm(2 * z - 1).logpdf(TIMES).sum(1),
        "cells": np.nansum(stats.bernoulli(0.2 + 0.6 * z[..., None]).logpmf(CELLS), (1, 2)),
    }
    prior = np.where(z[:, 0] == z[:, 1], weight, 0)
    expected = logsumexp(prior + sum(parts.values())) - logsumexp(
        prior + sum(parts[x] for x in given)
    )
    found = cc.evidence(TABLE, with_times, {"weight": weight}, given=given, method=method)
    assert found.reliable and found.log_evidence == pytest.approx(
        expected, abs=4 * found.error + 1e-9
    )
    assert not found.priors_from_cells


@pytest.mark.slow
def test_an_estimate_is_withheld_if_the_two_ends_do_not_meet(monkeypatch):
    anneal = annealing.anneal
    monkeypatch.setattr(
        annealing, "anneal", lambda *x, back: anneal(*x, back=back) - 0.5 * (not back)
    )
    found = cc.evidence(TABLE, mixture, method="estimate")
    assert not found.reliable and "do not meet" in found.note
    assert found.log_evidence < logsumexp(SCORES)


@pytest.mark.slow
def test_a_prior_from_the_cells_is_noticed():
    def peeking(table):
        numpyro.sample("cells", dist.Bernoulli(np.nanmean(table.values, 0)), obs=table.values)

    assert "flatters peeking" in cc.compare(TABLE, [peeking, "crosscat"]).verdict


@pytest.mark.slow
def test_a_fit_is_saved_extended_resumed_and_sent_out(tmp_path):
    program, short = example("covariate"), {"chains": 2, "warmup": 60}
    whole = cc.fit(TABLE, program, draws=60, **short)
    first = cc.fit(TABLE, program, draws=30, checkpoint=tmp_path / "run", **short)
    first.save(tmp_path / "fit.nc")
    assert az.from_netcdf(tmp_path / "fit.nc").posterior["slope"].dims[2:] == ("object",)
    back = cc.load(tmp_path / "fit.nc")
    assert back.diagnostics.verdict == first.diagnostics.verdict and back.best == first.best
    back = cloudpickle.loads(cloudpickle.dumps(back.with_code(program)))
    with ThreadPoolExecutor(2) as executor:
        longer = back.extend(executor=executor)
    for name in ("latent", "values"):
        np.testing.assert_equal(getattr(longer.run.draws, name), getattr(whole.run.draws, name))
    again = cc.fit(TABLE, program, draws=30, checkpoint=tmp_path / "run", **short)
    np.testing.assert_array_equal(again.run.draws.log_joint, first.run.draws.log_joint)
    with pytest.raises(cc.InputError, match="not the model that made the fit"):
        back.with_code(program, {"delta": 0.3})


@pytest.mark.slow
def test_the_commands(tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, list(words), catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    TABLE.to_frame().to_csv("t.csv", index_label="name")
    model = "--model", example("covariate")
    found = json.loads(run("fit", "t.csv", *model, "--out", "fit.nc", "--json"))
    assert found["diagnostics"]["converged"] and "site 'cells'" in found["path"][0]
    assert "Converged" in run("diagnose", "fit.nc")
    assert json.loads(run("impute", "fit.nc", *model, "--json"))["cells"][0]["object"] == "object3"
    assert len(json.loads(run("simulate", "fit.nc", *model, "--json"))["tables"]) == 200
    run("report", "fit.nc", *model)
    assert "The first that are missing" in (tmp_path / "fit.html").read_text()
