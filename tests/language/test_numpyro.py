"""The programs under NumPyro's own tools, and the sampler under NumPyro's driver."""

import math

import jax
import numpy as np
import oracle
import pytest
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs, Predictive
from numpyro.infer.util import log_density
from scipy import stats

import ppl_crosscat as cc

VALUES = np.array([[1, 1, 0], [1, np.nan, 0], [0, 0, 1]])
ARGUMENTS = {"alpha_systems": 0.9, "alpha_categories": 0.6, "delta": 0.4}


def outcomes(sites):
    return list(map(oracle.solution, np.asarray(sites["system"]), np.asarray(sites["category"])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "alphas"),
    [(cc.crosscat, (0.5, 0.5)), (cc.single_system, (0, 0.5)), (cc.independent, (0, 0))],
)
def test_predictive_draws_tables_with_the_probability_of_their_evidence(program, alphas):
    blank = cc.read_table(np.zeros((3, 2))).blank()
    sites = Predictive(program, num_samples=5000)(jax.random.key(0), blank)
    evidence = {}
    for cells in np.ndindex(*[2] * 6):
        joint = oracle.joint(
            np.reshape(cells, (3, 2)), alpha_systems=alphas[0], alpha_categories=alphas[1]
        )
        evidence[cells] = sum(map(math.exp, joint.values()))
    tables = map(tuple, np.asarray(sites["cells"]).reshape(-1, 6).tolist())
    assert oracle.goodness_of_fit(tables, evidence) > 1e-4


@pytest.mark.slow
def test_log_density_is_the_stick_breaking_model(x64):
    table = cc.read_table("bugs_3_2")
    sites = jax.tree.map(
        lambda x: np.asarray(x[0]), Predictive(cc.crosscat, num_samples=1)(jax.random.key(0), table)
    )
    assert (sites.pop("cells") == table.values).all()

    def log_weights(shares):
        return np.log(np.append(shares, 1) * np.append(1, np.cumprod(1 - shares)))

    rates = sites["cells_rate"][sites["category"][sites["system"]].T, np.arange(6)]
    expected = (
        sum(stats.beta(1, 0.5).logpdf(sites[f"{s}_sticks"]).sum() for s in ("system", "category"))
        + log_weights(sites["system_sticks"])[sites["system"]].sum()
        + sum(
            log_weights(v)[z].sum()
            for v, z in zip(sites["category_sticks"], sites["category"], strict=True)
        )
        + stats.beta(0.25, 0.25).logpdf(sites["cells_rate"]).sum()
        + stats.bernoulli(rates).logpmf(table.values).sum()
    )
    assert log_density(cc.crosscat, (table,), {}, sites)[0] == pytest.approx(expected)


@pytest.fixture(scope="module")
def kernel_run():
    with jax.enable_x64(True):
        kernel = cc.CollapsedKernel(cc.crosscat, sweeps=30)
        mcmc = MCMC(kernel, num_warmup=10, num_samples=3000, progress_bar=False)
        mcmc.run(jax.random.key(0), cc.read_table(VALUES), **ARGUMENTS)
        return jax.tree.map(np.asarray, (mcmc.get_samples(), mcmc.get_extra_fields()))


@pytest.mark.slow
def test_kernel_samples_the_posterior(kernel_run):
    sites, extra = kernel_run
    assert oracle.goodness_of_fit(outcomes(sites), oracle.posterior(VALUES, **ARGUMENTS)) > 1e-4
    expected = [
        oracle.log_joint(VALUES, *solution, **ARGUMENTS) for solution in outcomes(sites)[:20]
    ]
    np.testing.assert_allclose(extra["log_joint"][:20], expected)


@pytest.mark.slow
def test_posterior_predictive_tables_are_new_draws(x64, kernel_run):
    sites = jax.tree.map(lambda x: x[:200], kernel_run[0])
    blank = cc.read_table(VALUES).blank()
    cells = Predictive(cc.crosscat, sites)(jax.random.key(0), blank, **ARGUMENTS)["cells"]
    assert 0.5 < (np.asarray(cells) == VALUES)[:, ~np.isnan(VALUES)].mean() < 0.9


@pytest.mark.slow
def test_kernel_fills_in_every_site_as_importance_sampling_does(x64, kernel_run):
    """Prior draws weighted by their likelihood give the posterior of every site."""

    def summaries(sites):
        draw = np.arange(len(sites["system"]))
        system = sites["system"][:, 0]
        category = sites["category"][draw, system, 1]
        return np.column_stack(
            [
                system,
                category,
                sites["system"][:, 2] == 0,
                sites["system_sticks"][:, :2],
                sites["category_sticks"][draw, system, 0],
                sites["category_sticks"][:, -1, 0],
                sites["category"][:, -1, 0],
                sites["cells_rate"][draw, category, 0],
                sites["cells_unobserved" if "cells_unobserved" in sites else "cells"][:, 1, 1],
            ]
        )

    draw = Predictive(cc.crosscat, num_samples=6000)
    sites = draw(jax.random.key(0), cc.read_table(VALUES).blank(), **ARGUMENTS)
    sites = jax.tree.map(np.asarray, sites)
    own = np.take_along_axis(sites["category"], sites["system"][..., None], 1).swapaxes(1, 2)
    rates = np.take_along_axis(sites["cells_rate"], own, 1)
    weight = np.where(np.isnan(VALUES), 1, np.where(VALUES == 1, rates, 1 - rates)).prod((1, 2))
    prior = summaries(sites)
    weight /= weight.sum()
    mean = weight @ prior
    found = summaries(kernel_run[0])
    error = np.sqrt(weight**2 @ (prior - mean) ** 2 + found.var(0) / len(found))
    assert np.abs((found.mean(0) - mean) / error).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "method"), [(cc.crosscat, "vectorized"), (cc.single_system, "sequential")]
)
def test_kernel_runs_several_chains_in_single_precision(program, method):
    import arviz as az

    table = cc.read_table("bugs_3_2")
    kernel = cc.CollapsedKernel(program)
    mcmc = MCMC(
        kernel,
        num_warmup=100,
        num_samples=300,
        num_chains=2,
        chain_method=method,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), table)
    n_systems = np.asarray(mcmc.get_extra_fields(group_by_chain=True)["n_systems"])
    exact = cc.fit(table, program, method="exact", draws=1).n_systems()
    assert abs(oracle.z_scores(n_systems, round(exact @ exact.index, 9))) < 4
    assert az.from_numpyro(mcmc).posterior["system"].shape == (2, 300, 6)


@pytest.mark.slow
def test_kernel_stops_when_the_sticks_run_out():
    def two_sticks(table):
        systems = cc.partition("system", table.features, cc.SingleGroup())
        categories = cc.partition(
            "category", table.objects, cc.DirichletProcess(2.0), systems, sticks=2
        )
        cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)

    mcmc = MCMC(
        cc.CollapsedKernel(two_sticks, [cc.gibbs_objects]),
        num_warmup=50,
        num_samples=50,
        progress_bar=False,
    )
    with pytest.raises(Exception, match="'category' needs more than its 2 sticks"):
        mcmc.run(jax.random.key(0), cc.read_table("bugs_3_3"))
        jax.block_until_ready(mcmc.get_samples())


@pytest.mark.slow
def test_stock_discrete_hmc_gibbs_agrees_with_enumeration(x64):
    table = cc.read_table("bugs_3_2")
    kernel = DiscreteHMCGibbs(NUTS(cc.crosscat, max_tree_depth=5), modified=True)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=10_000, progress_bar=False)
    mcmc.run(jax.random.key(0), table)
    systems, categories = (np.asarray(mcmc.get_samples()[name]) for name in ("system", "category"))
    exact = cc.fit(table, method="exact", draws=1)
    tail = categories[np.arange(len(systems)), systems[:, 0]]
    for labels, expected in ((systems, exact.same_system()), (tail, exact.same_category("tail"))):
        same = labels[None, :, :, None] == labels[None, :, None, :]
        z = oracle.z_scores(same, expected.round(9).to_numpy(), batches=20)
        # Student's t on 19 degrees of freedom, for 43 pairs.
        assert np.abs(z).max() < stats.t(19).isf(1e-3 / 86)
        # Errors wide enough to hide anything would prove nothing.
        assert np.abs(same.mean((0, 1)) - expected.to_numpy()).max() < 0.15
