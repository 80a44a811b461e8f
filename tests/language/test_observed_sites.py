"""A site with `obs=` is data: it counts in the evidence and in the log likelihood."""

import itertools
import json
import math
from functools import partial

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
from numpy.testing import assert_allclose, assert_equal
from pytest import approx
from scipy import special, stats
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.language.conditioning import explained, normaliser
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.workflow.candidates import line_up, share_given

CELLS = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [0, 0, 1]], float)
FIRST, SECOND = np.transpose(list(itertools.combinations(range(4), 2)))
COUNTS = np.array([18, 3, 1, 2, 4, 17])  # made up: of 20 sorts, those that put each pair together


def sorted_by(table):
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
    cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)
    return categories.assignments[systems.assignments[0]]


def pairs(table, within=0.85, between=0.15, counts=COUNTS):
    sort = sorted_by(table)
    with numpyro.plate("pair", 6):
        chance = jnp.where(sort[FIRST] == sort[SECOND], within, between)
        numpyro.sample("pairs", dist.Binomial(20, chance), obs=counts)


def scores(sort, within=0.85, between=0.15):
    together = np.take(sort, FIRST) == np.take(sort, SECOND)
    return stats.binom.logpmf(COUNTS, 20, np.where(together, within, between))


def log_weight(cells, counted=slice(None), **rates):
    joint = oracle.joint(cells).items()
    return special.logsumexp([x + scores(s[z[0]], **rates)[counted].sum() for (z, s), x in joint])


def matches(result, expected):
    return result.reliable and abs(result.log_evidence - expected) < 3.5 * result.error + 0.01


@pytest.mark.slow
def test_accounts_are_ranked_by_all_that_they_observe():
    vague = {"within": 0.55, "between": 0.45}
    found = cc.compare(CELLS, {"vague": partial(pairs, **vague), "sharp": pairs})
    assert matches(found.evidence["sharp"], log_weight(CELLS))
    assert matches(found.evidence["vague"], log_weight(CELLS, **vague))
    assert found.verdict.startswith("sharp leads vague")
    assert "probability of the cells and 'pairs'." in " ".join(
        cc.describe_comparison(found).split()
    )


@pytest.mark.slow
def test_given_conditions_on_a_site_or_on_the_cells():
    joint, cells = log_weight(CELLS), log_weight(CELLS, slice(0))
    assert matches(cc.evidence(CELLS, pairs, given=["cells"]), joint - cells)
    found = cc.compare(CELLS, [pairs, "crosscat"], given="pairs").evidence
    assert matches(found["pairs"], joint - log_weight(CELLS * np.nan))
    assert found["crosscat"].log_evidence == approx(cells)
    with pytest.raises(cc.InputError, match="counts the data at"):
        cc.Comparison({**found, "reversed": cc.Evidence(0, 0, "", True, 0, "", found["pairs"].fit)})


def test_one_block_of_cells_can_be_given(tmp_path):
    frame = cc.read_table(CELLS).to_frame().assign(mass=[0.1, 0.4, 3.5, 2.8])
    frame.rename_axis("name").to_csv(file := tmp_path / "table.csv")
    alone = cc.evidence(frame[["mass"]]).log_evidence
    arguments = ["compare", str(file), "crosscat", "--given", "cells_number", "--json"]
    (found,) = json.loads(CliRunner().invoke(app, arguments).stdout)["models"]
    assert found["log_evidence"] == approx(cc.evidence(frame).log_evidence - alone)
    assert found["given"] == ["cells_number"] and not found["priors_from_cells"]


def observing(*sites):
    def program(table):
        sorted_by(table)
        for site in sites:
            site()

    return program


def rating(value=1.5, name="rating", likelihood=None, scale=None):
    with numpyro.handlers.scale(scale=scale or 1) if scale else numpyro.handlers.seed(rng_seed=0):
        return numpyro.sample(name, likelihood or dist.Normal(0, 1), obs=value)


def residual():
    rating(1.5 - numpyro.sample("mean", dist.Normal(0, 1)))


@pytest.mark.parametrize(
    ("rival", "given", "message"),
    [
        (observing(), (), "first counts the data at 'rating' and that for rival does not"),
        (observing(partial(rating, 2.5)), (), "observe different values at 'rating'"),
        (observing(partial(rating, 2, likelihood=dist.Poisson(1))), (), "different values"),
        (observing(partial(rating, scale=0.5)), (), "rival: Site 'rating' is scaled"),
        (observing(residual), (), "depends on a sampled one"),
        (observing(), ["ratings"], "None of the models observes 'ratings'. Did you mean"),
        (observing(), ["rating", "cells"], "no data to explain"),
    ],
)
def test_models_of_different_data_are_not_compared(rival, given, message):
    with pytest.raises(cc.InputError, match=message):
        cc.compare(CELLS, {"first": observing(rating), "rival": rival}, given=given)


def test_a_density_for_a_site_is_not_compared_with_a_probability():
    counted = observing(partial(rating, 2, likelihood=dist.Poisson(1)))
    models = {"counted": counted, "measured": observing(partial(rating, 2))}
    with pytest.raises(cc.InputError, match="counted gives 'rating' a probability"):
        share_given(line_up(cc.read_table(CELLS), models, None), ())


def test_what_is_given_must_not_be_computed_from_what_is_not():
    def chained():
        rating(0.3, "second", dist.Normal(rating(), 1))

    def from_cells(table):
        observing(partial(rating, likelihood=dist.Normal(table.values.mean(), 1)))(table)

    def divisor(program, given):
        model = read_program(program, cc.read_table(CELLS), {})
        return normaliser(model, explained(model, given))

    assert divisor(observing(chained), ["rating"]).own.omitted == {"second": True}
    for program, site in ((observing(chained), "second"), (from_cells, "rating")):
        with pytest.raises(cc.ProgramError, match=f"of '{site}' is computed from data that is not"):
            divisor(program, [site])


def test_the_prior_is_simulated_without_the_data():
    draws = cc.simulate(CELLS, pairs, tables=2000).draws
    sorts = draws.categories[:, 0]
    # Given the counts, these two would nearly always be together.
    assert (sorts[:, 0] == sorts[:, 1]).mean() == approx(1 / 1.5, abs=4 * 0.0106)


def shaped(table):
    """Three features, three judges and three of nothing."""
    pairs(table)
    with numpyro.plate("judges", 3):
        numpyro.sample("bias", dist.Normal(0, 1))
    with numpyro.plate("features", 3):
        weight = numpyro.sample("weight", dist.Dirichlet(jnp.ones(3)))
    numpyro.sample("loose", dist.Normal(0, 1).expand([3]))
    with numpyro.plate("objects", 4), numpyro.handlers.mask(mask=np.array([1, 0, 1, 1], bool)):
        numpyro.sample("times", dist.Normal(weight[0, 0], 1), obs=np.array([0.2, 0, 1.1, -0.4]))


@pytest.mark.slow
def test_arviz_gets_each_site_on_its_plates(tmp_path):
    fit = cc.fit(CELLS, shaped, chains=2, warmup=0, draws=10, moves=[cc.gibbs_objects])
    data, draws = fit.to_arviz(log_likelihood=True), fit.run.draws
    assert {name: data.posterior[name].dims[2:] for name in draws.values} == {
        "bias": ("judges",),
        "weight": ("feature", "weight_dim_1"),
        "loose": ("loose_dim_0",),
    }
    assert {"bias[0]", "weight[feature2, 0]", "loose[2]"} <= set(fit.learned().index)
    for name, variable in data.log_likelihood.data_vars.items():
        assert variable.dims[2:] == data.observed_data[name].dims
    assert data.log_likelihood["pairs"].dims[2:] == ("pair",)
    expected = [[scores(sorts[0]) for sorts in chain] for chain in draws.categories]
    assert_allclose(data.log_likelihood["pairs"], expected, atol=1e-8)
    expected = stats.norm.logpdf([0.2, 1.1, -0.4], draws.values["weight"][..., 0, :1])
    assert_allclose(data.log_likelihood["times"], expected, atol=1e-8)

    fit.save(tmp_path / "fit.nc")
    back = cc.load(tmp_path / "fit.nc")
    assert back.sites.axes == fit.sites.axes
    assert_equal(back.sites.observed, fit.sites.observed)
    assert az.from_netcdf(tmp_path / "fit.nc").observed_data["times"].dims == ("object",)


@pytest.mark.slow
def test_a_sites_data_point_is_predicted_by_a_refit():
    from ppl_crosscat.workflow.loo import _refit

    rates = {"within": 0.7, "between": 0.3}
    fit = cc.fit(CELLS, pairs, rates, chains=2, warmup=100, draws=1000)
    with_it = fit.to_arviz(log_likelihood=True).log_likelihood["pairs"].values[..., 0].ravel()
    expected = log_weight(CELLS, **rates) - log_weight(CELLS, slice(1, None), **rates)
    # The first pair is nearly certain to be together, and there are 2,000 draws.
    assert _refit(fit, "pairs", 0, with_it) == approx(expected, abs=0.05)
    assert expected < math.log(0.5)
