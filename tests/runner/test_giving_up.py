"""Where chains cannot converge, a run stops early and makes more, shorter ones."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import ppl_crosscat as cc
from ppl_crosscat.runner.crossing import all_apart
from ppl_crosscat.runner.diagnostics import judge_traces
from ppl_crosscat.tables import sampler

pytestmark = pytest.mark.filterwarnings("ignore::ppl_crosscat.ConvergenceWarning")
STUCK = {"moves": [cc.gibbs_objects]}  # each chain keeps the systems that it starts with


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sampler, "_PATIENCE", 0)
    monkeypatch.setattr(sampler, "_SHORT_WORK", 6e7)


@pytest.mark.parametrize(("means", "apart"), [((0, 20, 40), True), ((0, 20, 21), False)])
def test_chains_are_apart_only_if_no_two_meet(means, apart):
    trace = np.random.default_rng(0).normal(np.array(means)[:, None], 1, (3, 100))
    assert all_apart(judge_traces({"x": trace})) == apart


@pytest.mark.slow
def test_stuck_chains_give_way_to_more(impatient, tmp_path):
    fit = cc.fit("animals", **STUCK, checkpoint=tmp_path / "run")
    settings = fit.settings
    assert settings.stopped == "modes" and settings.chains == 12 and fit.in_separate_modes
    assert not fit.diagnostics.converged
    effort = {name: getattr(settings, name) for name in ("chains", "warmup", "draws", "thin")}
    again = cc.fit("animals", **STUCK, checkpoint=tmp_path / "run")
    for same in (cc.fit("animals", **STUCK, **effort), again):
        assert_equal(same.run.draws.log_joint, fit.run.draws.log_joint)


def test_what_the_user_asks_for_is_kept(impatient):
    assert cc.fit("animals", **STUCK, chains=3).settings.chains == 3
    assert cc.fit("animals", **STUCK, max_sweeps=10_000).settings.stopped == "budget"


def test_chains_that_mix_are_not_given_up(impatient, sampled):
    fit = cc.fit("bugs_3_2")
    assert fit.settings.stopped == "converged"
    assert_equal(fit.run.draws.log_joint, sampled.run.draws.log_joint)
