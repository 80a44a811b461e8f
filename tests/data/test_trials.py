"""Reading trials, and the analyses that need no sampler. Every participant here is simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import ppl_crosscat as cc
from ppl_crosscat.data import design

TRIALS = "participant,block,x,response\nann,1,10,0\nann,2,50,1\nann,2,70,\n"
TRIALS += "bob,1,90,0.75\nbob,2,80,0.25\n"
EXAMPLES = "block,category,x\n1,target,40\n1,target,60\n"
EXAMPLES += "2,target,40\n2,target,60\n2,target,45\n2,other,85\n"


def read(folder, trials=TRIALS, examples=EXAMPLES, **options):
    (folder / "trials.csv").write_text(trials)
    (folder / "examples.csv").write_text(examples)
    return cc.read_trials(
        folder / "trials.csv", folder / "examples.csv", **{"stimulus_range": (0, 100), **options}
    )


@pytest.mark.parametrize(
    ("trials", "examples", "options"),
    [
        (TRIALS, EXAMPLES, {}),
        (TRIALS.replace(",", ";").replace(".", ","), EXAMPLES.replace(",", "\t"), {}),
        (
            "Pilot\n\nSubject,Block,Stimulus,Rating" + TRIALS[28:].replace("ann,2", "Ann,2.0"),
            EXAMPLES.upper(),
            {},
        ),
        (TRIALS.replace("0.", "").replace("50,1", "50,100").replace("70,", "70,NA"), EXAMPLES, {}),
        (
            "participant,block,x,response\nann,1,10,0%\nann,2,50,100 "
            "%\nann,2,70,\nbob,1,90,75%\nbob,2,80,25%\n",
            EXAMPLES,
            {},
        ),
        (
            "participant,block,x,response\nann,1,10,1\nann,2,50,5\nann,2,70,\nbob,1,90,4\nbob,2,80,2\n",
            EXAMPLES,
            {"response_range": (1, 5)},
        ),
        (
            TRIALS,
            "block,category,x\n2,blue,45\n2,red,85\n1,blue,40\n1,blue,60\n",
            {"cumulative": True, "target": "Blue"},
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, trials, examples, options):
    found = read(tmp_path, trials, examples, **options)
    assert found.frame[["x", "response", "seen"]].to_numpy().tolist() == [
        [0.1, 0, 0],
        [0.5, 1, 1],
        [0.9, 0.75, 0],
        [0.8, 0.25, 1],
    ]
    assert found.examples == (((0.4, 0.6), ()), ((0.4, 0.45, 0.6), (0.85,)))
    assert found.participants == ("ann", "bob") and "left out: 1" in found.remarks[-1]


@pytest.mark.parametrize(
    ("trials", "examples", "message"),
    [
        (
            TRIALS.replace("90", "190"),
            EXAMPLES,
            r"trials.csv: Column 'x' must be from 0 to 100.*\n  line 5: '190'",
        ),
        (TRIALS, EXAMPLES.replace("85", "-5"), r"(?s)examples.csv.*line 7"),
        (
            TRIALS.replace("0.75", "75") + "bob,2,5,0.1\n" * 9,
            EXAMPLES,
            r"response range.*\n  line 5: '75'",
        ),
        (TRIALS.replace("0.75", "7").replace("0.25", "2"), EXAMPLES, "response range"),
        (TRIALS.replace("0.75", "most"), EXAMPLES, "must have numbers:\n  line 5"),
        (TRIALS.replace("bob,2", "bob,3"), EXAMPLES, "matches no examples.*\n  line 6"),
        (TRIALS.replace("block", "phase"), EXAMPLES, "differ by 'block'"),
        (TRIALS, "block,x\n1,40\n2,45\n2,60\n", "cumulative"),
        (TRIALS, EXAMPLES.replace("1,target,60", ",target,60"), "not be empty in the table of"),
        (TRIALS, "block,x\nearly,40\nlate,40\n", "order of the blocks"),
        (TRIALS.replace("50,1", "50,90"), EXAMPLES, "0 to 1 among others in percent"),
        (TRIALS, EXAMPLES.replace("target", "blue"), "named as the target"),
        (TRIALS.replace("response", "answer"), EXAMPLES, "no column 'response'"),
    ],
)
def test_bad_trials_are_reported(tmp_path, trials, examples, message):
    with pytest.raises(cc.InputError, match=message):
        read(tmp_path, trials, examples)


@settings(max_examples=120)
@given(st.booleans(), st.integers(0, 90), st.integers(0, 9), st.text(',;\n"a1 %.', max_size=5))
def test_no_damage_gives_a_traceback(tmp_path_factory, first, at, gone, put):
    texts = [
        text[:at] + put + text[at + gone :] if damaged else text
        for text, damaged in ((TRIALS, first), (EXAMPLES, not first))
    ]
    try:
        assert read(tmp_path_factory.getbasetemp(), *texts).frame["response"].between(0, 1).all()
    except cc.InputError as error:
        assert str(error)


def test_the_built_in_design_is_the_published_one(public_data):
    keys = ["task", "block", "category", "x"]
    published = pd.read_csv(public_data / "vong2013/training_stimuli.csv").sort_values(keys)
    ours = design.design_examples().sort_values(keys)
    pd.testing.assert_frame_equal(*(x.reset_index(drop=True) for x in (ours, published)), atol=0.01)
    points = (
        design.design_trials(list("abc")).drop_duplicates(["task", "x"]).sort_values(["task", "x"])
    )
    labels = pd.read_csv(public_data / "vong2013/test_points.csv").sort_values(["task", "x_label"])
    assert points["x"].to_numpy() == pytest.approx(labels["x_label"].to_numpy(), abs=0.5)


@pytest.fixture(scope="module")
def experiment():
    traits = {
        "theta": {"strong": 1.0, "weak": 0.0},
        "phi": 1,
        "low": 0,
        "high": 1,
        "tau": 200,
        "epsilon": 1e-4,
    }
    return cc.simulate_experiment("mixed_sampling", traits, participants=36)


def test_a_simulated_experiment_follows_the_design_and_the_learner(experiment):
    trials = experiment.trials
    assert (trials.frame.groupby("participant").size() == 99).all() and "simulated" in repr(trials)
    assert (experiment.truth["theta"] == (trials.cover_stories() == "strong")).all()
    own = trials.where(task="two_lower", block=3, condition="strong")
    means, seen = own.frame.groupby("x")["response"].mean(), trials.examples[own.frame["seen"][0]]
    mode = cc.generalize(seen.target, means.index, "strong_sampling", other=seen.other).probability
    # Six ratings have a standard error of at most 0.015.
    assert means.to_numpy() == pytest.approx((1 + 200 * mode) / 202, abs=0.06)


def test_first_against_last(experiment):
    found = cc.first_against_last(experiment.trials)
    frame = experiment.trials.where(task="one_category", condition="strong").frame
    means = frame[~frame["x"].isin([0.47, 0.51])].pivot_table("response", "participant", "block")
    test = stats.ttest_rel(means["1"], means["3"], alternative="greater")
    assert found.loc[
        ("one_category", "strong"), ["t", "df", "p_tighter"]
    ].tolist() == pytest.approx([test.statistic, 17, test.pvalue])
    mixed = experiment.trials.frame.sample(frac=1, random_state=1)
    mixed = replace(experiment.trials, frame=mixed.assign(block="block " + mixed["block"]))
    pd.testing.assert_frame_equal(cc.first_against_last(mixed), found)
    assert test.statistic > 10 and found.xs("weak", level="condition")["p"].min() > 1e-3


def test_exclusion(experiment):
    frame = experiment.trials.to_frame()
    frame.loc[
        (frame["participant"] == "simulated_01") & (frame["task"] == "one_category"), "response"
    ] = 0.5
    frame.loc[
        (frame["participant"] == "simulated_02") & (frame["x"] == 69) & (frame["block"] == "1"),
        "response",
    ] = 0.95
    trials = cc.read_trials(frame, "vong2013")
    kept, checks = cc.exclude(trials)
    assert (checks["checks"] == 6).all() and checks.index[checks["excluded"]].tolist() == [
        ("simulated_01", "one_category")
    ]
    assert len(kept.frame) == len(frame) - 66
    assert len(cc.exclude(trials, failing="any").kept.frame) == len(frame) - 99


def test_beta_regression_matches_a_direct_fit_and_its_errors_are_calibrated():
    rng, group = np.random.default_rng(0), np.arange(120) % 2
    mean = special.expit(0.4 - 0.9 * group)
    samples = rng.beta(5 * mean, 5 * (1 - mean), (150, 120))
    fits = [cc.beta_regression(y, np.where(group, "weak", "strong")) for y in samples]
    z = [(fit["estimate"].iloc[1] + 0.9) / fit["error"].iloc[1] for fit in fits]
    assert stats.kstest(z, "norm").pvalue > 1e-3

    def cost(b):
        mean = special.expit(b[0] + b[1] * group)
        return -stats.beta.logpdf(samples[0], mean * np.exp(b[2]), (1 - mean) * np.exp(b[2])).sum()

    direct = optimize.minimize(cost, [0, 0, 1], method="Nelder-Mead", tol=1e-8).x
    assert fits[0]["estimate"].to_numpy() == pytest.approx(direct, abs=1e-5)
    assert np.isfinite(
        cc.beta_regression([0, 0.2, 0.4, 1, 0.9, 0.5], list("aaabbb")).loc["b - a"]
    ).all()
