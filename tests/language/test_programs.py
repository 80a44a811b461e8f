"""The engine runs what a program says, or refuses it by name."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from variants import LogitNormal, edit

import ppl_crosscat as cc
from ppl_crosscat.errors import NeedsGeneralSampler
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.tables.posterior.target import build_target

TABLE = cc.read_table([[1, 1, 0], [1, None, 0], [0, 1, 1], [0, 0, 1]])


def evidence(**parameters):
    return np.logaddexp.reduce(list(oracle.joint(TABLE.values, **parameters).values()))


def two_levels(table):
    systems = cc.partition("s", table.features, cc.DirichletProcess(0.5))
    return systems, cc.partition("c", table.objects, cc.DirichletProcess(0.5), within=systems)


def test_an_edited_program_changes_the_answer():
    def edited(table, log_delta=0.3):
        systems = cc.partition("kind", table.features, cc.DirichletProcess(2))
        prior = cc.DirichletProcess(jnp.sqrt(9.0))
        categories = cc.partition("type", table.objects, prior, within=systems)
        cc.observe("x", table, cc.BetaBernoulli(jnp.exp(log_delta)), systems, categories)

    expected = evidence(alpha_systems=2, alpha_categories=3, delta=np.exp(0.3))
    assert cc.fit(TABLE, edited, method="exact", draws=1).log_evidence == pytest.approx(
        expected, abs=1e-10
    )


@pytest.mark.slow
def test_a_subclass_is_scored_by_its_own_marginal_if_that_fits_its_sites():
    class Contradictory(cc.BetaBernoulli):
        def log_marginal(self, totals):
            return cc.BetaBernoulli(2 * self.delta).log_marginal(totals)

    class Doubled(cc.BetaBernoulli):
        log_marginal = Contradictory.log_marginal

        def prior(self):
            return cc.BetaBernoulli(2 * self.delta).prior()

    fit = cc.fit(TABLE, edit(Doubled(0.3)), method="exact", draws=1)
    assert fit.log_evidence == pytest.approx(evidence(delta=0.6))
    with pytest.raises(cc.ProgramError, match="site 'cells': its marginal likelihood disagrees"):
        cc.fit(TABLE, edit(Contradictory(0.3)))


def with_site(site):
    def program(table):
        systems, categories = two_levels(table)
        cells = cc.observe("x", table, cc.BetaBernoulli(1), systems, categories)
        site(systems.assignments, categories.assignments, cells)

    return program


def with_alpha(prior):
    return lambda table: cc.crosscat(table, alpha=numpyro.sample("alpha", prior))


def with_features(*groups):
    def program(table):
        levels = two_levels(table)
        for i, features in enumerate(groups):
            cc.observe(f"x{i}", table, cc.BetaBernoulli(1), *levels, features=features)

    return program


def with_overlap(family):
    def program(table):
        systems = cc.overlap("s", table.features, cc.IndianBuffet(1))
        categories = cc.partition("c", table.objects, cc.DirichletProcess(1), systems)
        cc.observe("x", table, family(), systems, categories)

    return program


def family(**methods):
    """A user's family: Bernoulli cells with a logit from Normal(0, 1), but for these methods."""
    return type("Mine", (LogitNormal,), methods)(0.0, 1.0)


def with_param(table):
    cc.crosscat(table, delta=numpyro.param("delta", 0.5))


def with_unused_partition(table):
    cc.crosscat(table)
    cc.partition("extra", table.objects, cc.DirichletProcess(1))


def with_dependent_delta(table):
    systems, categories = two_levels(table)
    cc.observe("x", table, cc.BetaBernoulli(1.0 + systems.assignments), systems, categories)


def with_swapped_levels(table):
    cc.observe("x", table, cc.BetaBernoulli(1), *reversed(two_levels(table)))


def with_other_table(table):
    cc.crosscat(table.blank())


def in_plate(table):
    with numpyro.plate("copies", 1, dim=-3):
        cc.crosscat(table)


def with_typo(table):
    cc.crosscat(table, alpha=1 / 0)


REFUSED = {
    "Site 'delta' is a param": with_param,
    "by way of the sites 'alpha'": with_alpha(dist.Normal(1, 1)),
    "Site 'alpha' has an improper": with_alpha(
        dist.ImproperUniform(dist.constraints.positive, (), ())
    ),
    "Site 'h' depends on missing cells": with_site(lambda z, c, x: numpyro.factor("h", x.mean())),
    "the feature 'feature3' 0 times": with_features(["feature1", "feature2"]),
    "the feature 'feature1' 2 times": with_features(None, ["feature1"]),
    "Site 'x0': The table has no feature named 'tail'": with_features(["tail"]),
    "Site 'x': .* need NoisyAnd": with_overlap(lambda: cc.BetaBernoulli(1)),
    "Site 'category': Known names 'cat'": edit(categories=cc.Known({"cat": 1}, cc.SingleGroup())),
    "2 labels, but its prior allows at most 1": edit(
        categories=cc.Known({"object1": 1, "object2": 2}, cc.SingleGroup())
    ),
    "Site 'cells': Mine has log_marginal, so": edit(family(log_marginal=lambda _, totals: 0.0)),
    "Site 'cells': Mine.statistics must stack": edit(
        family(log_marginal=lambda _, totals: 0.0, statistics=lambda _, values: values)
    ),
    "Site 'cells': Quadrature needs each parameter": edit(
        family(prior=lambda _: {"logit": dist.Bernoulli(0.5)})
    ),
    "Site 'cells': Some cells lie so far outside": edit(
        family(likelihood=lambda _, logit: dist.Normal(logit + 40, 0.5))
    ),
    "Site 'n' is NaN": with_site(lambda z, c, x: numpyro.factor("n", 0.0 / (z[0] != z[1]))),
    "reads past the end": with_site(lambda z, c, x: numpyro.factor("i", (z[0] == z[3]) * 1.0)),
    "Use jnp.where": with_site(lambda z, c, x: z[0] == z[1] and None),
    "Mine makes the site 'm'": edit(
        family(prior=lambda _: {"logit": dist.Normal(numpyro.sample("m", dist.Normal()), 1)})
    ),
    "can put probs in its likelihood out of range": edit(
        family(likelihood=lambda _, logit: dist.Bernoulli(logit))
    ),
    "invalid scale": edit(LogitNormal(0.0, -1.0)),
    "'c' must partition table.features": with_swapped_levels,
    "must observe the table that the program was given": with_other_table,
    "call observe": two_levels,
    "Site 'cells_rate.*' is hidden": handlers.do(cc.crosscat, {"cells_rate": np.ones((17, 3)) / 2}),
    "Site 'category' is hidden": handlers.block(handlers.seed(cc.crosscat, 0), hide=["category"]),
    "'system_sticks' has an improper, masked or scaled": handlers.scale(cc.crosscat, 0.5),
    "has an improper, masked": handlers.mask(cc.crosscat, False),
    r"test_programs.py, line \d+: ZeroDivisionError": with_typo,
}


@pytest.mark.parametrize(("message", "program"), REFUSED.items())
def test_no_site_is_ignored(message, program):
    with pytest.raises(cc.ProgramError, match=message):
        cc.fit(TABLE, program)


HANDED_OVER = {
    "site 'alpha' has too many values": with_alpha(dist.Poisson(300.0)),
    "site 'f' changes when the groups": with_site(lambda z, c, x: numpyro.factor("f", z[0] * 1.0)),
    "site 'g' changes when the groups": with_site(
        lambda z, c, x: numpyro.factor("g", (c[0, 0] == c[0, 1]) * 1.0)
    ),
    "site 'd' is combined": with_overlap(
        lambda: cc.NoisyAnd(numpyro.sample("d", dist.Gamma(1, 1)))
    ),
    "partition 'extra' does not reach": with_unused_partition,
    "site 'x' depend on assignments": with_dependent_delta,
    "site 'system_sticks' is changed": in_plate,
    "site 'system' is changed": handlers.condition(cc.crosscat, {"system": np.zeros(3, int)}),
}


@pytest.mark.parametrize(("reason", "program"), HANDED_OVER.items())
def test_what_the_fast_samplers_cannot_run_is_handed_over(reason, program):
    with pytest.raises(NeedsGeneralSampler, match=reason):
        read_program(program, TABLE, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": 0}, "alpha in DirichletProcess must be a positive"),
        ({"alpha_systems": 0}, "alpha in DirichletProcess must be a positive"),
        ({"delta": float("nan")}, "delta in BetaBernoulli must be a positive"),
        ({"delta": "big"}, "delta in BetaBernoulli must be a positive"),
        ({"alpha": [1, 2]}, "must be one number"),
        ({"delta": [1, 2]}, "or 3 for one per feature"),
        ({"delta": pd.Series([1, 2, 3], TABLE.features)}, "has labels"),
        ({"delta": 1e15}, "at most 1e6"),
        ({"alhpa": 1}, "no argument 'alhpa'. Did you mean 'alpha'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(cc.ProgramError, match=message):
        cc.fit(TABLE, "crosscat", arguments)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cc.PitmanYor(1, 1), "discount in PitmanYor must be at least 0 and below 1"),
        (lambda: cc.FiniteDirichlet(2.5, 1), "groups in FiniteDirichlet must be a whole number"),
        (lambda: cc.BetaBinomial(2.5, 1), "trials in BetaBinomial must be a whole number"),
        (lambda: cc.Normal(np.nan, 1), "mean in Normal must be a finite number"),
        (lambda: cc.Known(["a", "b"], cc.SingleGroup()), "must map names to labels"),
    ],
)
def test_bad_parts_are_refused(make, message):
    with pytest.raises(cc.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (cc.BetaBernoulli(1), 0.5),
        (cc.BetaBinomial(4, 1), 5),
        (cc.DirichletCategorical(3, 1), 3),
        (cc.GammaPoisson(1, 1), -1),
        (cc.GammaPoisson(1, 1), 1.5),
        (LogitNormal(0.0, 1.0), 2),
    ],
)
def test_a_cell_that_its_family_cannot_produce_is_reported(cells, value):
    with pytest.raises(cc.InputError, match=f"row 'object2', column 'feature1': {value} cannot"):
        cc.fit([[1, 0], [value, None]], edit(cells))


@settings(max_examples=30)
@given(st.floats(1e-3, 1e4), st.floats(1e-3, 1e4), st.randoms())
def test_the_log_joint_is_equation_8_under_any_labels(alpha, delta, random):
    values = np.array([[random.choice([0, 1, np.nan]) for _ in range(5)] for _ in range(9)])
    systems = np.array([random.randrange(4) for _ in range(5)], np.int32)
    sorts = np.array([[random.randrange(6) for _ in range(9)] for _ in range(4)], np.int32)
    with jax.enable_x64(True):
        parts = cc.DirichletProcess(alpha), cc.DirichletProcess(2 * alpha), cc.BetaBernoulli(delta)
        found, canonical = score(parts, values, cc.State(systems, sorts, 6))
    solution = oracle.solution(systems, sorts)
    assert float(found) == pytest.approx(
        oracle.log_joint(values, *solution, alpha, 2 * alpha, delta)
    )
    assert tuple(canonical.systems.tolist()) == solution[0]
    assert tuple(map(tuple, canonical.categories.tolist()))[: len(solution[1])] == solution[1]


@jax.jit
def score(parts, values, state):
    return build_target(*parts, values).log_joint(state), state.canonical()


@pytest.mark.parametrize("alpha", [0.05, 0.5, 5.0])
def test_the_truncation_bound_holds(alpha):
    prior, n_items = cc.DirichletProcess(alpha), 20
    n_sticks = prior.sticks_needed(n_items, 0.1)
    leftover = (1 - np.random.default_rng(0).beta(1, alpha, (200_000, n_sticks))).prod(1)
    beyond = 1 - (1 - leftover) ** n_items
    bound = prior.truncation_error(n_items, n_sticks)
    assert beyond.mean() < bound <= 0.1 < prior.truncation_error(n_items, n_sticks - 1)
    model = read_program(cc.crosscat, TABLE, {"alpha": alpha})
    assert max(model.systems.truncation_error, model.categories.truncation_error) <= 1e-6


def test_too_few_sticks_warn_under_numpyro_and_do_not_affect_a_fit():
    with pytest.warns(cc.TruncationWarning, match="'category' is cut off"):
        jax.eval_shape(lambda: handlers.seed(cc.single_system, 0)(TABLE, alpha=1e4))
    fit = cc.fit(TABLE, "single_system", {"alpha": 1e4}, method="exact", draws=1)
    assert fit.log_evidence == pytest.approx(evidence(alpha_systems=0, alpha_categories=1e4))
    assert fit.truncation.program_error == 1
