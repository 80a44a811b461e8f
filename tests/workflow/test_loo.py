"""What ArviZ is handed, and leaving cells out, against refits by enumeration."""

import warnings
from dataclasses import replace

import arviz as az
import formulas
import numpy as np
import numpyro
import oracle
import pytest
import variants
from folders import TESTS
from numpy.testing import assert_allclose
from pytest import approx
from scipy.special import logsumexp
from scipy.stats import norm

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.pointwise import cell_log_probabilities
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.workflow import loo

NUMBERS = TESTS / "cases" / "loo_numbers.csv"


def figures(result):
    """elpd, p_loo, the elpd of each point, and whether its k is good."""
    old = az.__version__.startswith("0.")
    elpd, p, each = ("elpd_loo", "p_loo", "loo_i") if old else ("elpd", "p", "elpd_i")
    good = result.pareto_k.values <= result.good_k
    return getattr(result, elpd), getattr(result, p), getattr(result, each).values, good


def arviz_loo(fit):
    with warnings.catch_warnings(action="ignore"):
        return figures(az.loo(fit.to_arviz(log_likelihood=True), pointwise=True))


def refitted(table, model="crosscat"):
    def evidence(values):
        return cc.fit(replace(table, values=values), model, method="exact", draws=1).log_evidence

    hidden = np.eye(table.values.size).reshape(-1, *table.shape) == 1
    return evidence(table.values) - np.array(
        [evidence(np.where(cell, np.nan, table.values)) for cell in hidden]
    )


def test_the_log_likelihood_is_unaltered(enumerated):
    data, cells = enumerated.to_arviz(log_likelihood=True), enumerated.table.values
    assert data.log_likelihood["cells"].dims[2:] == data.observed_data["cells"].dims
    assert list(data.observed_data["cell"]) == list(data.log_likelihood["cell"])
    assert_allclose(data.observed_data["cells"], cells.ravel())
    for step in range(3):
        draw, expected = enumerated.run.draws[0, step], []
        for row, feature in np.ndindex(cells.shape):
            column, sort = cells[:, feature], draw.categories[draw.systems[feature]]
            rest = np.where(np.arange(8) == row, np.nan, column)
            expected.append(
                np.subtract(*(oracle.log_feature(x, sort, 0.25) for x in (column, rest)))
            )
        assert_allclose(data.log_likelihood["cells"][0, step], expected, atol=1e-8)


def test_arviz_is_right_where_k_is_good_and_refits_mend_the_rest(sampled):
    expected = refitted(sampled.table)
    _, _, each, good = arviz_loo(sampled)
    # A cell's ratios vary by less than twice their mean, over 3,000 effective draws.
    assert 0 < good.sum() < len(good)
    assert_allclose(each[good], expected[good], atol=0.13)
    result = cc.loo(sampled)
    elpd, p_loo, each, now_good = figures(result)
    assert now_good.all() and not result.warning
    assert_allclose(each[~good], expected[~good], atol=1e-8)
    scores = sampled.to_arviz(log_likelihood=True).log_likelihood["cells"].values
    assert p_loo == approx((logsumexp(scores, (0, 1)) - np.log(4000)).sum() - elpd)
    assert (elpd, p_loo) == approx((expected.sum(), 16.1), abs=0.5)


@pytest.mark.filterwarnings("ignore:::arviz")
def test_arviz_ranks_the_results_as_refitting_does():
    table, models = cc.read_table("bugs_3_3"), ["independent", "single_system", "crosscat"]
    results = {model: cc.loo(cc.fit(table, model, method="exact")) for model in models}
    expected = {model: refitted(table, model).sum() for model in models}
    assert list(az.compare(results).index) == sorted(models, key=expected.get, reverse=True)
    assert [figures(x)[0] for x in results.values()] == approx([*expected.values()], abs=0.4)


def test_an_outlier_among_numbers_does_not_look_ordinary():
    fit = cc.fit(NUMBERS, method="exact")
    expected = refitted(fit.table)
    assert expected.sum() == approx(-52.4, abs=0.05)
    assert arviz_loo(fit)[0] == approx(expected.sum(), abs=0.5)
    assert figures(cc.loo(fit))[0] == approx(expected.sum(), abs=0.15)


def weighed(table):
    prior = cc.DirichletProcess(0.5)
    systems = cc.partition("system", table.features, prior)
    categories = cc.partition("category", table.objects, prior, systems)
    sort = categories.assignments[systems.assignments[0]]
    numpyro.factor("linked", 1.3 * (sort[0] == sort[2]))
    cc.observe("cells", table, cc.Normal(0, 1), systems, categories)


KNOWN = cc.Known({"object1": "a", "object2": "b"}, cc.DirichletProcess(0.5), feature="feature1")


@pytest.mark.parametrize(
    ("program", "weight"),
    [
        (variants.edit(cc.Normal(0, 1)), lambda sort: 0),
        (weighed, lambda sort: 1.3 * (sort[0] == sort[2])),
        (variants.edit(cc.Normal(0, 1), None, KNOWN), lambda sort: -1e9 * (sort[0] == sort[1])),
    ],
    ids=["plain", "a factor", "known labels"],
)
def test_a_numbers_scores_average_to_its_probability_given_the_rest(program, weight):
    def joint(values):
        fit = variants.each(formulas.normal(0, 1, 1, 3))
        return {
            (z, sorts): variants.both(formulas.CRP)(z, sorts)
            + weight(sorts[0])
            + sum(fit(f, values[:, f], sorts[s]) for f, s in enumerate(z))
            for z, sorts in variants.solutions(values.shape)
        }

    table = cc.read_table(variants.MEASURES[:3, :2])
    solutions = {key: x for key, x in joint(table.values).items() if x > -1e8}
    systems, sorts = zip(*((z, [*s, s[0]][:2]) for z, s in solutions), strict=True)
    log_joint = np.array([*solutions.values()])
    draws = Draws.from_slots(np.array(systems), np.array(sorts), log_joint)
    model = read_program(program, table, {})
    if model.own is not None:
        draws = replace(draws, free=np.zeros((len(log_joint), 0)))
    scores = cell_log_probabilities(Posterior(model), draws, table, table.observed)
    for cell, own in zip(np.argwhere(table.observed), scores.T, strict=True):
        rest = table.values.copy()
        rest[*cell] = np.nan
        assert logsumexp(log_joint - own) == approx(logsumexp([*joint(rest).values()]))


@pytest.mark.slow
def test_sampled_refits_match_exact_ones(monkeypatch):
    fit = cc.fit(NUMBERS)
    expected = refitted(fit.table)
    monkeypatch.setattr(loo, "can_enumerate", lambda *_: False)
    with pytest.raises(cc.InputError, match="each needs a fit of its own"):
        cc.loo(fit, max_refits=1)
    _, _, each, good = figures(cc.loo(fit))
    # Each rests on 4,000 draws.
    assert good.all() and np.abs(each - expected).max() < 0.2


def test_a_bridge_finds_what_neither_fit_alone_can():
    """A N(0, 1) mean, and a point at 8 with a deviation of 1."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 1, 4000), rng.normal(4, 0.5**0.5, 3000)
    without, with_it = (norm.logpdf(8, x) for x in means)
    expected = norm.logpdf(8, 0, 2**0.5)
    assert loo.bridged(without, with_it) == approx(expected, abs=0.5)  # 4 standard errors
    assert abs(np.log(len(with_it)) - logsumexp(-with_it) - expected) > 1


def test_bounded_ratios_need_no_refit(sampled, monkeypatch):
    expected = figures(cc.loo(sampled))[2]
    monkeypatch.setattr(loo, "can_enumerate", lambda *_: False)
    assert_allclose(figures(cc.loo(sampled, max_refits=0))[2], expected, atol=0.13)
