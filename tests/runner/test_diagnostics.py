"""The verdict, on made-up draws whose faults are known and on real chains that fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import ppl_crosscat as cc
from ppl_crosscat.runner.arviz_bridge import mixing_statistics
from ppl_crosscat.runner.pairs import worst_of
from ppl_crosscat.tables.diagnostics import diagnose
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.sites import Sites

CHAINS, DRAWS = 4, 1000


def healthy(n_features=30, n_objects=6):
    """Independent draws with two systems of two categories."""
    rng = np.random.default_rng(0)
    systems = rng.integers(0, 2, (CHAINS, DRAWS, n_features))
    categories = rng.integers(0, 2, (CHAINS, DRAWS, 2, n_objects))
    systems[..., :2] = categories[..., :2] = [0, 1]
    return Draws(systems, categories, rng.normal(size=(CHAINS, DRAWS)))


def judge(draws):
    table = cc.read_table(np.zeros((draws.categories.shape[-1], draws.systems.shape[-1])))
    return diagnose(draws, table, Sites())


def test_independent_draws_pass_and_constants_are_listed_apart():
    result = judge(healthy())
    assert result.converged
    assert result.pairs_checked == result.pairs_total == 435 + 15
    assert set(result.never_moved) == {
        "n_systems",
        "n_categories",
        "same_system[feature1, feature2]",
        "same_category[object1, object2]",
    }
    assert not set(result.never_moved) & set(result.quantities.index)


def test_figures_are_arvizs(sampled):
    import arviz as az

    posterior = sampled.to_arviz().posterior
    trace = posterior["log_joint"].round(8).to_dataset()
    row = sampled.diagnostics.quantities.loc["log_joint"]
    assert row["r_hat"] == pytest.approx(float(az.rhat(trace)["log_joint"]))
    assert row["ess"] == pytest.approx(float(az.ess(trace)["log_joint"]))
    assert row["mcse"] == pytest.approx(float(az.mcse(trace)["log_joint"]))


def test_figures_are_arvizs_for_repeated_and_two_valued_traces():
    import arviz as az

    walk = np.random.default_rng(0).normal(size=(CHAINS, 51)).cumsum(1)
    traces = [walk, walk > np.median(walk), walk, np.indices(walk.shape).sum(0) % 2, walk.round()]
    found = mixing_statistics(np.stack(traces, axis=-1))
    data = xr.Dataset({"x": (("quantity", "chain", "draw"), np.array(traces, float))})
    with np.errstate(all="ignore"):
        r_hat = np.fmax(az.rhat(data)["x"], az.rhat(data, method="z_scale")["x"])
    expected = {"r_hat": r_hat, "ess": az.ess(data)["x"], "mcse": az.mcse(data)["x"]}
    for name, values in expected.items():
        assert found[name] == pytest.approx(values.values, rel=1e-12)


@pytest.mark.parametrize("n_draws", [20, 33, 1000])
def test_the_screen_picks_the_traces_that_vary_most_between_halves_and_batches(n_draws):
    rng = np.random.default_rng(0)
    traces = 1e6 + rng.normal(size=(CHAINS, n_draws, 60)) + rng.normal(size=(CHAINS, 1, 60))
    expected = set()
    for n_parts in (2, 20):
        means = np.stack([part.mean(1) for part in np.array_split(traces, n_parts, axis=1)])
        shares = means.var((0, 1)) / traces.var((0, 1))
        expected |= set(np.argsort(-shares)[:10]) if n_parts < n_draws else set()
    assert expected <= set(worst_of(traces)) and len(worst_of(traces)) <= 20


def test_the_last_round_is_judged_once(monkeypatch):
    rounds = []
    monkeypatch.setattr(
        "ppl_crosscat.runner.diagnostics.mixing_statistics",
        lambda traces: rounds.append(traces) or mixing_statistics(traces),
    )
    assert cc.fit("bugs_3_2", warmup=200, max_sweeps=2200).diagnostics.acceptance
    assert len(rounds) == 1


def test_a_stray_chain_is_named():
    draws = healthy()
    draws.log_joint[2] -= 3
    result = judge(draws)
    assert not result.converged and "the log joint: chain 2 averages" in result.verdict


def test_a_drifting_chain_is_named():
    draws = healthy()
    draws.log_joint[1] += np.linspace(-2, 2, DRAWS)
    assert "Chain 1 drifts on the log joint" in judge(draws).verdict


def test_one_bad_pair_among_thousands_is_named():
    draws = healthy(n_features=100)
    draws.systems[3, :, 70] = draws.systems[3, :, 41]
    result = judge(draws)
    assert not result.converged
    assert "'feature42' and 'feature71' share a system: chain 3" in result.verdict


def test_a_bad_pair_of_objects_is_named():
    draws = healthy()
    draws.categories[0, ..., 4] = draws.categories[0, ..., 3]
    assert "'object4' and 'object5' share a category: chain 0" in judge(draws).verdict


def test_a_stuck_feature_is_found_when_only_some_pairs_are_checked():
    draws = healthy(n_features=300)
    draws.systems[..., :290] = np.arange(290) % 2
    draws.systems[1, :, 123] = 0
    result = judge(draws)
    assert result.pairs_checked < result.pairs_total and "'feature124'" in result.verdict


@pytest.mark.parametrize("stuck", [[0, 0, 1, 1], [0, 0, 0, 1]])
def test_chains_frozen_in_equally_probable_solutions_fail(stuck):
    frozen = healthy()[np.repeat(stuck, DRAWS).reshape(CHAINS, DRAWS), 0]
    frozen.log_joint[:] = -5
    result = judge(frozen)
    assert not result.converged and "R-hat inf" in result.verdict


def test_slow_mixing_fails():
    sticky = healthy()[:, np.arange(DRAWS) // 50]
    assert not judge(sticky).converged


@pytest.mark.parametrize("part", [np.s_[:1], np.s_[:, :5]])
def test_too_little_to_judge_is_not_converged(part):
    result = judge(healthy()[part])
    assert not result.converged and "cannot be judged" in result.verdict


def test_chains_that_only_lack_draws_keep_their_warm_up():
    def reluctant(key, target, state):
        gate, key = jax.random.split(key)
        moved, info = cc.gibbs_objects(key, target, state)
        now = jax.random.uniform(gate) < 0.05
        return jax.tree.map(lambda new, old: jnp.where(now, new, old), moved, state), info

    fit = cc.fit(np.full((3, 1), np.nan), moves=[reluctant], warmup=500)
    assert fit.diagnostics.converged and fit.run.draws.log_joint.shape == (4, 1000)
    assert fit.settings.warmup == 500 and fit.settings.thin in (4, 8, 16)


def test_a_sampler_that_cannot_mix_runs_to_its_budget_and_says_so():
    fit = cc.fit("bugs_3_2", moves=[cc.gibbs_objects], max_sweeps=20_000)
    assert not fit.diagnostics.converged
    assert (fit.settings.stopped, fit.settings.sweeps) == ("budget", 19_500)
    assert "budget of 20,000 sweeps a chain." in " ".join(cc.describe(fit).split())
    assert fit.in_separate_modes


def test_acceptance_is_over_all_the_chains(sampled):
    shares = sampled.run.accepted.sum(0) / sampled.run.proposed.sum(0)
    assert sampled.diagnostics.acceptance == dict(zip(sampled.settings.moves, shares, strict=True))
