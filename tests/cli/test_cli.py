"""The command-line contract."""

import json
from pathlib import Path

import numpy as np
import pytest
from folders import ROOT
from typer.testing import CliRunner

from ppl_crosscat.cli.main import app

EXAMPLE = ROOT / "models/my_crosscat.py"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def strict_json(*words):
    return json.loads(run(*words, "--json").stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize("method", ["mcmc", "exact"])
def test_fit_prints_the_contracts_keys(method):
    result = strict_json("fit", "bugs_3_2", "--method", method, "--seed", 3)
    assert result["objects"][0] == "bug1" and result["features"][-1] == "legs"
    assert result["best"]["log_joint"] == pytest.approx(-41.510828)
    assert result["best"]["systems"][1] == {
        "features": ["antenna", "feet", "legs"],
        "categories": [["bug1", "bug2", "bug4", "bug7"], ["bug3", "bug5", "bug6", "bug8"]],
    }
    assert sum(result["n_systems"].values()) == pytest.approx(1) and "2" in result["n_systems"]
    assert np.shape(result["same_system"]) == (6, 6) and np.shape(result["same_category"]) == (8, 8)
    assert result["diagnostics"]["converged"] is True
    assert result["seconds"]["compile"] >= 0 and result["seconds"]["sampling"] > 0
    assert "reconstruction" in result["table"]["note"]


def test_same_category_is_left_out_above_500_objects():
    Path("long.csv").write_text("a,b\n" + "0,1\n" * 501)
    assert "same_category" not in strict_json(
        "fit", "long.csv", "--model", "independent", "--method", "exact", "--draws", 1
    )


def test_fit_prints_systems_for_people():
    text = run("fit", "bugs_3_2", "--set", "delta=0.2", "--set", "alpha = 0.6").stdout
    assert "crosscat(alpha=0.6, delta=0.2)" in text and "Converged" in text
    assert "most telling: antenna, feet, legs\n  - bug1, bug2, bug4, bug7" in text


@pytest.mark.parametrize(
    ("options", "status"),
    [([], 0), (["--method", "exact"], 0), (["--draws", 30], 1), (["--chains", 1], 1)],
)
def test_diagnose_exits_by_the_verdict(options, status):
    assert run("fit", "bugs_3_2", "--out", "fit.nc", *options).exit_code == 0
    assert run("diagnose", "fit.nc").exit_code == status
    assert strict_json("diagnose", "fit.nc")["converged"] is (status == 0)


def test_a_model_comes_from_a_file_and_may_print():
    Path("mine.py").write_text(
        "import ppl_crosscat as cc\nprint('loading')\n"
        "def one(table): cc.single_system(table)\n"
        "def two(table, alpha): cc.crosscat(table, alpha)\n"
    )
    result = strict_json("fit", "bugs_2", "--method", "exact", "--model", "mine.py:one")
    assert result["log_evidence"] == pytest.approx(-34.048949)
    assert "it defines one, two" in run("fit", "bugs_2", "--model", "mine.py").stderr
    assert "'alpha'" in run("fit", "bugs_2", "--model", "mine.py:two").stderr


def test_compare_prints_the_contracts_keys_and_sets_what_each_model_takes():
    words = "compare", "bugs_3_2", "independent", EXAMPLE, "single_system", "--set", "alpha=0.5"
    result = strict_json(*words, "--folds", 3, "--plot", "plot.png")
    rows = {row["model"]: row for row in result["models"]}
    assert set(rows) == {"independent", str(EXAMPLE), "single_system"}
    assert rows["single_system"]["log_evidence"] == pytest.approx(-38.330990)
    assert all(
        (r["error"], r["method"], r["reliable"]) == (0, "exact", True) for r in rows.values()
    )
    assert {row["model"] for row in result["cross_validation"]} == set(rows)
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert "log Bayes factor" in run(*words).stdout


def test_sweep_prints_a_row_for_each_point_and_model():
    words = "sweep", "bugs_2", "crosscat", "single_system", "--over", "alpha=0.5,2"
    rows = strict_json(*words, "--plot", "plot.svg")["results"]
    assert [(row["alpha"], row["model"]) for row in rows[:2]] == [(0.5, words[2]), (0.5, words[3])]
    assert rows[0]["log_bayes_factor"] == pytest.approx(-34.853216 + 34.048949, abs=1e-5)
    assert len(rows) == 4 and "-0.80" in run(*words).stdout


def test_a_name_outside_the_outputs_encoding_is_escaped():
    Path("cats.csv").write_text("name,猫\ncat,1\n", encoding="utf-8")
    result = CliRunner(charset="cp1252").invoke(app, ["fit", "cats.csv", "--method", "exact"])
    assert result.exit_code == 0 and "\\u732b" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit nowhere.csv", "no file or built-in table"),
        ("fit bad.csv", "row 'b', column 'x': 2 cannot come from BetaBernoulli"),
        ("fit .", "Cannot read"),
        ("fit bugs_2 --set alpha", "NAME=VALUE"),
        ("fit bugs_2 --set alpha=-1", "positive"),
        ("fit bugs_2 --set beta=1", "no argument 'beta'"),
        ("fit bugs_2 --model none.py", "no model file"),
        ("fit bugs_2 --model bad.py", "SyntaxError"),
        ("fit bugs_2 --chains 0", "chains must be"),
        ("fit bugs_2 --out no/fit.nc", "does not exist"),
        ("fit bugs_2 --out bad.csv", "Will not replace"),
        ("fit animals --method exact", "too large"),
        ("fit bugs_2 --set alpha={[1]}", "positive"),
        ("compare bugs_2 crosscat crosscat", "both named"),
        ("compare bugs_2 independent --set alpha=1", "None of the models has"),
        ("compare animals crosscat --method exact", "too large"),
        ("compare animals crosscat none.py", "no model file"),
        ("compare animals crosscat --chains 2", "at least 3"),
        ("compare animals crosscat --target-error 0", "target_error must"),
        ("compare animals crosscat --folds 1", "folds must"),
        ("compare animals crosscat --plot bad.csv", "end its name"),
        ("sweep bugs_2 crosscat independent --over alpha=1,(2,3)", "must be numbers"),
        ("sweep bugs_2 crosscat independent --over error=1,2", "also a column"),
        ("compare bugs_2 crosscat --max-sweeps 0", "max_sweeps must"),
        ("sweep bugs_2 crosscat", "at least two"),
        ("sweep animals crosscat independent --over alpha=1,0", "positive"),
        ("sweep bugs_2 crosscat independent --over alpha=a,b", "must be numbers"),
        ("sweep bugs_2 crosscat independent --over alpha=1,2 --set alpha=1", "both set and swept"),
        ("fit bugs_2 --model hierarchical --method exact", "no sites of its own"),
        ("check crosscat --set alpha=0", "positive"),
        ("check crosscat --set beta=1", "no argument 'beta'"),
        ("simulate bugs_2 --tables 0", "tables must be"),
        ("simulate bugs_2 --out a.txt", "end its name"),
        ("diagnose bad.csv", "not a saved fit"),
        ("diagnose none.nc", "no saved fit"),
    ],
)
def test_bad_input_exits_2_with_a_message(words, message):
    Path("bad.csv").write_text("name,x,y\na,1,0\nb,2,1\n")
    Path("bad.py").write_text("def (")
    result = run(*words.split())
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
