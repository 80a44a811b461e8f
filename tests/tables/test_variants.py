"""Each prior, family and general path against brute force, in posterior and in evidence."""

import math
from dataclasses import asdict, replace
from functools import cache

import arviz as az
import formulas
import jax
import numpy as np
import numpyro
import oracle
import pytest
import variants
from estimates import evidence_from
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from scipy.special import logsumexp
from variants import FIXED, GENERAL, SCORED, VARIANTS, assert_follows, truth

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.tables.checking.parts import check_parts
from ppl_crosscat.tables.posterior.pointwise import cell_log_probabilities
from ppl_crosscat.tables.posterior.seating import tabulate_prior


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * ("Student" in n)) for n in FIXED | SCORED]
)
def test_enumeration_matches_brute_force(name):
    variant, (log_evidence, posterior) = VARIANTS[name], truth(name)
    fit = cc.fit(variant.values, variant.program, method="exact", draws=5)
    assert fit.log_evidence == pytest.approx(log_evidence, abs=variant.tolerance)
    same = sum(p * np.equal.outer(systems, systems) for (systems, _), p in posterior.items())
    assert_allclose(fit.same_system(), same, atol=variant.tolerance)
    for draw in (fit.best_draw, *fit.run.draws.flat()):
        expected = log_evidence + math.log(
            posterior[oracle.solution(draw.systems, draw.categories)]
        )
        assert draw.log_joint == pytest.approx(expected, abs=variant.tolerance)
    assert ("quadrature" in cc.describe(fit)) == (variant.tolerance > 1e-3)


@cache
def sampled(name):
    return cc.fit(VARIANTS[name].values, VARIANTS[name].program, warmup=2500, draws=3000, thin=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FIXED, "moving"])
def test_chains_and_their_evidence_match_brute_force(name):
    fit, (log_evidence, posterior) = sampled(name), truth(name)
    assert fit.diagnostics.converged
    assert_follows(fit.run.draws, posterior)
    result = evidence_from(fit, 0.1)
    assert result.reliable and result.error <= 0.1
    assert abs(result.log_evidence - log_evidence) < 3.5 * result.error + VARIANTS[name].tolerance


@pytest.mark.slow
def test_learned_values_are_sampled_integrated_out_shown_and_saved(tmp_path):
    fit, (log_evidence, posterior) = sampled("learned"), truth("learned")
    assert fit.settings.path == ("cells: conjugate", "alpha, delta: NUTS", "lopsided: Metropolis")
    assert fit.diagnostics.converged and "delta[feature2]" in fit.diagnostics.quantities.index
    assert_follows(fit.run.draws, posterior)
    sizes = {solution: variants.sizes_of(*solution) for solution in posterior}
    alpha = sum(
        p * math.exp(variants.over_alpha(sizes[s], 1) - variants.over_alpha(sizes[s]))
        for s, p in posterior.items()
    )
    assert abs(oracle.z_scores(fit.run.draws.values["alpha"], alpha)) < 4
    result = evidence_from(fit, 0.1)
    assert result.reliable and abs(result.log_evidence - log_evidence) < 3.5 * result.error < 0.35

    posterior = fit.to_arviz().posterior
    assert_allclose(posterior["twice"][..., 2], 2 * posterior["delta"].sel(feature="feature3"))
    assert "alpha: " in cc.describe(fit)
    fit.save(tmp_path / "fit.nc")
    assert "alpha" in az.from_netcdf(tmp_path / "fit.nc").posterior
    back = cc.load(tmp_path / "fit.nc")
    np.testing.assert_equal(asdict(back.run), asdict(fit.run))
    with pytest.raises(cc.InputError, match="not the model"):
        back.with_code(cc.hierarchical)
    again = replace(back.with_code(variants.learned), code=fit.code).extend(5)
    np.testing.assert_equal(asdict(again.run), asdict(fit.extend(5).run))

    diverged = fit.run.draws.nuts[..., [0, 1, 0]] * [1, 1, 0.02]
    bad = replace(fit, run=replace(fit.run, draws=replace(fit.run.draws, nuts=diverged)))
    assert not bad.diagnostics.converged and "2.0% of the updates" in bad.diagnostics.verdict


@pytest.mark.slow
def test_factors_are_divided_out_of_the_evidence_and_observed_sites_count():
    variant, (log_evidence, posterior) = GENERAL["weighed"], truth("weighed")
    result = cc.evidence(variant.values, variant.program)
    assert result.reliable and "probability of the cells and 'rating'." in result.note
    log_evidence += variants.log_rating()
    assert abs(result.log_evidence - log_evidence) < 3.5 * result.error < 0.5
    draws = result.fit.extend(3000).run.draws
    assert_follows(draws, posterior)
    # Where the slope is seen, its posterior mean is 2.5 * 4 / 5.
    slope = 2 * sum(p for (systems, _), p in posterior.items() if systems[0] != systems[1])
    assert abs(oracle.z_scores(draws.values["slope"], slope)) < 4


@pytest.mark.slow
def test_ratings_follow_from_their_sites_and_a_wrong_marginal_is_caught():
    class Unordered(cc.Ordinal):
        def log_marginal(self, totals):
            return cc.DirichletCategorical.log_marginal(self, totals)

    def passed(family):
        table = cc.read_table(variants.RATINGS)
        return [x.passed for x in check_parts(read_program(variants.edit(family), table, {}), 0)]

    assert passed(cc.Ordinal([range(5), [1, 2, 3], range(-2, 5)], [0.25, 1, 0.1])) == [True] * 4
    assert not all(passed(Unordered(5, 0.25)))


@pytest.mark.slow
def test_ten_trials_do_not_trap_the_default_moves():
    """Single objects cannot carry a chain between one category and two of four objects each."""
    values = np.repeat([[10, 0, 10, 9, 0, 1], [9, 1, 8, 10, 2, 0]], 4, axis=0)
    program = variants.edit(cc.BetaBinomial(10, 0.25))
    exact, fit = (cc.fit(values, program, method=method) for method in ("exact", "mcmc"))
    assert fit.diagnostics.converged
    tolerance = 2 / np.sqrt(fit.diagnostics.quantities["ess"].min())
    assert_allclose(fit.same_category(), exact.same_category(), atol=tolerance)
    assert_allclose(fit.same_system(), exact.same_system(), atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["known in one system, logit-normal", "mixed and finite"])
def test_the_program_as_written_has_the_engines_prior(name):
    """With no cells, brute force gives the prior, which NumPyro must draw from the sticks."""
    variant = VARIANTS[name]
    blank = cc.read_table(variant.values).blank()
    priors = {s: variant.log_prior(*s) for s in variants.solutions(blank.shape)}
    total = logsumexp(list(priors.values()))
    priors = {s: math.exp(score - total) for s, score in priors.items() if score > -math.inf}
    draw = Predictive(variant.program, num_samples=1500, return_sites=["system", "category"])
    sites = jax.tree.map(np.asarray, draw(jax.random.key(0), blank))
    assert (
        oracle.goodness_of_fit(map(oracle.solution, sites["system"], sites["category"]), priors)
        > 1e-4
    )
    own = cc.simulate(blank, variant.program, tables=3000).draws
    assert oracle.goodness_of_fit(map(oracle.solution, own.systems, own.categories), priors) > 1e-4


def test_held_out_cells_are_scored_with_their_constants():
    variant = SCORED["Poisson"]
    table, hidden = cc.read_table(variant.values), variant.values == 9
    shown = cc.fit(np.where(hidden, np.nan, variant.values), variant.program, method="exact")
    scores = cell_log_probabilities(shown.posterior_of_model(), shown.run.draws, table, hidden)
    expected = math.exp(truth("Poisson")[0] - shown.log_evidence)
    assert abs(oracle.z_scores(np.exp(scores), expected)) < 4


@jax.jit
def seat(prior, sizes):
    return tabulate_prior(prior, 5)[0].log_prob(sizes)


@settings(max_examples=25)
@given(st.floats(1e-3, 1e3), st.floats(0, 0.99))
def test_seating_gives_every_partition_its_probability(alpha, discount):
    labels = oracle.partitions(5)
    sizes = np.array([np.bincount(own, minlength=5) for own in labels])
    for prior, expected in (
        (cc.PitmanYor(alpha, discount), formulas.pitman_yor(alpha, discount)),
        (cc.FiniteDirichlet(3, alpha), formulas.finite(3, alpha)),
    ):
        with jax.enable_x64(True):
            assert_allclose(seat(prior, sizes), [*map(expected, labels)], atol=1e-9)


@settings(max_examples=10)
@given(st.floats(1e-6, 1e6), st.floats(-1e6, 1e6))
def test_a_change_of_units_moves_the_evidence_only_by_its_jacobian(unit, origin):
    def log_evidence(unit, origin):
        program = variants.edit(cc.Normal(origin * unit, unit))
        return cc.fit(
            (variants.MEASURES + origin) * unit, program, method="exact", draws=1
        ).log_evidence

    assert log_evidence(unit, origin) + 11 * math.log(unit) == pytest.approx(
        log_evidence(1, 0), abs=1e-6
    )


@pytest.mark.slow
def test_a_constraint_that_blocks_single_objects_is_sampled_correctly():
    def equal_piles(table):
        systems = cc.partition("system", table.features, cc.SingleGroup())
        piles = cc.partition("category", table.objects, cc.FiniteDirichlet(2, 2.0), systems)
        sort = piles.assignments[0]
        numpyro.factor("equal", jax.numpy.where((sort == sort[0]).sum() == 6, 0, -np.inf))
        cc.observe("cells", table, cc.BetaBernoulli(0.5), systems, piles)

    values = np.random.default_rng(1).integers(2, size=(12, 3))
    sorts = np.array([s for s in np.ndindex(1, *[2] * 11) if sum(s) == 6])
    scores = np.array([sum(oracle.log_feature(x, sort, 0.5) for x in values.T) for sort in sorts])
    result = cc.evidence(values, equal_piles)
    expected = logsumexp(scores) - math.log(len(sorts))
    assert result.reliable and abs(result.log_evidence - expected) < 3.5 * result.error
    found = result.fit.run.draws.categories[..., 0, :]
    together = np.exp(scores - logsumexp(scores)) @ (sorts[:, 8] == sorts[:, 11])
    assert abs(oracle.z_scores(found[..., 8] == found[..., 11], together)) < 4


@pytest.mark.slow
def test_quadrature_that_misses_part_of_a_prior_is_refused():
    class Extreme(cc.BetaBernoulli):
        def prior(self):
            return {"rate": numpyro.distributions.Beta(0.05, 0.05)}

    with pytest.raises(cc.ProgramError, match="Quadrature cannot integrate rate"):
        cc.fit(variants.BINARY, variants.edit(Extreme(1)), method="exact")
