"""A learner's gradient against independent calculations, and the command that prints it."""

import json

import gradients
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from folders import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.generalization.learners.reading import read_learner
from ppl_crosscat.generalization.posterior.gradients import gradient, lay_out
from ppl_crosscat.models.lookup import find_model
from ppl_crosscat.workflow.checking_learners import simulated_gradient

EDIT = ROOT / "models/typical_size.py"
AT = [0.0, 0.1, 0.299, 0.35, 0.52, 0.6, 0.7, 0.99, 1.0]
LEFT, RIGHT = [0.2, 0.25, 0.4], [0.7, 0.9]


def g(examples, at=AT, learner="mixed_sampling", other=(), **arguments):
    return cc.generalize(examples, at, learner, arguments, other=other).probability


@pytest.mark.parametrize(
    ("examples", "theta", "phi"),
    [
        ([0.3, 0.4, 0.5], 0, 1),
        ([0.3, 0.4, 0.5], 1, 2),  # the closed form's logarithms
        ([0.3, 0.4, 0.5], 1, 3),
        ([0.3, 0.4, 0.5], 0.5, 2 + 1e-9),
        ([0.3, 0.5], 0.3, 60),
        ([0.3], 1, 1),
        ([0.3], 0.4, 0.02),
        ([0.3], 0, 0.5),
        ([0.3, 0.3], 0.5, 1.001),  # nearly all the mass is on tiny intervals
        ([0.3, 0.3, 0.3], 0.2, 2),  # all of it is
        ([0.3] * 5, 0.7, 6.5),
        ([0.3] * 200, 0, 1),
        ([0.3, 0.3 + 1e-7], 1, 1),
        (np.linspace(0.3, 0.5, 500), 1, 1),
        (np.linspace(0.3, 0.5, 500), 0.01, 2.5),
        (np.linspace(1e-6, 0.5, 4), 0.8, 0.3),
    ],
)
def test_the_gradient_at_hard_cases(examples, theta, phi):
    expected = [gradients.closed_form(examples, y, theta, phi) for y in AT]
    assert g(examples, theta=theta, phi=phi) == pytest.approx(expected, abs=1e-6)


@settings(max_examples=20)
@given(
    st.lists(st.integers(1, 99), min_size=1, max_size=8), st.integers(0, 100), st.floats(0.05, 15)
)
def test_any_gradient_matches_the_closed_form(percents, theta, phi):
    examples = np.array(percents) / 100
    expected = [gradients.closed_form(examples, y, theta / 100, phi) for y in AT]
    assert g(examples, theta=theta / 100, phi=phi) == pytest.approx(expected, abs=1e-6)


def test_an_example_at_the_end_of_the_scale_is_the_limit_of_those_near_it():
    expected = [gradients.closed_form([1e-14, 0.4], y, 0.6, 1.5) for y in AT[1:]]
    assert g([0, 0.4], AT[1:], theta=0.6, phi=1.5) == pytest.approx(expected, abs=1e-6)
    assert g([0, 1]).tolist() == [1] * len(AT)


@pytest.mark.parametrize(
    ("learner", "arguments", "density"),
    [
        ("weak_sampling", {"phi": 2.5}, gradients.mixed(3, 0, 2.5)),
        ("strong_sampling", {}, gradients.mixed(3, 1, 1)),
        ("mixed_sampling", {}, gradients.mixed(3, 0.5, 1)),
        ("conservative", {"theta": 0.8, "weight": 0.3}, gradients.mixed(0.9, 0.8, 1)),
        (
            EDIT,
            {"typical": 0.3},
            lambda w: (
                np.exp(-(((w - 0.3) / 0.15) ** 2) / 2) / (1 - w) * gradients.mixed(3, 0.5, 1)(w)
            ),
        ),
    ],
)
def test_each_learner_matches_a_double_integral(learner, arguments, density):
    expected = [gradients.by_double_integral(LEFT, y, density) for y in AT]
    assert g(LEFT, AT, learner, **arguments) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("two", ["bounded", "boundary", "independent"])
def test_the_three_treatments_of_two_categories(two, mirrored):
    at, theta, phi = np.array(AT[1:-1]), 0.7, 1.6
    own, other = (
        (len(x) + 1) * np.array([gradients.closed_form(x, y, theta, phi) for y in at])
        for x in (LEFT, RIGHT)
    )
    expected = {
        "bounded": [
            gradients.by_double_integral(LEFT, y, gradients.mixed(3, theta, phi), high=0.7)
            for y in at
        ],
        "boundary": [gradients.one_boundary(LEFT, RIGHT, y, theta, phi) for y in at],
        "independent": own / (own + other),
    }[two]
    left, right, at = (1 - np.array(x) if mirrored else x for x in (LEFT, RIGHT, at))
    assert g(left, at, other=right, two=two, theta=theta, phi=phi) == pytest.approx(
        expected, abs=1e-6
    )


def test_independent_categories_compare_where_both_are_nearly_impossible():
    left, right, at = np.linspace(0.1, 0.2, 200), np.linspace(0.8, 0.9, 200), [0.499, 0.5, 0.502]
    own, other = (
        np.array([gradients.closed_form(x, y, 0.9, 1) for y in at]) for x in (left, right)
    )
    assert own.max() < 1e-60
    assert g(left, at, other=right, two="independent", theta=0.9) == pytest.approx(
        own / (own + other), abs=1e-6
    )


@pytest.mark.parametrize(("similarity", "power"), [("exponential", 1), ("gaussian", 2)])
@pytest.mark.parametrize("other", [[], RIGHT])
def test_the_gcm_sums_similarities(similarity, power, other):
    own, rival = (
        np.exp(-((7 * np.abs(np.subtract.outer(AT, x))) ** power)).sum(1) for x in (LEFT, other)
    )
    expected = 0.3 * own / (0.3 * own + 0.7 * (rival if other else 1))
    assert g(
        LEFT, AT, "gcm", other, similarity=similarity, specificity=7, bias=0.3
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("learner", "arguments", "other"),
    [
        ("mixed_sampling", {"theta": 0.6, "phi": 2.0}, []),
        ("gcm", {}, []),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("mixed_sampling", {"two": "boundary", "phi": 3.0}, RIGHT),
                ("strong_sampling", {"two": "independent"}, RIGHT),
                ("conservative", {}, RIGHT),
                ("weak_sampling", {}, []),
                ("gcm", {"similarity": "gaussian", "specificity": 4.0, "bias": 0.3}, RIGHT),
            ]
        ),
    ],
)
def test_the_gradient_matches_monte_carlo_on_the_program(learner, arguments, other):
    at = np.array([0.1, 0.5, 0.6, 0.8])
    ours = cc.generalize(LEFT, at, learner, arguments, other=other)
    read = read_learner(find_model(learner), arguments)
    found, error = simulated_gradient(read, ours.settings, cc.Examples.of(LEFT, other), at)
    assert (np.abs(found - ours.probability) < 4.5 * error + 1e-9).all() and error.max() < 0.02


@pytest.mark.parametrize("other", [[], RIGHT])
def test_more_examples_tighten_leave_or_widen_the_gradient(other):
    def change(learner):
        return g(np.linspace(0.2, 0.4, 12), [0.45, 0.6], learner, other) - g(
            LEFT, [0.45, 0.6], learner, other
        )

    assert (change("strong_sampling") < -0.05).all() and (change("gcm") > 0.05).all()
    assert change("weak_sampling") == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(
    "examples", [(0.3,), (0.3, 0.3), tuple(np.linspace(0.3, 0.5, 300))], ids=len
)
def test_the_gradient_is_differentiable(x64, examples):
    layout = jax.tree.map(lambda x: x[0], lay_out([(cc.Examples(examples), (0.29,))], "bounded"))
    learner = read_learner(cc.mixed_sampling, {})

    def at(theta, phi):
        return gradient(learner.run(lambda *_: 0.0, {"theta": theta, "phi": phi}).belief, layout)[0]

    def exact(theta, phi):
        return gradients.closed_form(examples, 0.29, theta, phi)

    h = 1e-6
    expected = [exact(0.1 + h, 2) - exact(0.1 - h, 2), exact(0.1, 2 + h) - exact(0.1, 2 - h)]
    assert jax.jit(jax.grad(at, (0, 1)))(0.1, 2.0) == pytest.approx(
        np.array(expected) / (2 * h), abs=1e-5
    )


@given(st.floats(0, 1), st.floats(0.01, 1e4), st.floats(1e-4, 1), st.floats(0, 1))
def test_a_rating_is_a_beta_with_lapses(mode, tau, epsilon, value):
    beta = stats.beta.pdf(np.clip(value, 0.001, 0.999), 1 + mode * tau, 1 + (1 - mode) * tau)
    with jax.enable_x64(True):
        found = float(cc.Rating(mode, tau, epsilon).log_prob(jnp.asarray(value)))
    assert found == pytest.approx(np.log(epsilon + (1 - epsilon) * beta), abs=1e-7)


def test_the_priors_of_the_ratings_are_the_papers(x64):
    def density(**values):
        return float(jnp.exp(numpyro.infer.util.log_density(cc.ratings, (), {}, values)[0]))

    expected = 0.8 * (1 - 0.3) * 24 / 5 * 13**-1.5 * 0.01**-3
    expected /= integrate.quad(lambda tau: (tau + 3) ** -1.5, 0, 1e4)[0] * (1e8 - 100) / 2
    assert density(high=0.8, low=0.3, tau=10.0, epsilon=0.01) == pytest.approx(expected)
    learner = read_learner(cc.gcm, {})
    drawn = jax.jit(jax.vmap(lambda key: learner.draw(key).values))(
        jax.random.split(jax.random.key(0), 5000)
    )
    assert stats.kstest(drawn["high"], lambda x: (8 * x**3 - 3 * x**4) / 5).pvalue > 1e-4
    assert (
        stats.kstest(drawn["low"], lambda x: 2.4 * (x - x**2 / 2 - x**3 / 3 + x**4 / 4)).pvalue
        > 1e-4
    )


def test_a_size_prior_that_is_steep_near_1():
    def steep(examples):
        cc.region("region", examples, dist.Beta(2.0, 1.3), dist.Uniform)

    expected = gradients.by_double_integral(LEFT, 0.6, lambda w: w**-2 * (1 - w) ** -0.7)
    assert g(LEFT, [0.6], steep) == pytest.approx([expected], abs=1e-6)


def leaning(examples):
    log_factor = numpyro.sample("log_factor", dist.Normal())
    cc.region("region", examples, dist.Beta(1, 2), lambda a, b: dist.Beta(jnp.exp(log_factor), 1.0))


def narrow(examples):
    cc.region("region", examples, dist.Uniform(0, 0.1), dist.Uniform)


def jumping(examples):
    cc.region("region", examples, dist.Uniform(0, 0.437), dist.Uniform)


def weighed(examples):
    numpyro.factor("extra", 1.0)


def peeking(examples):
    len(examples.target)


@pytest.mark.parametrize(
    ("learner", "arguments", "message"),
    [
        (leaning, {}, "size alone"),
        (jumping, {}, "smooth"),
        (narrow, {}, "hold these examples"),
        ("gcm", {"low": 0.9, "high": 0.1}, "low must"),
        (weighed, {}, "Site 'extra'"),
        (peeking, {}, "unread"),
        ("crosscat", {}, "not a learner"),
        ("mixed_sampling", {"theta": 1.5}, "from 0 to 1"),
        ("mixed_sampling", {"phi": 0}, "phi must"),
        ("mixed_sampling", {"thetta": 1}, "Did you mean 'theta'"),
        ("mixed_sampling", {"other": [0.3]}, "must not mingle"),
    ],
)
def test_what_cannot_be_run_is_refused(learner, arguments, message):
    with pytest.raises(cc.InputError, match=message):
        g(LEFT, AT, learner, **arguments)


def test_the_command(tmp_path):
    def run(words):
        return CliRunner().invoke(app, f"generalize {words}".split(), catch_exceptions=False)

    found = json.loads(
        run("--examples 0.3 0.5 --at 0.1 0.4 --set theta=1 --set phi=2 --json").stdout
    )
    assert found["probability"] == pytest.approx([gradients.closed_form([0.3, 0.5], 0.1, 1, 2), 1])
    scaled = run(
        f"--examples=-2 0 --at -4 -1 --range -5 5 --set theta=1 --set phi=2 --plot {tmp_path}/g.svg"
    )
    assert f"{found['probability'][0]:.4f}" in scaled.stdout and (tmp_path / "g.svg").exists()
    assert (
        "gcm(specificity=10, bias=0.5)"
        in run("--examples 0.3 --other 0.8 0.9 --at 0.5 --learner gcm").stdout
    )
    wrong = run("--examples 0.3 45 --at 0.5")
    assert wrong.exit_code == 2 and "number 2 is 45" in wrong.stderr
