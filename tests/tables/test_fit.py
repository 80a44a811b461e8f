"""Sampled fits: defaults, reproducibility, room to grow, and awkward tables."""

import subprocess
import sys

import numpy as np
import oracle
import pytest
from folders import TESTS
from numpy.testing import assert_allclose, assert_array_equal

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.runner.rounds import plain_draws
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import Slots
from ppl_crosscat.workflow.samplers import table_sampler


def assert_same_draws(first, second):
    for name in ("systems", "categories"):
        assert_array_equal(getattr(first, name), getattr(second, name))
    assert_allclose(first.log_joint, second.log_joint, rtol=1e-12)


def test_a_default_fit_converges_to_the_exact_answers(sampled, enumerated):
    assert sampled.diagnostics.converged and sampled.settings.stopped == "converged"
    assert sampled.best.systems == enumerated.best.systems
    # Four standard errors of a probability at the fit's smallest effective sample size.
    tolerance = 2 / np.sqrt(sampled.diagnostics.quantities["ess"].min())
    assert_allclose(sampled.same_system(), enumerated.same_system(), atol=tolerance)
    assert sampled.n_systems().sub(enumerated.n_systems(), fill_value=0).abs().max() < tolerance
    for feature in (None, "legs"):
        assert_allclose(
            sampled.same_category(feature), enumerated.same_category(feature), atol=tolerance
        )
        exact = dict(enumerated.top_sorts(50, feature))
        for sort, probability in sampled.top_sorts(3, feature):
            assert probability == pytest.approx(exact[sort], abs=tolerance)


def test_the_seed_fixes_the_result(sampled):
    assert_same_draws(cc.fit("bugs_3_2").run.draws, sampled.run.draws)
    first, second = (cc.fit("bugs_3_2", draws=50, seed=seed).run.draws for seed in (1, 2))
    assert not np.array_equal(first.systems, second.systems)
    assert not np.array_equal(first.systems[0], first.systems[1])


def test_extending_equals_running_longer():
    short = cc.fit("bugs_3_2", draws=130, thin=3)
    longer, whole = short.extend(70), cc.fit("bugs_3_2", draws=200, thin=3)
    assert_same_draws(longer.run.draws, whole.run.draws)
    assert longer.settings == whole.settings and short.settings.draws == 130
    assert longer.diagnostics.acceptance == whole.diagnostics.acceptance


@pytest.mark.slow
@pytest.mark.parametrize("short_of", ["n_systems", "n_categories"])
def test_slots_that_run_out_are_grown_without_a_trace(short_of):
    """Twelve prototypes need many categories; with no cells, the prior asks for many systems."""
    table = cc.read_table(np.repeat(np.random.default_rng(0).integers(0, 2, (12, 14)), 2, axis=0))
    table = table.blank() if short_of == "n_systems" else table
    model = read_program(cc.crosscat, table, {"alpha_systems": 6.0, "delta": 0.05})

    def draws_in(slots):
        posterior = Posterior(model)
        posterior.likely_slots = slots
        sampler = CollapsedSampler(posterior, cc.DEFAULT_MOVES)
        return plain_draws(sampler, 0, 2, warmup=600, draws=300, thin=1)

    draws = draws_in(Slots(8, 8))
    assert getattr(draws, short_of).max() > 8
    assert_same_draws(draws, draws_in(Slots(14, 24)))


def test_chains_start_dispersed():
    sampler = table_sampler(read_program(cc.crosscat, cc.read_table("animals"), {}))
    states = [sampler.start(0, chain).solution for chain in range(4)]
    starts = {(s.systems.max().item(), s.categories.max().item()) for s in states}
    assert len(starts) == 4 and (0, 0) in starts and (5, 7) in starts


@pytest.mark.parametrize(
    "values",
    [[[1]], [[1, 0, 1]], [[1], [0], [1], [None]], [[1, None, 0]] * 4, [[None] * 3] * 4],
    ids=["one cell", "one row", "one column", "duplicates and constants", "nothing observed"],
)
def test_awkward_tables(values):
    fit = cc.fit(values, draws=1000, thin=10)
    scores = oracle.joint(fit.table.values)
    assert fit.diagnostics.converged
    assert fit.best.log_joint == pytest.approx(max(scores.values()))
    expected = sum(
        p * score
        for p, score in zip(
            oracle.posterior(fit.table.values).values(), scores.values(), strict=True
        )
    )
    assert abs(oracle.z_scores(fit.run.draws.log_joint.round(9), round(expected, 9))) < 4
    assert "System 1" in cc.describe(fit) and "Converged" in cc.describe_diagnostics(fit)


@pytest.mark.slow
def test_planted_systems_are_found_and_scored_by_equation_8():
    fit = cc.fit(TESTS / "reference/planted_22x106.csv")
    assert fit.diagnostics.converged
    assert [len(system.categories) for system in fit.best.systems] == [4, 4, 4]
    planted = {int(cc.telling_features(s, fit.table).index[0][1:]) % 3 for s in fit.best.systems}
    assert planted == {0, 1, 2}
    best = oracle.solution(fit.best_draw.systems, fit.best_draw.categories)
    assert fit.best.log_joint == pytest.approx(oracle.log_joint(fit.table.values, *best))
    assert fit.best.log_joint >= fit.run.draws.log_joint.max()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_small_system_is_not_swallowed_by_a_large_one(seed):
    """One system whose categories are the product of the two true ones traps local moves."""
    rng = np.random.default_rng(seed)
    sorts, systems = rng.integers(0, 2, (2, 100)), np.repeat([0, 1], [18, 2])
    values = sorts[systems].T ^ (rng.random((100, 20)) < 0.02)
    fit = cc.fit(values, seed=seed)
    assert fit.best.log_joint >= oracle.log_joint(values, systems, sorts) - 1e-6
    assert fit.diagnostics.converged and fit.n_systems()[1] == 0


def test_telling_features_are_ranked_by_mutual_information():
    table = cc.read_table([[1, 1, 1, None], [1, 1, 1, None], [1, 0, 1, None], [1, 0, 0, None]])
    system = cc.System(table.features, (("object1", "object2"), ("object3", "object4")))
    bits = cc.telling_features(system, table)
    assert list(bits.index) == ["feature2", "feature3", "feature1", "feature4"]
    assert_allclose(bits, [1, 2 - 0.75 * np.log2(3) - 0.5, 0, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chains": 0}, "chains must be"),
        ({"draws": 2.5}, "draws must be"),
        ({"seed": -1}, "seed must be"),
        ({"draws": 10**8}, "needs about .* GB of memory"),
        ({"method": "nuts"}, "method must be"),
        ({"max_systems": 2}, "max_systems does not apply"),
        ({"method": "exact", "warmup": 5}, "warmup does not apply"),
        ({"draws": 5, "max_sweeps": 9000}, "not both"),
        ({"moves": ["gibbs_object"]}, "Did you mean 'gibbs_objects'"),
        ({"model": "crosscut"}, "Did you mean 'crosscat'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(cc.InputError, match=message):
        cc.fit("bugs_2", **settings)


def test_no_global_setting_changes():
    script = (
        "import sys, ppl_crosscat as cc, ppl_crosscat.cli.main; assert 'jax' not in sys.modules;"
        "import jax, arviz, numpyro; before = dict(jax.config.values);"
        "cc.fit([[1, 0], [0, 1]], method='exact'); assert jax.config.values == before"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
