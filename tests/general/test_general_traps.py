"""Programs on which it is easy to be confidently wrong."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from general_programs import TABLE
from scipy import stats
from scipy.special import logsumexp

import ppl_crosscat as cc
from ppl_crosscat.general.annealing import _judged
from ppl_crosscat.general.reading.read import read_general
from ppl_crosscat.runner.path_length import Path

pytestmark = pytest.mark.slow
MET = Path(np.ones(1), met=True, hopeless=False)
NOISE = np.random.default_rng(0).normal(size=(6, 4))
SIDES = 3 * np.repeat([1, -1], 3)[:, None] + NOISE


def wide_mixture(table):
    z = numpyro.sample("z", dist.Categorical(np.ones(2) / 2).expand([6]))
    mean = numpyro.sample("mean", dist.Normal(0, 100).expand([2, 4]))
    numpyro.sample("cells", dist.Normal(mean[z], 1), obs=table.values)


def wide_switch(table):
    on = numpyro.sample("on", dist.Bernoulli(0.5))
    effect = numpyro.sample("effect", dist.Normal(0, 100).expand([4]))
    numpyro.sample("cells", dist.Normal(on * effect, 1), obs=table.values)


def log_mean_over(shared, cells):
    scores = [stats.multivariate_normal(cov=1e4 * x + np.eye(6)).logpdf(cells.T) for x in shared]
    return logsumexp(np.sum(scores, axis=1), b=1 / len(shared))


@pytest.mark.parametrize(
    ("program", "cells", "shared"),
    [
        (wide_mixture, SIDES, [np.equal.outer(z, z) for z in itertools.product((0, 1), repeat=6)]),
        (wide_switch, NOISE + 3, [np.zeros((6, 6)), np.ones((6, 6))]),
    ],
    ids=["mixture", "switch"],
)
def test_a_wide_prior_does_not_hide_the_main_mode(program, cells, shared):
    found, expected = (
        cc.evidence(cells, program, seed=1, max_sweeps=12_000),
        log_mean_over(shared, cells),
    )
    assert found.fit.diagnostics.converged
    if program is wide_switch:
        assert found.fit.learned().loc["on", "mean"] > 0.99 and found.reliable
    else:
        assert found.fit.same_category().iloc[0].round(2).tolist() == [1, 1, 1, 0, 0, 0]
    if found.reliable:
        assert found.log_evidence == pytest.approx(expected, abs=4 * found.error)
    else:  # the second group forms abruptly along the path
        assert found.log_evidence < expected


def test_runs_back_show_the_variance_that_runs_onward_hide():
    masses = np.zeros((4, 8))
    assert _judged(masses, np.full(48, 3.0), MET).pooled()[1] == pytest.approx(
        (np.expm1(3) / 128) ** 0.5
    )
    assert "the chains missed" in _judged(masses, np.full(48, -20.0), MET).problem


def test_objects_with_known_labels_have_those_categories():
    def anchored(table):
        z = jnp.append(jnp.arange(2), numpyro.sample("z", dist.Bernoulli(0.5).expand([2])))
        numpyro.sample("cells", dist.Normal(2.0 * z[:, None] - 1, 1), obs=table.values)

    # The two categories' densities cross at the first cell.
    cells = np.array([[0, -1.5], [1.1, 0.9], [-0.7, -0.2], [0.4, 0.9]])
    first = stats.logistic.cdf(-2 * cells[2:].sum(1))
    found = cc.fit(cells, anchored, method="exact").same_category()
    np.testing.assert_allclose(found.iloc[0], [1, 0, *first])


def test_a_missing_cell_is_imputed_from_the_cells_that_it_reads():
    def copying(table):
        first = numpyro.sample("first", dist.Bernoulli(0.5), obs=table.values[:, 0])
        numpyro.sample("second", dist.Bernoulli(0.1 + 0.8 * first), obs=table.values[:, 1])

    found = cc.impute(cc.fit([[1, 1], [0, 0], [1, None], [0, None]], copying, method="exact"))
    assert [x[1] for x in found["chances"]] == pytest.approx([0.9, 0.1], abs=0.01)


def test_a_cap_far_from_1_is_not_taken_for_a_conjugate_form():
    def capped(table):
        rate = numpyro.sample("rate", dist.Gamma(2, 1e-5))
        precision = numpyro.sample("precision", dist.Gamma(1, 1e-7))
        plain = numpyro.sample("plain", dist.Gamma(0.001, 0.001))
        numpyro.sample("cells", dist.Bernoulli(0.5), obs=table.values)
        numpyro.sample("count", dist.Poisson(jnp.minimum(rate, 1e5)), obs=99_000)
        numpyro.sample("size", dist.Normal(0, jnp.maximum(precision**-0.5, 1e-3)), obs=1e-4)
        numpyro.sample("other", dist.Poisson(plain), obs=99_000)

    assert read_general(capped, TABLE, {}, "a test").sampled == ["rate", "precision"]


def test_a_factor_that_reads_the_cells_has_no_evidence():
    def tilted(table):
        cells = numpyro.sample("cells", dist.Bernoulli(0.5), obs=table.values)
        numpyro.factor("tilt", 2.0 * cells.sum())

    with pytest.raises(cc.ProgramError, match="The factor 'tilt' reads data"):
        cc.evidence(np.eye(3), tilted)


def test_a_parameter_that_only_the_posterior_takes_out_of_range_is_refused():
    def straying(table):
        share = numpyro.sample("share", dist.Normal(0.5, 0.11))
        numpyro.sample("cells", dist.Binomial(20, share), obs=table.values)

    with pytest.raises(cc.ProgramError, match="'cells' can have probs out of range"):
        cc.fit(cc.Table(np.full((4, 1), 20), tuple("abcd"), ("x",)), straying)
