"""Answers from chains that stay in separate modes, on made-up draws whose modes are known."""

import itertools
import json
from dataclasses import replace

import numpy as np
import oracle
import pytest
from pytest import approx
from scipy import stats
from scipy.special import logsumexp, softmax

import ppl_crosscat as cc
from ppl_crosscat.report.as_json import fit_json
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.questions import stacking
from ppl_crosscat.tables.questions.average import Average
from ppl_crosscat.tables.questions.stability import findings_of
from ppl_crosscat.tables.questions.stacking import CONCENTRATION, stacking_weights
from ppl_crosscat.tables.storage import DrawsAndMoves

pytestmark = pytest.mark.filterwarnings("ignore::ppl_crosscat.ConvergenceWarning")

NAN, DRAWS = np.nan, 40
CELLS = np.array(
    [
        [NAN, 1, 1, 1, 0],
        [1, 1, 1, 0, 1],
        [1, 1, 0, 1, 0],
        [0, 0, 0, 0, 1],
        [0, 0, 1, 1, 0],
        [0, 0, 0, 0, 1],
    ]
)
HALVES, ALTERNATE, PAIRS = (0, 0, 0, 1, 1, 1), (0, 1, 0, 1, 0, 1), (0, 0, 1, 1, 2, 2)
# The third feature goes with the first two, with the last two, or by itself.
MODES = [
    ((0, 0, 0, 1, 1), (HALVES, ALTERNATE)),
    ((0, 0, 1, 1, 1), (HALVES, ALTERNATE)),
    ((0, 0, 1, 2, 2), (PAIRS, HALVES, ALTERNATE)),
]
STUCK = [0, 1, 2, 2]


@pytest.fixture(scope="module")
def made_up():
    """From each draw's mode, as (chain, draw) or one for a chain, a fit."""
    exact = cc.fit(CELLS, method="exact", draws=1)
    systems = np.array([systems for systems, _ in MODES])
    sorts = np.array([[*sorts, (-1,) * 6][:3] for _, sorts in MODES])
    modes = Draws(systems, sorts, np.array([oracle.log_joint(CELLS, *mode) for mode in MODES]))

    def make(which, stopped="budget"):
        which = np.repeat(which, DRAWS).reshape(-1, DRAWS) if np.ndim(which) == 1 else which
        effort = dict(zip(("chains", "draws"), which.shape, strict=True), max_sweeps=1000)
        settings = replace(exact.settings, method="mcmc", stopped=stopped, **effort)
        run = DrawsAndMoves.without_moves(modes[which])
        return replace(exact, exact=None, run=run, settings=settings)

    return make


@pytest.fixture(scope="module")
def stuck(made_up):
    return made_up(STUCK)


def text_of(fit):
    return " ".join(cc.describe(fit).split())


def test_findings_of_features_and_of_objects(stuck):
    found = cc.stable_findings(stuck)
    assert found.groups == (("feature1", "feature2"), ("feature4", "feature5"), ("feature3",))
    assert found.counts == (2, 2, 3, 3)
    assert found.pairs.T.to_dict("list") == {
        (1, 2): ["apart", 0, 0, 0],
        (1, 3): ["depends on the mode", 0, 1, 1],
        (2, 3): ["depends on the mode", 0, 1, 1],
    }
    assert found.risk == approx(stats.beta(1, 5).mean())
    assert stats.binom.pmf(0, 4, found.risk_bound) == approx(0.05)
    alternate = cc.stable_findings(stuck, "feature5")
    assert alternate.groups[0] == ("object1", "object3", "object5") and len(alternate.groups) == 2
    mixed = cc.stable_findings(stuck, "feature1")
    assert mixed.groups[:2] == (("object1", "object2"), ("object5", "object6"))
    assert mixed.counts == (2, 2, 3, 3)


def test_a_finding_must_hold_in_nearly_every_draw_of_every_chain():
    rng = np.random.default_rng(0)
    labels = np.tile(np.array([0, 0, 0, 0, 1, 1, 2, 3])[:, None, None], (1, 8, 100))
    labels[0, :, :4] = labels[1, :, 4:8] = 4  # strays, which would not gather each other
    labels[5, 3, :10] = 0  # in one chain only, so 99% of all the draws are as before
    labels[7] = rng.integers(2, 4, (8, 100))
    shuffles = rng.permuted(np.tile(np.arange(5), (8, 100, 1)), axis=-1)
    labels = np.take_along_axis(shuffles[None], labels[..., None], -1)[..., 0]
    found = findings_of(labels, "abcdefgh", None)
    assert ["".join(sorted(group)) for group in found.groups] == ["abcd", *"efgh"]
    unsure = found.pairs.query("finding != 'apart'")["finding"].to_dict()
    assert unsure == dict.fromkeys([(1, 3), (2, 3), (4, 5)], "uncertain")


def test_findings_are_refused_without_chains_to_compare(made_up, enumerated):
    for fit in (enumerated, made_up([0]), made_up(np.zeros((4, 5), int))):
        with pytest.raises(cc.InputError, match="chains"):
            cc.stable_findings(fit)
        assert "Stable" not in cc.describe(fit) and json.loads(fit_json(fit))["stable"] == []


def test_the_text_the_json_and_the_page(stuck, tmp_path):
    line = "1. feature1, feature2. Apart in every chain from 2. Depends on the mode: with 3 in 1"
    text = text_of(stuck)
    assert line in text and "The chains have 2 to 3 systems" in text
    assert "2: 50% ± 29%" in text and "about 17% of further chains" in text
    found = json.loads(fit_json(stuck))
    assert [each["feature"] for each in found["stable"]] == [None, *(f"feature{i}" for i in "143")]
    assert found["stable"][0]["pairs"][0]["finding"] == "apart"
    errors = found["errors"]
    assert errors["n_systems"] == approx({"1": 0, "2": stats.sem([1, 1, 0, 0]), "3": 12**-0.5})
    assert errors["same_system"][0][2] == approx(stats.sem([1, 0, 0, 0]))
    assert errors["same_category"][2][3] == approx(stats.sem([0, 0, 1 / 3, 1 / 3]))
    shares = [1 / 2, 1 / 2, 1 / 3, 1 / 3], [0, 0, 1 / 3, 1 / 3]
    assert errors["top_sorts"] == approx([stats.sem(shares[i]) for i in (0, 0, 1)])
    cc.write_report(stuck, tmp_path / "page.html")
    assert line in (tmp_path / "page.html").read_text()


def with_cell(value):
    return np.where(np.isnan(CELLS), value, CELLS)


def chance_of_one(mode):
    return np.exp(oracle.log_joint(with_cell(1), *mode) - oracle.log_joint(CELLS, *mode))


def left_out(mode, row, column):
    """log p(cell | the others), with its object's category summed out."""
    (systems, sorts), home = mode, mode[0][column]
    without = CELLS.copy()
    without[row, column] = NAN
    moved = {oracle.renumbered([*sorts[home][:row], k, *sorts[home][row + 1 :]]) for k in range(6)}
    each = [(systems, (*sorts[:home], sort, *sorts[home + 1 :])) for sort in moved]
    above, below = (logsumexp([oracle.log_joint(x, *y) for y in each]) for x in (CELLS, without))
    return above - below


def by_em(scores):
    weights = np.full(len(scores), 1 / len(scores))
    for _ in range(20_000):
        counts = softmax(scores + np.log(weights)[:, None], 0).sum(1) + CONCENTRATION - 1
        weights = counts / counts.sum()
    return weights


def test_the_optimum_is_that_of_em():
    rng = np.random.default_rng(0)
    scores = rng.normal(-np.arange(6)[:, None] / 4, 1, (6, 200)) - 1000
    assert stacking_weights(scores) == approx(by_em(scores), abs=1e-4)
    spoilt = np.column_stack([scores, np.full(6, -np.inf)])
    assert stacking_weights(spoilt) == approx(stacking_weights(scores))
    # Where each chain explains only its own cells, the weights are the shares of the cells.
    owners = np.repeat([0, 1, 2], [700, 299, 1])
    weights = stacking_weights(np.where(np.arange(4)[:, None] == owners, 0, -50.0))
    assert weights == approx([0.7, 0.299, 0.001, 0], abs=1e-5) and weights.min() > 0


def test_weights_come_from_each_chains_left_out_cells(made_up):
    which = np.array([[0, 0], [1, 2], [2, 2]]).repeat(DRAWS // 2, axis=1)
    cells = np.argwhere(~np.isnan(CELLS))
    scores = np.array([[left_out(mode, *cell) for cell in cells] for mode in MODES])
    scores[1] = np.log(2) - np.logaddexp(-scores[1], -scores[2])
    assert cc.chain_weights(made_up(which)).to_numpy() == approx(by_em(scores), abs=1e-3)


def jackknife(statistic):
    each = [statistic(np.arange(4) != chain) for chain in range(4)]
    return np.sqrt(3 * np.var(each))


def test_predictions_are_stacked_and_their_errors_span_the_chains(made_up, monkeypatch):
    stuck, weights = made_up(STUCK), np.array([0.7, 0.1, 0.15, 0.05])
    monkeypatch.setattr(stacking, "stacking_weights", lambda _: weights)
    chances = np.array([chance_of_one(MODES[i]) for i in STUCK])
    row = cc.impute(stuck).iloc[0]
    assert row.chances[1] == approx(weights @ chances) != approx(chances.mean(), abs=1e-3)
    assert row.error == approx(jackknife(lambda x: np.average(chances[x], weights=weights[x])))

    def new_object(mode, cells):
        systems, sorts = mode
        table, seats = np.vstack([CELLS, cells]), (range(max(sort) + 2) for sort in sorts)
        longer = (list(map(np.append, sorts, seat)) for seat in itertools.product(*seats))
        whole = logsumexp([oracle.log_joint(table, systems, each) for each in longer])
        return np.exp(whole - oracle.log_joint(CELLS, *mode))

    given, both = (
        np.array([new_object(MODES[i], [NAN, 1, third, NAN, NAN]) for i in STUCK])
        for third in (NAN, 1)
    )
    row = cc.log_probability(stuck, {"feature2": 1, "feature3": 1}).iloc[0]
    assert row.log_probability == approx(np.log(weights @ both))
    assert row.error >= jackknife(lambda x: np.log(np.average(both[x], weights=weights[x]))) - 1e-9
    row = cc.predict(stuck, {"feature2": 1}, ["feature3"]).iloc[0]
    assert row.chances[1] == approx(weights @ both / (weights @ given))
    for known in (None, {"feature2": 1}):
        drawn = cc.sample_objects(stuck, 40_000, known)[["feature2", "feature3"]].astype(int)
        share = drawn.query("feature2 == 1")["feature3"]
        assert share.mean() == approx(row.chances[1], abs=4 * stats.sem(share))
        assert share.mean() != approx(both.sum() / given.sum(), abs=4 * stats.sem(share))


def test_structure_is_never_stacked(made_up, stuck, monkeypatch):
    def answers(fit):
        induced = cc.induce(fit, ["object1"], ["object6"])
        structure = cc.dependence(fit), induced.features, induced.systems, fit.same_system()
        return induced.objects, structure

    predicted, structure = answers(stuck)
    monkeypatch.setattr(stacking, "stacking_weights", lambda _: np.array([0.97, 0.01, 0.01, 0.01]))
    reweighted, same = answers(made_up(STUCK))
    assert all(x.equals(y) for x, y in zip(structure, same, strict=True))
    assert (predicted - reweighted)["probability"].abs().max() > 0.01
    pair = structure[0].loc[("feature1", "feature3")]
    assert pair["same_system_error"] == approx(0.25) and pair["error"] == approx(pair["bits"])


def test_numbers_are_stacked_too(monkeypatch):
    cells = np.array([[NAN], [-0.1], [0.1], [9.9], [10.1], [10.0], [0.0]])
    exact = cc.fit(cc.read_table(cells, types={"feature1": "number"}), method="exact", draws=1)
    sorts = np.array([[[0, 0, 0, 1, 1, 1, 0]], [[0, 1, 1, 0, 0, 0, 1]]])
    draws = Draws(np.zeros((2, 1), int), sorts, np.arange(2.0))[np.indices((2, DRAWS))[0]]
    settings = replace(exact.settings, method="mcmc", chains=2, draws=DRAWS)
    for weights, value in (([0.99, 0.01], 0), ([0.01, 0.99], 10)):
        monkeypatch.setattr(stacking, "stacking_weights", lambda _, own=weights: np.array(own))
        fit = replace(exact, exact=None, run=DrawsAndMoves.without_moves(draws), settings=settings)
        assert cc.impute(fit)["value"].iloc[0] == approx(value, abs=2)


def test_chains_that_agree_are_not_stacked(made_up):
    which = np.random.default_rng(0).integers(0, 3, (4, 250))
    fit = made_up(which, "converged")
    assert fit.diagnostics.converged and (cc.chain_weights(fit) == 0.25).all()
    halves = np.array(list(map(chance_of_one, MODES)))[which].reshape(8, -1).mean(1)
    row = cc.impute(fit).iloc[0]
    assert (row.chances[1], row.error) == approx((halves.mean(), stats.sem(halves)))
    assert "±" not in text_of(fit) and json.loads(fit_json(fit))["errors"] is None


def test_errors_cover_when_each_chain_is_one_draw_of_a_mode():
    values = np.random.default_rng(0).normal(size=(8, 4000))
    average = Average(16, 4000, mixed=False)
    for batch in range(16):
        average.add(batch, values[batch // 2])
    mean, error = average.mean()
    assert error == approx(stats.sem(values))
    assert (np.abs(mean) < stats.t.ppf(0.975, 7) * error).mean() == approx(0.95, abs=0.012)


def test_one_chain_that_outweighs_the_rest_does_not_hide_the_spread():
    average = Average(8, 1, mixed=False)
    for batch in range(8):
        average.add(batch, float(batch < 2), np.array([30.0 * (batch < 2)]))
    assert average.mean()[1] == approx(0.75) and average.log_mean_weight()[1] > 20


def test_a_longer_run_is_advised_only_while_chains_cross(made_up, stuck):
    slow = np.array([[0], [0], [1], [1]]).repeat(200, axis=1)
    slow[0, 100:110] = 1
    crossing, stopped = made_up(slow), made_up(slow, "modes")
    assert not crossing.diagnostics.modes_agree and not crossing.in_separate_modes
    assert "--max-sweeps" in text_of(crossing) and "stable_findings" not in text_of(crossing)
    for fit in (stuck, stopped):
        assert fit.in_separate_modes and "--max-sweeps" not in text_of(fit)
        with pytest.warns(cc.ConvergenceWarning, match="stable_findings"):
            cc.impute(fit)
    assert not made_up([0, 0], "modes").in_separate_modes
