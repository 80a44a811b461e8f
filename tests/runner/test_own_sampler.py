"""A sampler written with public names alone gets all that the runner has."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import arviz as az
import cloudpickle
import jax
import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app


class Position(NamedTuple):
    x: float
    step: float
    rng: np.random.Generator


class Life:
    sweeps_made, dies_after, dies_of = 0, np.inf, None


class RandomWalk(cc.Sampler):
    """Metropolis on a Gamma distribution. Warm-up adapts its step."""

    def __init__(self, shape=3.0):
        self.shape = shape

    def start(self, seed, chain):
        rng = np.random.default_rng([seed, chain])
        return Position(rng.uniform(0.1, 20), 0.1, rng)

    def run(self, state, draws, thin):
        kept = np.empty(draws * thin)
        for sweep in range(len(kept)):
            state = self._sweep(state)
            kept[sweep] = state.x
        return state, {"x": kept[thin - 1 :: thin]}

    def warm_up(self, state, sweeps):
        for _ in range(sweeps):
            moved = self._sweep(state)
            state = moved._replace(step=state.step * (1.05 if moved.x != state.x else 0.96))
        return state

    def label_free(self, draws):
        return draws

    def _sweep(self, state):
        Life.sweeps_made += 1
        if Life.sweeps_made > Life.dies_after:
            raise Life.dies_of
        new, threshold = state.x + state.step * state.rng.normal(), -state.rng.exponential()
        gain = (self.shape - 1) * np.log(new / state.x) - new + state.x if new > 0 else -np.inf
        return state._replace(x=new) if threshold < gain else state


@pytest.fixture
def dies(monkeypatch):
    def after(sweeps, error=None):
        monkeypatch.setattr(Life, "sweeps_made", 0)
        monkeypatch.setattr(Life, "dies_after", sweeps)
        monkeypatch.setattr(Life, "dies_of", error)

    return after


def assert_same(first, second):
    assert first.settings == second.settings and first.posterior.equals(second.posterior)


def test_it_runs_in_rounds_until_it_converges():
    fit = cc.run_sampler(RandomWalk())
    assert fit.diagnostics.converged and fit.settings.stopped == "converged"
    mean, error = fit.diagnostics.quantities.loc["x", ["mean", "mcse"]]
    assert abs(mean - 3) < 4 * error
    assert az.summary(fit.to_arviz()).shape[0] == 1 and fit.draws["x"].shape == (4, 1000)
    # Steps that are never adapted need more than the first round, or than a small budget.
    assert cc.run_sampler(RandomWalk(), warmup=50).settings.thin > 1
    stuck = cc.run_sampler(RandomWalk(), warmup=0, max_sweeps=2500)
    assert stuck.settings.stopped == "budget" and not stuck.diagnostics.converged


def test_it_is_killed_and_resumed(dies, tmp_path):
    run = partial(cc.run_sampler, RandomWalk(), warmup=50, chains=2)
    dies(np.inf)
    unbroken, in_all = run(), Life.sweeps_made
    dies(in_all - 900, SystemExit)
    with pytest.raises(SystemExit):
        run(checkpoint=tmp_path / "run")
    dies(np.inf)
    assert_same(run(checkpoint=tmp_path / "run"), unbroken)
    assert Life.sweeps_made < in_all
    with pytest.raises(cc.InputError, match="has been edited"):
        cc.run_sampler(RandomWalk(30.0), warmup=50, chains=2, checkpoint=tmp_path / "run")


def test_it_is_interrupted_saved_and_extended(dies, tmp_path):
    run = partial(cc.run_sampler, RandomWalk(), warmup=100, draws=600, chains=2)
    unbroken = run()

    class Once(KeyboardInterrupt):
        def __init__(self):
            Life.dies_after = np.inf

    dies(2 * 450 + 125, Once)  # with the sweeps that vet the sampler
    with pytest.raises(cc.Interrupted) as stopped:
        run()
    stopped.value.fit.save(file := tmp_path / "fit.nc")
    kept = cc.load(file)
    assert kept.settings.draws == 300 and kept.learned().index.tolist() == ["x"]
    assert "x" in CliRunner().invoke(app, ["diagnose", str(file)]).stdout
    with pytest.raises(cc.InputError, match="Pass the sampler RandomWalk again"):
        kept.extend()
    with pytest.raises(cc.InputError, match="not the model that made the fit"):
        kept.with_code(RandomWalk(30.0))
    with ThreadPoolExecutor(2) as executor:
        assert_same(kept.with_code(RandomWalk()).extend(300, executor=executor), unbroken)


class Independent(cc.Sampler):
    """Its state is a JAX key, and its draws are a plain array."""

    def start(self, seed, chain):
        return jax.random.fold_in(jax.random.key(seed), chain)

    def run(self, key, draws, thin):
        key, kept = jax.lax.scan(lambda key, _: tuple(jax.random.split(key)), key, length=draws)
        return key, jax.vmap(lambda own: jax.random.normal(own, (2, 3)))(kept)

    def label_free(self, draws):
        return {"a/b": draws}


def test_a_state_may_be_a_key_and_a_draw_an_array(tmp_path):
    run = partial(cc.run_sampler, Independent(), warmup=0, checkpoint=tmp_path / "run")
    fit = run(draws=200)
    assert_same(run(draws=200), fit)
    assert_same(run(draws=100, checkpoint=None).extend(), fit)
    assert stats.kstest(fit.posterior["a.b"].values.ravel(), "norm").pvalue > 1e-4


def test_a_state_that_is_not_plain_data_is_refused_by_name():
    class Closure(RandomWalk):
        def start(self, seed, chain):
            return super().start(seed, chain)._replace(rng=np.random.RandomState(chain))

    with pytest.raises(cc.ProgramError, match="must be plain data, and hold a RandomState"):
        cc.run_sampler(Closure(), warmup=0, draws=5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_every_kind_of_sampler_runs_on_dask():
    from distributed import Client, LocalCluster

    trials = cc.simulate_experiment("mixed_sampling", participants=2).trials
    trials, short = trials.where(task="one_category", block=1), {"chains": 2, "draws": 30}

    def results(executor):
        toy = cc.run_sampler(RandomWalk(), executor=executor).extend(10, executor=executor)
        people = cc.evidence(trials, "strong_sampling", chains=3, executor=executor)
        procedure = cc.fit("bugs_3_2", "recategorization", executor=executor, **short)
        return toy.draws, people.fit.points, people.replicates, vars(procedure.run.draws)

    cloudpickle.register_pickle_by_value(module := sys.modules[__name__])
    try:
        with (
            LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None) as cluster,
            Client(cluster) as client,
        ):
            away = results(client)
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    np.testing.assert_equal(away, results(None))
