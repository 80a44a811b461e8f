"""The comparison with people. Every participant here is simulated."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app

BUGS = cc.read_table("bugs_3_2")
PAIRS = list(itertools.combinations(range(8), 2))
WIDE = "participant,sort,ant,bee,cow\nA,1,x,x,y\nA,2,1,2,2\nB,1,p,,q\n"
LONG = (
    "participant,sort,object,pile\nA,1,ant,x\nA,1,bee,x\nA,1,cow,y\nA,2,ant,1\nA,2,bee,2\nA,2,cow,2\n"
    "B,1,ant,p\nB,1,cow,q\n"
)


@pytest.fixture(scope="module")
def fits():
    return [cc.fit(BUGS, model, method="exact") for model in ("crosscat", "single_system")]


def simulated(fit, n_people, seed=0):
    sorts, chance = fit.sorts()
    rows = sorts[np.random.default_rng(seed).choice(len(sorts), 2 * n_people, p=chance)]
    return pd.DataFrame(rows, columns=BUGS.objects).assign(participant=np.arange(len(rows)) // 2)


@pytest.fixture(scope="module")
def people(fits):
    return simulated(fits[0], 150)


@pytest.fixture(scope="module")
def result(fits, people):
    return cc.against_people(BUGS, people, fits)


@pytest.mark.parametrize("text", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: (
            "Study:,bugs\n" + text.replace("participant", "participant.id").replace(",,", ",-,")
        ),
        lambda text: "\n".join(f"{i}," * bool(i) + x for i, x in enumerate(text.splitlines())),
        lambda text: text.replace(",", ";"),
        lambda text: "My sorts, 2026\n\n" + text.replace("\n", "\r\n,,,\r\n"),
        lambda text: (
            text.replace("participant", "Subject ID")
            .replace("pile", "PILE")
            .replace("A,2", "a,2.0")
        ),
    ],
)
def test_both_shapes_give_the_same_sorts(tmp_path, text, change):
    (tmp_path / "sorts.csv").write_text(change(text))
    sorts = cc.read_sorts(tmp_path / "sorts.csv")
    assert sorts.piles.tolist() == [[0, 0, 1], [0, 1, 1], [0, -1, 1]]
    assert sorts.objects == ("ant", "bee", "cow") and sorts.participants == ("a", "a", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG + "B,1,cow,p\n", "twice in one sort:\n  line 10"),
        ("participant,object,pile\nA,ant,1\nA,ant,2\n", "add the column 'sort'"),
        ("object,pile\nant,1\n", "there must be 'participant'"),
        (WIDE + ",1,a,b,c\n", "must not be empty or NA:\n  line 5"),
        ("participant,ant,Ant,cow\n1,1,1,1\n", "2 columns are headed 'ant'"),
        ("participant,ant,bee,cow\n", "no rows"),
        ("participant,object,group,category\nA,ant,1,1\n", "could be the column 'pile'"),
        (",ant,bee,cow\nant,1,.5,0\nbee,.5,1,0\ncow,0,0,1\n", "similarity matrix"),
        (WIDE + "C,1,1,2,-99\n", "codes for missing"),
        (WIDE + "Total,4,1,2,3\n", "summary"),
        (WIDE + "B,1,1,2,3\n", "sort twice"),
    ],
)
def test_bad_sorts_are_reported(tmp_path, text, message):
    (tmp_path / "sorts.csv").write_text(text)
    with pytest.raises(cc.InputError, match=message):
        cc.read_sorts(tmp_path / "sorts.csv")


@settings(max_examples=150)
@given(
    st.sampled_from([WIDE, LONG]),
    st.integers(0, 90),
    st.integers(0, 9),
    st.text(',;\n"a1 ', max_size=5),
)
def test_no_damage_gives_a_traceback(tmp_path_factory, text, at, gone, put):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text[:at] + put + text[at + gone :])
    try:
        assert len(cc.read_sorts(path).objects) >= 3
    except cc.InputError as error:
        assert "damaged.csv" in str(error)


def test_the_measures_match_a_direct_count(fits, people, result):
    piles = people[list(BUGS.objects)].to_numpy()
    together = np.array([(piles[:, a] == piles[:, b]).mean() for a, b in PAIRS])
    predicted = [np.array([fit.same_category().iat[pair] for pair in PAIRS]) for fit in fits]
    r = result.correlations["r"]
    assert r["pairs", "single_system"] == pytest.approx(stats.pearsonr(together, predicted[1])[0])

    worst = np.argsort(-np.abs(predicted[0] - predicted[1]).round(12), kind="stable")[:25]
    test = stats.ttest_rel(*(np.abs(each - together)[worst] for each in predicted[::-1]))
    row = result.differences.loc["single_system"]
    assert (row["t"], row["df"], row["p"]) == pytest.approx(
        (test.statistic, 24, test.pvalue), rel=1e-4
    )
    assert row["low"] < row["difference"] < row["high"]

    sorts, chance = fits[0].sorts()
    last = piles.max() + 2
    sizes = [
        [(np.minimum(x.max(1) + 1, last) == k) @ w for k in range(1, last + 1)]
        for x, w in ((piles, np.ones(300)), (sorts, chance))
    ]
    assert r["categories", "crosscat"] == pytest.approx(stats.pearsonr(*sizes)[0])

    table = result.items["sorts"]
    assert table["people"].iloc[:5].tolist() == pytest.approx(
        people[list(BUGS.objects)].value_counts().iloc[:5].to_numpy() / 300
    )
    scores = dict(fits[0].top_sorts(4140))
    assert table["crosscat"].tolist() == pytest.approx(
        [np.log(scores[sort]) for sort in table.index]
    )
    assert r["sorts", "crosscat"] == pytest.approx(table.corr().loc["people", "crosscat"])


def test_the_true_account_reaches_the_ceiling_and_intervals_have_the_right_width(fits):
    groups = [simulated(fits[0], 15, seed) for seed in range(30)]
    runs = [
        cc.against_people(BUGS, x, fits[:1], resamples=100, seed=i) for i, x in enumerate(groups)
    ]
    found = pd.DataFrame([run.correlations.loc["pairs", "crosscat"] for run in runs]).astype(float)
    gaps = found["r"].to_numpy() - [run.ceilings.loc["pairs", "ceiling"] for run in runs]
    assert abs(gaps.mean()) < 4 * stats.sem(gaps)

    (sorts, chance), (first, second) = fits[0].sorts(), np.triu_indices(8, 1)
    predicted, rng = chance @ (sorts[:, first] == sorts[:, second]), np.random.default_rng(1)

    def intervals(piles):
        """By a plain bootstrap, from (groups, 30 sorts, objects): Fisher's z and its margin."""
        people = (piles[..., first] == piles[..., second]).reshape(-1, 15, 2, len(first)).mean(2)
        weights = np.vstack([np.ones(15), rng.multinomial(15, np.full(15, 1 / 15), 400)])
        z = np.arctanh(stats.pearsonr(weights @ people, predicted, axis=-1).statistic)
        return z[:, 0], stats.t.ppf(0.975, 14) * z[:, 1:].std(1, ddof=1) * np.sqrt(15 / 14)

    z, margins = intervals(sorts[rng.choice(len(sorts), (1000, 30), p=chance)])
    # Three standard errors of a share of 1,000 are 0.02.
    assert (np.abs(z - z.mean()) < margins).mean() == pytest.approx(0.95, abs=0.02)
    z, margins = intervals(np.array([group[list(BUGS.objects)] for group in groups]))
    assert np.arctanh(found["r"].to_numpy()) == pytest.approx(z, abs=1e-5)
    ratios = (np.arctanh(found["high"].to_numpy()) - z) / margins
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.08


def test_participants_are_resampled_whole(fits, people, result):
    doubled = cc.against_people(BUGS, pd.concat([people, people]), fits)
    pd.testing.assert_frame_equal(
        doubled.correlations.loc["pairs"], result.correlations.loc["pairs"]
    )


def test_names_are_matched_or_reported(fits, people, result):
    shuffled = people.iloc[:, ::-1].rename(columns=str.upper)
    assert cc.against_people(BUGS, shuffled, fits).correlations.equals(result.correlations)
    slip = people.rename(columns={"bug8": "bugg8"})
    with pytest.raises(cc.InputError, match=r"'bugg8'\. Did you mean 'bug8'"):
        cc.against_people(BUGS, slip, fits)
    fewer = cc.against_people(BUGS, slip, fits, drop_unmatched=True)
    assert "bugg8" in fewer.notes[0] and "bug8" in fewer.notes[1]
    pd.testing.assert_frame_equal(
        fewer.items["pairs"], result.items["pairs"].loc[fewer.items["pairs"].index]
    )


def test_a_fit_to_another_table_is_refused(fits, people):
    with pytest.raises(cc.InputError, match="not of this table"):
        cc.against_people("bugs_3_3", people, fits)


def test_a_rare_sort_gets_no_log_probability_from_draws(people):
    short = cc.fit(BUGS, "subset_attention", draws=25)
    found = cc.against_people(BUGS, people, [short])
    assert np.isnan(found.correlations.loc[("sorts", "subset_attention"), "r"])
    assert "too rare" in found.notes[0] and "(not converged)" in cc.describe_agreement(found)


@pytest.mark.parametrize(
    "change", [lambda x: x, lambda x: 20 * x.where(np.tri(8, k=-1) == 1), lambda x: x * np.tri(8)]
)
def test_a_similarity_matrix_in_any_form(fits, change):
    rated = cc.read_similarity(change(fits[1].same_category()).iloc[:, :])
    found = cc.against_people(BUGS, rated, fits)
    assert found.correlations.loc[("pairs", "single_system"), "r"] == pytest.approx(1)
    assert found.correlations["low"].isna().all()


def test_distances_are_refused(fits):
    with pytest.raises(cc.InputError, match="distances"):
        cc.read_similarity(1 - fits[0].same_category())


def test_the_command(tmp_path, fits, people):
    people.to_csv(tmp_path / "simulated.csv")
    fits[1].save(tmp_path / "$x$.nc")
    words = [
        "people",
        "bugs_3_2",
        tmp_path / "simulated.csv",
        "crosscat",
        "recategorization",
        tmp_path / "$x$.nc",
    ]

    def run(*more):
        return CliRunner().invoke(app, list(map(str, (*words, *more))), catch_exceptions=False)

    found = json.loads(run("--json", "--max-systems", 2).stdout, parse_constant=pytest.fail)
    assert len(found["correlations"]) == 9 and len(found["differences"][0]["pairs"]) == 25
    assert found["settings"]["crosscat"]["max_systems"] == 2
    assert "noise ceiling" in run("--plot", tmp_path / "plot.png").stdout
    assert (tmp_path / "plot.png").stat().st_size and run("--similarity").exit_code == 2


def test_the_kinship_sorts(public_data):
    sorts = cc.read_sorts(public_data / "kinship/sorts.csv")
    assert sorts.piles.shape == (85, 15) and len(set(sorts.participants)) == 85
    assert len(cc.read_similarity(public_data / "leuven/similarity_bird.csv").objects) == 30
