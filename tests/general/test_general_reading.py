"""What is integrated out must leave the program's own density, and the rest must be left alone."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from general_programs import CELLS, TABLE, log_mixture, mixture
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import ppl_crosscat as cc
from ppl_crosscat.general import conjugacy
from ppl_crosscat.general.reading.read import read_general
from ppl_crosscat.general.reading.sites import read_sites
from ppl_crosscat.general.tracing import Script
from ppl_crosscat.general.unconstrained import constrain, draw_free

pytestmark = pytest.mark.usefixtures("x64")
COUNTS = np.array([[3.0], [0], [2], [1]])
EXPOSURE = np.array([[1.0], [0.5], [2], [1.5]])


def read(program, table=TABLE):
    return read_general(program, cc.read_table(table), {}, "a test")


@pytest.fixture(scope="module")
def scoring():
    model = read(mixture)
    assert list(model.conjugates.parameters) == ["z_sticks", "rate"]
    return jax.jit(lambda z, x: cc.GeneralTarget(model, {"cells": x}).log_joint({"z": z}))


@settings(max_examples=25)
@given(st.lists(st.integers(0, 2), min_size=4, max_size=4), st.randoms())
def test_the_log_joint_of_any_labels_and_cells(scoring, z, random):
    cells = np.array([[random.choice([0, 1, np.nan]) for _ in range(3)] for _ in range(4)])
    with jax.enable_x64(True):
        assert float(scoring(np.array(z), cells)) == pytest.approx(log_mixture(z, cells))


def every_family(table):
    x = table.values
    share, rate = numpyro.sample("p", dist.Beta(0.7, 2)), numpyro.sample("r", dist.Gamma(2, 3))
    weights = numpyro.sample("w", dist.Dirichlet(np.array([0.5, 1, 2, 3])))
    numpyro.sample("cells", dist.Binomial(4, 1 - share), obs=x)
    numpyro.sample("tries", dist.Geometric(jnp.where(x > 1, share, 0.3)), obs=COUNTS[::-1])
    numpyro.sample("events", dist.Poisson(rate * EXPOSURE), obs=COUNTS[::-1])
    numpyro.sample("waits", dist.Exponential(2 * rate), obs=EXPOSURE)
    numpyro.sample("sizes", dist.Normal(1, 3 / jnp.sqrt(rate)), obs=EXPOSURE)
    numpyro.sample("faces", dist.Categorical(weights), obs=np.array([3, 3, 0]))
    numpyro.sample("throws", dist.Multinomial(3, weights), obs=np.array([1, 0, 2, 0]))


def by_quadrature():
    def of_share(p):
        tries = stats.geom(np.where(COUNTS > 1, p, 0.3)).pmf(COUNTS[::-1] + 1)
        return stats.beta(0.7, 2).pdf(p) * (stats.binom(4, 1 - p).pmf(COUNTS) * tries).prod()

    def of_rate(r):
        each = stats.poisson(r * EXPOSURE).pmf(COUNTS[::-1]) * stats.norm(1, 3 / r**0.5).pdf(
            EXPOSURE
        )
        waits = stats.expon(scale=1 / (2 * r)).pdf(EXPOSURE)
        return stats.gamma(2, scale=1 / 3).pdf(r) * (each * waits).prod()

    faces = 3 / 6.5 * 4 / 7.5 * 0.5 / 8.5
    throws = stats.dirichlet_multinomial([1.5, 1, 2, 5], 3).pmf([1, 0, 2, 0])
    integrals = (
        integrate.quad(f, 0, top, epsabs=0)[0] for f, top in ((of_share, 1), (of_rate, 30))
    )
    return np.log([*integrals, faces, throws]).sum()


def test_each_conjugate_pair_is_integrated_out():
    model = read(every_family, cc.read_table(COUNTS, types={"feature1": "count"}))
    assert not model.sampled
    score = jax.jit(lambda: cc.GeneralTarget(model, model.data).log_joint({}))()
    assert float(score) == pytest.approx(by_quadrature(), abs=1e-6)


@pytest.mark.slow
def test_a_wrong_rule_is_not_used(monkeypatch):
    monkeypatch.setitem(conjugacy._RATES, dist.Exponential, lambda d, x: (d.rate, 2, x))
    assert read(every_family, cc.read_table(COUNTS, types={"feature1": "count"})).sampled == ["r"]


@pytest.mark.slow
def test_only_what_has_the_form_is_integrated_out():
    changes = {
        "plain": lambda p: p,
        "by_logit": lambda p: jax.nn.sigmoid(jax.scipy.special.logit(p)),
        "noisy": lambda p: 0.05 + 0.9 * p,
        "clipped": lambda p: jnp.clip(p, 0.01, 0.99),
        "squared": lambda p: p**2,
        "averaged": lambda p: (p + p[::-1]) / 2,
        "when_high": lambda p: jnp.where(p > 0.9, 0.9, p),
    }

    def program(table):
        numpyro.sample("cells", dist.Bernoulli(0.5), obs=table.values)
        for name, change in changes.items():
            share = numpyro.sample(name, dist.Beta(1, 1).expand([3]))
            numpyro.sample(f"{name}_data", dist.Bernoulli(change(share)), obs=np.array([1, 0, 1]))
        share = numpyro.sample("weighed", dist.Beta(1, 1))
        numpyro.factor("weight", jnp.where(share > 1 - 1e-9, 5, 0))
        rates = (
            numpyro.sample(x, dist.Gamma(1, 1).expand([n])) for x, n in (("one", 1), ("many", 3))
        )
        numpyro.sample("product", dist.Poisson(next(rates) * next(rates)), obs=np.arange(3))

    assert list(read(program).conjugates.parameters) == ["plain", "by_logit", "many"]


@pytest.mark.slow
def test_a_form_that_fails_only_in_a_rare_state_is_caught():
    def program(table):
        z = numpyro.sample("z", dist.Bernoulli(0.5).expand([14]))
        rate = numpyro.sample("rate", dist.Beta(1, 1))
        cells = dist.Bernoulli(jnp.where(z.sum() == 14, rate**2, rate))
        numpyro.sample("cells", cells, obs=table.values)

    with pytest.raises(cc.ProgramError, match="reads 'rate' in a conjugate form at most values"):
        cc.evidence(TABLE, program)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (dist.Beta(0.01, 0.03), 0.25),
        (dist.Gamma(0.05, 0.1), 0.5),
        (dist.Dirichlet(np.array([0.02, 0.06])), 0.25),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_sharp_prior_keeps_all_its_mass_on_the_free_scale(prior, mean):
    line = np.concatenate(
        [np.arange(-2500, -30, 2.0), np.arange(-30, 30, 0.1), np.arange(30, 1500, 2.0)]
    )
    free = np.stack(np.meshgrid(line, line), -1) if prior.event_dim else line
    value, log_density = jax.jit(lambda x: constrain(prior, x))(free)
    mass = np.exp(log_density)
    for each, expected in (
        (mass, 1),
        (mass * np.minimum(value[..., 0] if prior.event_dim else value, 1e9), mean),
    ):
        for _ in range(mass.ndim):
            each = np.trapezoid(each, line)
        assert each == pytest.approx(expected, abs=2e-3)
    drawn = jax.jit(
        lambda key: constrain(prior, draw_free(key, prior, (4000, *prior.event_shape)))[0]
    )
    values = np.reshape(drawn(jax.random.key(0)), (4000, -1))[:, 0]
    assert values.mean() == pytest.approx(mean, abs=4 * stats.sem(values))


def observing(cells, **options):
    def program(table):
        rate = numpyro.sample("rate", dist.Beta(1, 1))
        numpyro.sample("cells", dist.Bernoulli(rate), obs=cells(table.values), **options)

    return program


def by_feature(table):
    for name, column in zip(table.features, table.values.T, strict=True):
        numpyro.sample(name, dist.Bernoulli(0.5), obs=column)


@pytest.mark.parametrize(
    "program",
    [
        observing(lambda x: x),
        observing(lambda x: jnp.asarray(x).T),
        observing(lambda x: x[~np.isnan(x)].astype(int)),
        observing(lambda x: x.astype(int)),
        observing(lambda x: x == 1),
        observing(np.nan_to_num),
        observing(np.nan_to_num, obs_mask=TABLE.observed),
        by_feature,
    ],
)
def test_the_cells_are_found_and_the_missing_one_is_left_out(program):
    model, found = read_sites(Script(program, TABLE, {}), ""), np.full(CELLS.size, np.nan)
    for name, places in model.cells.items():
        found[places] = model.data[name]
    np.testing.assert_array_equal(found.reshape(CELLS.shape), CELLS)
    assert not model.observed and set(model.sampled) <= {"rate"}


def then(site):
    def program(table):
        z = numpyro.sample("z", dist.Categorical(np.ones(3) / 3))
        site(z, numpyro.sample("cells", dist.Bernoulli(0.5), obs=table.values))

    return program


REFUSED = {
    "must observe the table that": observing(lambda x: 1 - x),
    "the feature 'feature1' 0 times in the row 'object4'": observing(lambda x: x[:3]),
    "the feature 'feature1' 2 times": observing(lambda x: np.vstack([x, x])),
    "'f' depends on missing cells": then(lambda z, x: numpyro.factor("f", x.mean())),
    "'f' is NaN": then(lambda z, x: numpyro.factor("f", 0.0 / z)),
    "reads past the end": then(lambda z, x: numpyro.factor("f", jnp.arange(2.0)[z])),
    "'y' can have probs out of range, by way of the sites 'z'": then(
        lambda z, x: numpyro.sample("y", dist.Bernoulli(0.6 * z), obs=1)
    ),
    "2 cannot come from Bernoulli at site 'y'": then(
        lambda z, x: numpyro.sample("y", dist.Bernoulli(0.5 + 0 * z), obs=jnp.ones(2) * 2)
    ),
    "'y' is a vector of whole numbers": then(
        lambda z, x: numpyro.sample("y", dist.Multinomial(3, np.ones(2) / 2))
    ),
    "'y' has an improper": then(lambda z, x: numpyro.sample("y", dist.Normal().mask(False))),
    "43 discrete sites": then(
        lambda z, x: [numpyro.sample(f"y{i}", dist.Bernoulli(0.5)) for i in range(42)]
    ),
}


@pytest.mark.parametrize(("message", "program"), REFUSED.items(), ids=range(len(REFUSED)))
def test_what_cannot_be_run_is_named(message, program):
    with pytest.raises(cc.InputError, match=message):
        cc.fit(TABLE, program)


def test_a_table_that_is_too_large_is_refused():
    with pytest.raises(cc.InputError, match="at most 200,000 cells"):
        read(observing(lambda x: x), np.eye(500))
