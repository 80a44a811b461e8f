"""Priors must not peek at the cells: shared scales, ratings, and what is said of the rest."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import variants
from folders import ROOT, TESTS
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import ppl_crosscat as cc

CASES = TESTS / "cases"
MODELS = ROOT / "models"


def scales(source, **options):
    columns = cc.read_table(source, **options).columns.items()
    return {name: (x.kind, x.labels or x.levels) for name, x in columns}


def test_items_of_one_questionnaire_share_its_scale():
    assert set(scales(CASES / "likert_18.csv").values()) == {("ordinal", tuple(range(1, 8)))}


@pytest.mark.parametrize("name", ["coded_one_two", "one_complete_row"])
def test_one_and_two_are_as_zero_and_one(name):
    table = cc.read_table(CASES / f"{name}.csv")
    coded, plain = (cc.fit(x, method="exact", draws=1) for x in (table, table.values - 1))
    assert coded.log_evidence == approx(plain.log_evidence)
    found = cc.impute(coded)["probability"]
    assert found.to_numpy() == approx(cc.impute(plain)["probability"].to_numpy())
    if name == "coded_one_two":
        assert found.item() == approx(0.91, abs=0.005)
        assert set(cc.sample_objects(coded, 200)["q2"]) == {1, 2}
    else:
        assert coded.log_evidence == approx(-6.43, abs=0.005)


def test_the_leuven_ratings_are_from_0_to_4(public_data):
    files = sorted(public_data.glob("leuven/*_features.csv"))
    found = {scale for file in files for scale in scales(file).values()}
    assert len(files) == 4 and found == {("ordinal", (0, 1, 2, 3, 4))}


def survey(rng, n, **ranges):
    return pd.DataFrame(
        {x: rng.integers(low, high + 1, size=n) for x, (low, high) in ranges.items()}
    )


def test_other_scales_and_other_codes_stay_apart():
    ranges = {"a": (1, 5), "b": (1, 5), "c": (2, 5), "d": (1, 7), "e": (1, 7)}
    ranges |= {"sex": (1, 2), "smokes": (0, 1), "age": (18, 70)}
    five, seven = (("ordinal", tuple(range(1, end + 1))) for end in (5, 7))
    found = scales(survey(np.random.default_rng(0), 200, **ranges), names=False)
    assert [*found.values()] == [
        *[five] * 3,
        *[seven] * 2,
        ("categorical", (1, 2)),
        ("binary", (0, 1)),
        ("number", ()),
    ]


def test_rare_binary_features_are_not_taken_for_ratings():
    rng = np.random.default_rng(0)
    cells = np.hstack([rng.random((60, 5)) < 0.05, rng.integers(5, size=(60, 8))])
    assert [kind for kind, _ in scales(cells).values()] == ["binary"] * 5 + ["ordinal"] * 8


@given(st.lists(st.tuples(st.integers(-3, 4), st.integers(0, 8)), min_size=2, max_size=8))
def test_a_scale_holds_its_cells_in_any_order_of_columns(ranges):
    named = {f"q{j}": (low, low + span) for j, (low, span) in enumerate(ranges)}
    frame = survey(np.random.default_rng(0), 15, **named)
    table = cc.read_table(frame.to_numpy(float), not_missing=True)
    flipped = cc.read_table(frame.to_numpy(float)[:, ::-1], not_missing=True)
    assert [*table.columns.values()] == [*flipped.columns.values()][::-1]
    for column, cells in zip(table.columns.values(), table.values.T, strict=True):
        assert column.kind == "binary" or column.admits(cells).all()
        assert len(column.levels) != 1


def test_the_built_in_model_gains_nothing_over_the_true_scale():
    cells = np.array([[0, 4, 0], [1, 4, 0], [4, 4, 0], [3, 4, 2], [4, 4, 3], [0, 4, 4]])
    stated = variants.edit(cc.Ordinal(5, 0.25))
    found = cc.compare(cells, {"built in": "crosscat", "stated": stated})
    assert found.verdict.endswith("are level, within the error of the figures.")


def test_the_verdict_names_a_prior_that_only_one_model_takes_from_the_cells():
    def base_rates(table):
        share = table.values.mean(0).clip(0.1, 0.9)
        variants.edit(cc.BetaBernoulli(share, 1 - share))(table)

    fixed = variants.edit(cc.Normal(0, 1))
    verdict = cc.compare(variants.MEASURES, {"usual": "crosscat", "fixed": fixed}).verdict
    assert "usual takes its prior for 'feature1', 'feature2', 'feature3' from the cells" in verdict
    assert "and fixed does not, which flatters usual" in verdict
    both = ["crosscat", MODELS / "mixed_cells.py"]
    assert "flatters" not in cc.compare(variants.MEASURES, both).verdict
    found = cc.sweep("bugs_3_2", [base_rates, "crosscat"], {"alpha": [1]})
    assert "base_rates takes its prior" in cc.describe_sweep(found)


def test_cross_validation_takes_its_priors_from_the_training_cells():
    values = np.array([[0.3, 1.9], [0.8, 2.2], [-2, 1.1], [-1.4, 250.0]])
    result = cc.cross_validate(values, ["crosscat"], folds=2)
    for fold in (0, 1):
        hidden = result.folds.to_numpy().reshape(values.shape) == fold
        training = cc.read_table(np.where(hidden, np.nan, values))
        for cell in np.argwhere(hidden):
            more = training.values.copy()
            more[*cell] = values[*cell]
            both = (cc.evidence(x).log_evidence for x in (replace(training, values=more), training))
            assert result.pointwise["crosscat"].iloc[2 * cell[0] + cell[1]] == approx(
                np.subtract(*both)
            )


def test_columns_of_answers_share_their_labels():
    frame = pd.DataFrame(
        {
            "q1": ["agree", "neutral", "disagree", "agree"],
            "q2": ["Disagree", "Agree", "Agree", "Agree"],
            "q3": ["agree"] * 4,
            "size": ["S", "M", "S", "M"],
            "sex": ["F", "M", "M", "F"],
            "site": ["lab"] * 4,
        },
        list("abcd"),
    )
    table, answers = cc.read_table(frame), ("categorical", ("agree", "disagree", "neutral"))
    assert [*scales(frame).values()] == [
        *[answers] * 3,
        ("binary", ("M", "S")),
        ("binary", ("F", "M")),
        ("binary", ("lab", "not lab")),
    ]
    assert list(table.to_frame(labels=True)["q2"]) == list(frame["q2"].str.lower())
    assert "also allowed in q2, q3" in " ".join(table.remarks)
    assert cc.predict(cc.fit(table, method="exact", draws=1), {})["probability"].max() < 0.95


STATED = pd.DataFrame(
    {
        "q": [2, 3, 3, None],
        "r": [1, 2, 1, 2],
        "how": ["High", "low", "low", None],
        "age": [30, 41, 25, 52],
    },
    list("abcd"),
)


@pytest.mark.parametrize("five", ["1..5", (1, 5), range(1, 6), "1<2<3<4<5"])
def test_a_scale_can_be_stated(five):
    expected, words = ("ordinal", (1, 2, 3, 4, 5)), ["low", "mid", "high"]
    found = scales(STATED, scale=five, types={"how": words})
    assert [*found.values()] == [expected, expected, ("ordinal", tuple(words)), ("number", ())]
    assert scales(STATED, types={"q": five})["q"] == expected
    table = cc.read_table(STATED, scale="low<mid<high")
    np.testing.assert_equal(table.to_frame()["how"].to_numpy(), [2, 0, 0, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"q": "3..7"}}, "not on the scale 3, 4.*\n.*row 'a', column 'q': '2'"),
        ({"types": {"how": "ordinal"}}, "The scale of 'how' is not known"),
        ({"types": {"age": "ordinal"}}, "The scale of 'age' is not known"),
        ({"scale": "5..1"}, "must be the ends of a scale"),
        ({"scale": 7}, "must be the ends of a scale"),
        ({"scale": "5..9"}, "No column has all its cells on the scale"),
    ],
)
def test_a_scale_that_does_not_fit_is_refused(options, message):
    with pytest.raises(cc.InputError, match=message):
        cc.read_table(STATED, **options)


def test_a_type_that_is_asked_for_shares_the_scale_too():
    types = dict.fromkeys(["q1", "q3"], "categorical") | {"q5": "ordinal"}
    found, seven = scales(CASES / "likert_18.csv", types=types), tuple(range(1, 8))
    assert [found[name] for name in types] == [(kind, seven) for kind in types.values()]


def test_a_categorical_keeps_its_declared_levels(tmp_path):
    frame = pd.DataFrame(
        {
            "site": pd.Categorical([10, 30, 30, None], [10, 20, 30, 40]),
            "pet": pd.Categorical(["dog", "cat", "dog", "dog"], ["rat", "dog", "cat"]),
            "how": pd.Categorical(["low", "high", "low", "low"], ["low", "mid", "high"], True),
            "flag": pd.Categorical(["yes", "no", "no", "no"]),
        },
        list("abcd"),
    )
    assert [*scales(frame).values()] == [
        ("categorical", (10, 20, 30, 40)),
        ("categorical", ("cat", "dog", "rat")),
        ("ordinal", ("low", "mid", "high")),
        ("binary", (0, 1)),
    ]
    cc.fit(frame, method="exact", draws=1).save(tmp_path / "fit.nc")
    found = cc.predict(cc.load(tmp_path / "fit.nc"), {"pet": "rat", "how": "mid"})
    assert list(found.iloc[0].chances) == [10, 20, 30, 40]
    assert not cc.evidence(frame).priors_from_cells


def test_codes_stated_out_of_order_keep_that_order():
    frame = pd.DataFrame({"a": [1, 1, 3, 2, 2, None], "b": [1, 3, 1, 2, 2, 1]}, list("uvwxyz"))
    recoded = cc.evidence(cc.read_table(frame.replace({2: 3, 3: 2}), scale="1..3")).log_evidence
    declared = frame.astype(pd.CategoricalDtype([1, 3, 2], ordered=True))
    for table in (cc.read_table(frame, scale=[1, 3, 2]), cc.read_table(declared)):
        assert cc.evidence(table).log_evidence == approx(recoded)
    fit = cc.fit(table, method="exact", draws=1)
    assert list(cc.predict(fit, {"a": 3}).iloc[0].chances) == ["1", "3", "2"]


@pytest.mark.parametrize("other", [(0, 10), (0, 5), (0, 4)])
def test_one_column_does_not_stretch_the_scale_of_many(other):
    frame = survey(np.random.default_rng(0), 30, **dict.fromkeys("abcde", (1, 5)), other=other)
    assert scales(frame, names=False)["a"] == ("ordinal", (1, 2, 3, 4, 5))


@pytest.mark.parametrize(
    ("top", "codes"), [(2, [7, 7, 9, 9]), (5, [8, 8, 9, 9]), (5, [8, 8]), (5, [-1, -1, -2, -2])]
)
def test_several_codes_past_a_scale_are_refused(top, codes):
    column = [*range(1, top + 1)] * 20 + codes
    frame = pd.DataFrame({"a": column, "b": column[::-1]})
    with pytest.raises(cc.InputError, match="look like codes for missing"):
        cc.read_table(frame, names=False)
    assert scales(frame, names=False, missing=codes)["a"][1] == tuple(range(1, top + 1))


def test_a_number_that_never_varies_is_left_out():
    frame = cc.read_table("bugs_3_2").to_frame().assign(progress=100)
    assert cc.read_table(frame).left_out == {"progress": "always the same number"}
    assert "progress" in cc.read_table(frame, types={"progress": "number"}).features
