"""Values for each system and category, against sums that share no code with the engine."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
from general_programs import (
    CELLS,
    SORTS,
    STICKS,
    TABLE,
    TIMES,
    answers,
    assert_posterior,
    cells_given,
    cross_cut,
    partitions,
    with_times,
)
from group_programs import CASES, both_by_system, mixed_crp, nodes, with_both
from libraries import eager, library_of
from scipy import stats
from scipy.special import logsumexp

import ppl_crosscat as cc
from ppl_crosscat.devices import computing
from ppl_crosscat.errors import NeedsGeneralSampler
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.runner.evidence import estimate_evidence
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.tables.checking.geweke import check_invariance
from ppl_crosscat.tables.collapsed.moves import jump, system_splits, system_values
from ppl_crosscat.tables.collapsed.moves.catalogue import BUILT_IN_MOVES
from ppl_crosscat.tables.posterior.logistic import Logistic
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.target import Target
from ppl_crosscat.tables.simulating import draw_from_prior
from ppl_crosscat.workflow.samplers import estimator_for


@functools.cache
def fitted(name):
    program, table, _ = CASES[name]
    return cc.fit(table, program)


def chances(scores):
    total = logsumexp(list(scores.values()))
    return {key: np.exp(x - total) for key, x in scores.items()}


def assert_mean(fit, quantity, expected):
    error = fit.diagnostics.quantities["mcse"].get(quantity, 0.03)
    assert fit.learned()["mean"][quantity] == pytest.approx(expected, abs=4.5 * error)


@pytest.mark.slow
def test_the_posterior():
    fit = fitted("both_by_system")
    assert "general" not in fit.settings.path[0]
    assert_posterior(fit, *answers(CASES["both_by_system"][2]())[1:])


ANNEALED = "both_by_system", "alpha_around_a_mean", "noise_by_system", "one_count"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_posterior_and_the_evidence(name):
    fit, (exact, *pairs) = fitted(name), answers(CASES[name][2]())
    assert "general" not in fit.settings.path[0]
    assert_posterior(fit, *pairs)
    for method in ["pinning", "annealing"] if name in ANNEALED else ["pinning"]:
        found = estimate_evidence(estimator_for(fit, RunOptions(), method), fit, 0.1)
        assert found.reliable and found.log_evidence == pytest.approx(exact, abs=4 * found.error)


@pytest.mark.slow
def test_a_systems_value_is_reported_for_each_feature():
    fit, prior = fitted("both_by_system"), stats.gamma(1)
    alpha = functools.cache(lambda sort: np.exp(mixed_crp(sort, prior, 1) - mixed_crp(sort, prior)))
    each = chances(cross_cut(with_both)).items()
    assert_mean(fit, "alpha[feature3]", sum(p * alpha(c[s[2]]) for (s, c), p in each))
    drawn = fit.to_arviz().posterior["delta"]
    assert drawn.dims == ("chain", "draw", "feature")
    together = fit.run.draws.systems[..., 0] == fit.run.draws.systems[..., 1]
    np.testing.assert_array_equal(drawn[..., 0] == drawn[..., 1], together)


@pytest.mark.slow
def test_a_categorys_value_is_drawn_for_each_object():
    fit, parts = fitted("mean_by_category"), []
    for (_, sorts), chance in chances(cross_cut(with_times)).items():
        own = TIMES[np.equal(sorts[0], sorts[0][2])]
        precision = 1 + 4 * len(own)
        parts.append((chance, 4 * own.sum() / precision, precision**-0.5))
    chance, mean, spread = np.transpose(parts)
    drawn = fit.to_arviz().posterior["mean"].sel(object="object3").values[:, ::4].ravel()
    assert (
        stats.kstest(drawn, lambda x: stats.norm(mean, spread).cdf(x[:, None]) @ chance).pvalue
        > 1e-3
    )


@pytest.mark.slow
def test_the_log_likelihood_of_explained_data_is_given_the_other_points():
    fit = fitted("mean_by_category")
    found = fit.to_arviz(log_likelihood=True).log_likelihood["times"].values[0, :20]
    for scores, sort in zip(found, fit.run.draws.categories[0, :20, 0], strict=True):
        others = np.equal.outer(sort, sort) & ~np.eye(4, dtype=bool)
        precision = 1 + 4 * others.sum(1)
        expected = stats.norm(4 * (others @ TIMES) / precision, np.sqrt(0.25 + 1 / precision))
        np.testing.assert_allclose(scores, expected.logpdf(TIMES), atol=5e-3)


@pytest.mark.slow
def test_questions_use_each_systems_own_values():
    """Against ratios of evidences, with a cell filled in and with an object added."""
    fit, (deltas, weights) = fitted("both_by_system"), nodes(stats.gamma(2, scale=1 / 4), 30)

    def evidence(cells):
        @functools.cache
        def system(features):
            def score(sort):
                each = [
                    sum(oracle.log_feature(cells[:, j], sort, x) for j in features) for x in deltas
                ]
                return mixed_crp(sort, stats.gamma(1)) + logsumexp(each + weights)

            return logsumexp([score(sort) for sort in oracle.partitions(len(cells))])

        def score(z):
            own = (tuple(np.flatnonzero(np.equal(z, s))) for s in set(z))
            return oracle.log_crp(z, 0.5) + sum(map(system, own))

        return logsumexp([score(z) for z in oracle.partitions(3)])

    whole, row = evidence(CELLS), np.array([[1.0, 0, 0]])
    new = cc.log_probability(fit, cc.read_table(row)).iloc[0]
    expected = evidence(np.vstack([CELLS, row])) - whole
    assert new["log_probability"] == pytest.approx(expected, abs=4.5 * new["error"])
    cell, one = cc.impute(fit).iloc[0], np.exp(evidence(np.nan_to_num(CELLS, nan=1)) - whole)
    assert cell["probability"] == pytest.approx(max(one, 1 - one), abs=4.5 * cell["error"])
    hidden, odd = CELLS.copy(), cc.surprises(fit).loc["object1", "feature3"]
    hidden[0, 2] = np.nan
    assert odd["bits"] == pytest.approx(
        (evidence(hidden) - whole) / np.log(2), abs=4.5 * odd["error"]
    )


@pytest.mark.slow
def test_a_fit_reopens_and_goes_on(tmp_path):
    fit = fitted("both_by_system")
    fit.save(tmp_path / "fit.nc")
    back = cc.load(tmp_path / "fit.nc").with_code(both_by_system)
    one, other = (x.extend(10).run.draws for x in (fit, back))
    np.testing.assert_array_equal(one.system_values, other.system_values)
    with pytest.raises(cc.InputError, match="not the model"):
        back.with_code(CASES["delta_by_system"][0])


# Each move


def _unweighted_spare(patch):
    patch.setattr(Logistic, "log_prob", lambda own, values: 0.0)


def _usual_values_everywhere(patch):
    patch.setattr(Target, "given", lambda own, values: own)


def _no_proposal_of_a_split(patch):
    patch.setattr(system_splits, "_log_values_proposal", lambda near, values: 0.0)


def _no_proposal_of_a_jump(patch):
    patch.setattr(jump, "_log_values", lambda library, entry, wide: 0.0)


def _half_the_ratio(patch):
    walk = system_values.walk_values
    patch.setattr(system_values, "walk_values", lambda _, *x: walk(lambda u: 2 * jnp.log(u), *x))


MISTAKES = {
    "gibbs_objects": _usual_values_everywhere,
    "split_merge_categories": _usual_values_everywhere,
    "gibbs_features": _unweighted_spare,
    "metropolis_features": _unweighted_spare,
    "split_merge_systems": _no_proposal_of_a_split,
    "jump_systems": _no_proposal_of_a_jump,
    "metropolis_system_values": _half_the_ratio,
}


def with_drift(name):
    """Geweke's test of one move."""
    posterior = Posterior(read_program(both_by_system, TABLE.blank(), {}))
    with computing():
        states = posterior.state_of(draw_from_prior(posterior, 2000, 1)[0], posterior.most_slots)
        target = jax.jit(lambda builder: builder.target(np.zeros(0)))(posterior.builder())
        library = library_of(target, states, 64) if name == "jump_systems" else None
        return check_invariance(name, posterior, (eager(BUILT_IN_MOVES[name], library),), 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", MISTAKES)
def test_a_move_keeps_the_posterior_and_its_broken_version_does_not(name, monkeypatch):
    assert (found := with_drift(name)).passed, found.detail
    assert "on 0%" not in found.detail
    MISTAKES[name](monkeypatch)
    assert "drifts" in with_drift(name).detail


@pytest.mark.slow
@pytest.mark.parametrize("name", ["noise_by_system", "count_by_system", "trials_by_category"])
def test_check_passes(name):
    program, table, _ = CASES[name]
    assert (found := cc.check(program, table=table)).passed, found.findings


# Reading


def with_deltas(deltas, site=lambda: numpyro.sample("x", dist.Gamma(2, 4).expand([STICKS]))):
    def program(table):
        systems, categories = partitions(table)
        delta = deltas(site(), systems.assignments)
        cc.observe("cells", table, cc.BetaBernoulli(delta), systems, categories)

    return program


def with_means(means):
    def program(table):
        systems, categories = partitions(table)
        x = numpyro.sample("x", dist.Normal(0, 1).expand([STICKS]))
        sorts = categories.assignments[systems.assignments]
        numpyro.sample("times", dist.Normal(means(x, sorts), 0.5), obs=TIMES)
        cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)

    return program


def correlated():
    covariance = np.eye(STICKS) + 0.3
    return jnp.exp(numpyro.sample("x", dist.MultivariateNormal(np.zeros(STICKS), covariance)))


OTHER_FORMS = {
    "shared_out": with_deltas(lambda x, z: (x / x.sum())[z]),
    "by_size": with_deltas(lambda x, z: x[z] * (z == z[:, None]).sum(1)),
    "by_rank": with_deltas(lambda x, z: x[z] * (1 + z)),
    "of_a_neighbour": with_deltas(lambda x, z: x[z] + x[z[0]]),
    "correlated": with_deltas(lambda x, z: x[z], correlated),
    "unequal_priors": with_deltas(
        lambda x, z: x[z], lambda: numpyro.sample("x", dist.Gamma(1 + np.arange(STICKS), 4))
    ),
    "centred_means": with_means(lambda x, c: (x - x.mean())[c[0]]),
    "ordered_means": with_means(lambda x, c: jnp.cumsum(x)[c[0]]),
    "means_of_two_systems": with_means(lambda x, c: x[c[0]] + x[c[1]]),
    "means_of_two_objects": with_means(lambda x, c: x[c[0]] - x[c[0, ::-1]]),
    "means_shared_by_systems": with_means(lambda x, c: x[c[np.array([0, 0, 1, 1]), np.arange(4)]]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_FORMS)
def test_values_that_do_not_travel_with_one_group_go_to_the_general_sampler(name):
    with pytest.raises(NeedsGeneralSampler):
        read_program(OTHER_FORMS[name], TABLE, {})


def unless_alone(values, labels):
    return jnp.where((labels == labels[:, None]).sum(1) > 1, values[labels], 1.0)


def unless_alone_by_look_up(values, labels):
    return jnp.where(jnp.eye(STICKS)[labels].sum(0)[labels] > 1, values[labels], 1.0)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [unless_alone, unless_alone_by_look_up])
def test_a_rule_for_a_rare_kind_of_group_is_seen(rule):
    with pytest.raises(NeedsGeneralSampler):
        read_program(with_deltas(rule), cc.read_table(np.eye(4, 100)), {})
    program = with_means(lambda x, sorts: rule(x, sorts[0])[:4])
    with pytest.raises(NeedsGeneralSampler):
        read_program(program, cc.read_table(np.eye(100, 3)), {})


def with_times_from(likelihood, prior, times):
    def program(table):
        systems, categories = partitions(table)
        x = numpyro.sample("x", prior.expand([STICKS]))
        own = x[categories.assignments[systems.assignments[0]]]
        numpyro.sample("times", likelihood(own), obs=times)
        cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)

    return program


@pytest.mark.slow
def test_a_peak_between_the_nodes_is_not_missed():
    def lapsing(mean):
        parts = [dist.Normal(mean, 0.002), dist.Normal(0 * mean, 1)]
        return dist.MixtureGeneral(dist.Categorical(np.array([0.8, 0.2])), parts)

    sites = read_program(with_times_from(lapsing, dist.Normal(), TIMES), TABLE, {}).by_category
    nodes = sites.grid()[0][:, 0]
    assert sites.objects["times"].tolist() == [0, 1, 2, 3]
    assert np.diff(nodes)[np.searchsorted(nodes, TIMES)].max() < 2 * 0.002


@pytest.mark.slow
def test_points_that_seldom_feel_their_categorys_value_are_not_misplaced():
    rare = with_times_from(lambda x: dist.Normal(3.0 * x, 1), dist.Bernoulli(0.001), TIMES)
    window = with_times_from(
        lambda x: dist.Normal(1.0 * (abs(x - 3) < 0.1), 1), dist.Normal(), TIMES
    )
    with contextlib.suppress(NeedsGeneralSampler):
        assert read_program(rare, TABLE, {}).by_category.objects["times"].tolist() == [0, 1, 2, 3]
    with pytest.raises(NeedsGeneralSampler, match="seldom depends"):
        read_program(window, TABLE, {})


@pytest.mark.slow
def test_values_that_are_skewed_within_a_cell_are_drawn_without_bias():
    events = np.array([3, 2, 0, 7])
    fit = cc.fit(TABLE, with_times_from(dist.Poisson, dist.Gamma(2, 1), events), draws=5000)
    sorts = fit.run.draws.flat().categories[:, 0]
    together = sorts == sorts[:, 2:3]
    posterior = stats.gamma(2 + together @ events, scale=1 / (1 + together.sum(1)))
    ranks = posterior.cdf(fit.run.draws.flat().values["x"][:, 2])
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def test_a_rare_value_that_sets_the_features_apart_is_seen():
    def switch():
        return numpyro.sample("x", dist.Bernoulli(1e-4).expand([STICKS]))

    program = with_deltas(lambda x, z: jnp.where(x[z], jnp.arange(1.0, 4), 0.25), switch)
    assert all(read_program(program, TABLE, {}).by_system.parameters.values())


def test_a_value_for_each_feature_is_not_taken_for_one_for_each_system():
    def program(table):
        systems = cc.partition("system", table.features, cc.DirichletProcess(0.5), sticks=3)
        alpha, delta = (numpyro.sample(x, dist.Gamma(2, 4).expand([3])) for x in ("alpha", "delta"))
        categories = cc.partition(
            "category", table.objects, cc.DirichletProcess(alpha), systems, sticks=9
        )
        cc.observe("cells", table, cc.BetaBernoulli(delta), systems, categories)

    own = read_program(program, TABLE, {}).own
    assert list(own.by_system.rows) == ["alpha"] and list(own.shapes) == ["delta"]


def test_a_move_of_ones_own_is_refused_with_advice():
    with pytest.raises(cc.InputError, match=r"'alpha' has a value for each system.*GENERAL_MOVES"):
        cc.fit(TABLE, both_by_system, moves=[lambda key, target, state: (state, cc.MoveInfo())])


def test_pitman_yor_takes_a_negative_alpha():
    def program(table):
        prior = cc.PitmanYor(-0.3, 0.5)
        systems = cc.partition("system", table.features, cc.SingleGroup())
        categories = cc.partition("category", table.objects, prior, systems, sticks=9)
        cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)

    def score(sort):
        seats = [
            sort[:i].count(k) - 0.5 if k in sort[:i] else 0.5 * k - 0.3 for i, k in enumerate(sort)
        ]
        return np.log(seats[1:] / (np.arange(1, 4) - 0.3)).sum() + cells_given(sort)

    assert cc.evidence(TABLE, program).log_evidence == pytest.approx(
        logsumexp([*map(score, SORTS)])
    )
    with pytest.raises(cc.ProgramError, match="above minus the discount"):
        cc.PitmanYor(-0.5, 0.5)
