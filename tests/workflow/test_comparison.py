"""Rankings, sweeps, plots and predictive comparison."""

import json
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import variants
from numpy.testing import assert_allclose

import ppl_crosscat as cc
from ppl_crosscat.report.as_json import comparison_json
from ppl_crosscat.workflow.evidence import _divided

MODELS = ["independent", "single_system", "crosscat"]
VALUES = np.array([[1, 1, 0], [1, 1, np.nan], [0, 0, 1], [0, 1, 1]])


@pytest.fixture(scope="module")
def comparison():
    return cc.compare("bugs_3_2", MODELS)


def doubting(comparison, name, bound, runs=()):
    doubt = {"log_evidence": bound, "lower_bound": bound, "reliable": False, "method": "pinning"}
    doubt["replicates"] = runs
    return cc.Comparison({**comparison.evidence, name: replace(comparison.evidence[name], **doubt)})


def test_the_ranking(comparison):
    ranking = comparison.ranking()
    assert list(ranking.index) == MODELS[::-1]
    assert ranking["log_bayes_factor"].iloc[1] == pytest.approx(-38.330990 + 37.664087, abs=1e-5)
    evidence = np.exp(ranking["log_evidence"])
    assert_allclose(ranking["probability"], evidence / evidence.sum())
    assert comparison.verdict == "crosscat leads single_system by 0.67 nats."


def test_errors_add_and_a_near_tie_is_called_level(comparison):
    noisy = cc.Comparison({name: replace(e, error=0.3) for name, e in comparison.evidence.items()})
    assert_allclose(noisy.ranking()["bayes_factor_error"], [0, 0.3 * 2**0.5, 0.3 * 2**0.5])
    assert "level" in noisy.verdict


def test_a_bound_below_the_leader_leaves_the_ranking_open(comparison):
    result = doubting(comparison, "independent", -90)
    assert result.ranking()["log_bayes_factor"].isna().tolist() == [False, False, True]
    assert result.ranking()["probability"].isna().all()
    assert result.verdict.startswith("No winner") and "at least -90.00" in cc.describe_comparison(
        result
    )


def test_a_bound_above_the_rest_proves_a_lead_but_no_bayes_factor(comparison):
    result = doubting(comparison, "crosscat", -30)
    assert result.ranking()[["log_bayes_factor", "probability"]].isna().all(axis=None)
    assert result.verdict.startswith("crosscat leads by at least 8.3 nats")
    assert doubting(result, "single_system", -80).verdict.startswith("No winner")


def test_independent_runs_give_a_lead_that_is_not_certified(comparison):
    result = doubting(comparison, "crosscat", -50, (-36.0, -30.0, np.nan, -10.0, -32.0))
    assert result.verdict.startswith("No winner is established")
    assert (
        "Not certified: by the estimates of independent runs, crosscat is ahead of single_system "
        "by about 7.3 nats; the 4 runs of crosscat gave -36.0 to -10.0."
    ) in result.verdict and "in doubt" not in result.verdict
    found = json.loads(comparison_json(result, None))
    assert found["uncertified"]["lead"] == pytest.approx(-31 + 38.330990, abs=1e-5)
    assert found["uncertified"]["models"][0] == {
        "model": "crosscat",
        "estimate": -31,
        "lowest": -36,
        "highest": -10,
        "runs": 4,
    }
    assert all(model["probability"] is None for model in found["models"])
    assert result.ranking().loc["crosscat", ["log_bayes_factor"]].isna().all()


def test_any_rivals_run_can_put_the_order_in_doubt(comparison):
    result = doubting(comparison, "independent", -90, (-80.0, -70.0, -30.0))
    assert result.uncertified.order_in_doubt and "order is in doubt" in result.verdict
    assert result.uncertified.lead == pytest.approx(38.330990 - 37.664087, abs=1e-5)


def test_an_estimate_is_never_below_its_bound(comparison):
    result = doubting(comparison, "crosscat", -30, (-60.0, -50.0, -45.0, -29.0))
    assert result.uncertified.models[0][:2] == ("crosscat", -30)


def test_no_lead_is_estimated_without_runs(comparison):
    assert json.loads(comparison_json(comparison, None))["uncertified"] is None
    result = doubting(comparison, "crosscat", -50, (-40.0, np.nan, -np.inf))
    assert result.uncertified is None and "Not certified" not in result.verdict
    assert "no estimate for crosscat" in doubting(result, "independent", -90, (-80, -70)).verdict
    sampled = replace(comparison.evidence["crosscat"], replicates=(-37.0, -38.0))
    assert not _divided(sampled, np.nan, np.nan).replicates


def test_models_of_other_cells_are_refused(comparison):
    table = comparison.table
    with pytest.raises(cc.InputError, match="differ at row 'bug1', column 'tail'"):
        cc.Comparison({**comparison.evidence, "other": cc.evidence("bugs_2")})

    def attends_to_three(table):
        cc.single_system(cc.read_table(table.to_frame().iloc[:, :3]))

    with pytest.raises(cc.ProgramError, match=r"attends_to_three.*only one has 'antenna'"):
        cc.compare(table, ["crosscat", attends_to_three])
    shuffled = cc.evidence(table.to_frame().iloc[::-1, ::-1])
    assert "level" in cc.Comparison({"a": comparison.evidence["crosscat"], "b": shuffled}).verdict


def evidence_of(values, **parameters):
    return np.logaddexp.reduce(list(oracle.joint(values, **parameters).values()))


def test_a_sweep_matches_brute_force():
    result = cc.sweep(VALUES, ["crosscat", "independent"])
    assert result.parameters == ("alpha", "delta") and len(result.results) == 18
    for row in result.results.query("model == 'crosscat'").itertuples():
        both = [
            evidence_of(VALUES, alpha_systems=alpha, alpha_categories=alpha, delta=row.delta)
            for alpha in (row.alpha, 0)
        ]
        assert row.log_bayes_factor == pytest.approx(both[0] - both[1])
    (axes,) = cc.plot_sweep(result).axes
    assert len(axes.containers) == 3
    plt.close("all")


def test_the_plot_draws_bounds_as_bounds_and_names_as_text():
    models = {"$x^$": "crosscat", "<b>": partial(cc.single_system, alpha=2)}
    figure = cc.plot_comparison(doubting(cc.compare("bugs_2", models), "<b>", -50))
    figure.canvas.draw()  # a malformed formula would fail here
    assert [text.get_text() for text in figure.axes[0].texts] == ["-34.85", "at least -50.00"]
    plt.close("all")


def refitted(values, hidden, cell, **parameters):
    """log p(cell | the cells not hidden), as a ratio of two evidences."""
    without = np.where(hidden, np.nan, values)
    with_cell = without.copy()
    with_cell[cell] = values[cell]
    return evidence_of(with_cell, **parameters) - evidence_of(without, **parameters)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "estimate"])
def test_cross_validation_matches_brute_force(method):
    result = cc.cross_validate(VALUES, ["crosscat", "independent"], folds=3, method=method)
    folds = np.full(VALUES.shape, -1)
    folds[~np.isnan(VALUES)] = result.folds
    assert sorted(np.bincount(result.folds)) == [3, 4, 4]
    cells = list(map(tuple, np.argwhere(folds >= 0)))
    for model, alpha, tolerance in (("crosscat", 0.5, 0.06), ("independent", 0, 1e-9)):
        alphas = {"alpha_systems": alpha, "alpha_categories": alpha}
        expected = [refitted(VALUES, folds == folds[cell], cell, **alphas) for cell in cells]
        tolerance = 1e-9 if method == "auto" else tolerance
        # Predictions vary by less than their mean, so 4,000 draws give an error below 0.015.
        assert_allclose(result.pointwise[model], expected, atol=tolerance)
    ranking = result.ranking()
    assert ranking["converged"].all() and ranking["difference"].iloc[0] == 0
    difference = result.pointwise["crosscat"] - result.pointwise["independent"]
    assert ranking["difference_error"].iloc[1] == pytest.approx(difference.std() * 11**0.5)


def test_a_density_is_not_compared_with_a_probability():
    models = {"counted": "crosscat", "measured": variants.edit(cc.Normal(0, 1))}
    with pytest.raises(cc.InputError, match="counted gives 'feature1' a probability and measured"):
        cc.compare(variants.BINARY, models)
    with pytest.raises(cc.InputError, match="a density"):
        cc.Comparison({name: cc.evidence(variants.BINARY, model) for name, model in models.items()})
