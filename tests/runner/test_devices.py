"""Small jobs never reach JAX's default device, which would be a GPU if there were one."""

import contextlib
import warnings

import jax
import pytest

import ppl_crosscat as cc

GAPS = [[1, 0.3, None], [0, 2.5, 1], [1, None, 0]]
BRIEF = {"chains": 2, "warmup": 60, "draws": 20}


@pytest.fixture(autouse=True)
def no_default_device(monkeypatch):
    """Work outside a chosen device fails, as soon as it is handed a number."""
    choose = jax.default_device

    @contextlib.contextmanager
    def allowing(device):
        with choose(device), jax.transfer_guard("allow"):
            yield

    monkeypatch.setattr(jax, "default_device", allowing)
    jax.config.update("jax_transfer_guard_host_to_device", "disallow_explicit")
    with warnings.catch_warnings(action="ignore", category=cc.ConvergenceWarning):
        yield
    jax.config.update("jax_transfer_guard_host_to_device", None)


def test_the_guard_notices_other_work():
    with pytest.raises(Exception, match="Disallowed host-to-device"):
        jax.numpy.arange(3) + 1.5


def test_exact_answers_and_a_learners_gradient():
    assert len(cc.predict(cc.fit(GAPS, method="exact", draws=5), {})) == 3
    assert cc.generalize([0.4, 0.5], [0.45]).probability == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "model"),
    [
        (GAPS, "hierarchical"),
        ("bugs_3_2", "models/logit_normal.py"),
        ("bugs_3_2", "models/shared_features.py"),
        ("bugs_3_2", "recategorization"),
    ],
)
def test_fits_to_tables(table, model):
    fit = cc.fit(table, model, **BRIEF)
    assert "onverged" in cc.describe(fit)
    if not fit.settings.procedure:
        assert len(cc.simulate(fit, tables=2)) == 2
        assert fit.to_arviz(log_likelihood=True) is not None


@pytest.mark.slow
def test_evidence_and_fits_to_trials():
    assert cc.evidence("bugs_3_2", method="estimate", target_error=0.5).reliable
    trials = cc.simulate_experiment(participants=2).trials.where(task="one_category", block=1)
    assert cc.fit(trials, **BRIEF).traits().shape[0] == 2
    assert cc.fit(trials, method="map").traits().shape[0] == 2
