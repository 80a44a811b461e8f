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
import pytest
from general_programs import CELLS, TABLE, TIMES, example, log_mixture, mixture
from scipy import stats
from scipy.special import logsumexp, softmax
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.general import annealing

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
    assert np.exp(scores[..., 0]).mean() == pytest.approx(expected, abs=0.02)
    with pytest.raises(cc.InputError, match="which the general sampler runs"), pytest.warns():
        cc.loo(listed)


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
