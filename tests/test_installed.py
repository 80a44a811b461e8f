"""The product as users get it: installed outside the checkout, with its docs and notebooks."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ppl_crosscat as cc

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert str(site) in run(
        sys.executable, "-c", "import ppl_crosscat; print(ppl_crosscat)", **away
    )
    assert "2 systems, log joint -41.51" in run(
        site / "bin/ppl-crosscat", "fit", "bugs_3_2", **away
    )


def test_the_kemp_animals(public_data):
    table = public_data / "kemp_animals/animals.csv"
    comparison = cc.compare(table, ["crosscat", "single_system"], max_sweeps=16_000)
    first, second = comparison.evidence.values()
    assert first.fit.best.log_joint > -1465
    # The independent figures are lower bounds, known to one decimal.
    assert first.lower_bound > -1425 and round(second.lower_bound, 1) >= -1479.3
    assert comparison.verdict.startswith("crosscat leads")


def test_the_benchmarks_of_prediction_run(public_data):
    script = ROOT / "inference/imputation.py"
    output = run(sys.executable, script, "zoo", "--without-lace", "--sweeps", "100")
    # Guessing each column's commonest value gets about 0.3 wrong.
    assert float(re.search(r"labels \| (\S+)", output)[1]) < 0.2
    output = run(
        sys.executable, ROOT / "inference/density.py", "nltcs", "--sweeps", "10", "--first"
    )
    # Independent features score about -9.2.
    assert -6.3 < float(re.search(r"test (\S+)", output)[1]) < -5.9


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs(path, tmp_path):
    jupyter = Path(sys.executable).with_name("jupyter-execute")
    run(jupyter, path, "--output", tmp_path / "done", cwd=tmp_path)
    cells = json.loads((tmp_path / "done.ipynb").read_text())["cells"]
    assert any(cell.get("outputs") for cell in cells)


def test_the_benchmark_against_stock_numpyro_runs():
    output = run(sys.executable, ROOT / "inference/stock_numpyro.py", "--sweeps", "100")
    ours, stock = map(float, re.findall(r"mean log joint (\S+),", output))
    # The log joint has a standard deviation near 10, and stock makes 100 effective draws.
    assert ours == pytest.approx(stock, abs=4)


def test_the_benchmarks_of_large_tables_run():
    """Lace is left out, as it needs an environment of its own."""
    side = sys.executable, ROOT / "inference/speed/our_side.py"
    assert json.loads(run(*side, "1000x100", "0", "60", "ppl_crosscat"))["recovered"]
    output = run(sys.executable, ROOT / "inference/large_tables.py", "sweeps", "3000")
    assert float(re.search(r"lowest index (\S+)", output)[1]) > 0.9


def test_the_benchmark_of_real_tables_runs_and_resumes(tmp_path):
    """Lace and the baseline are left out, as they need environments of their own."""
    results = tmp_path / "runs.jsonl"
    words = sys.executable, ROOT / "inference/real_tables.py", "bugs_3_2", "--results", results
    words += "--sides", "checkout", "--seeds", "1"
    run(*words, "--commands", "held_out", "--caches", "empty")
    for caches in (["empty"], ["empty", "repeat"]):
        output = run(*words, "--commands", "compare", "--caches", *caches)
    assert output.count("| 1 of 1 | -37.7 to -37.7, ± 0.00 |") == 2
    held_out, empty, repeat = map(json.loads, results.read_text().splitlines())
    assert held_out["answer"]["converged"] and 0 <= held_out["answer"]["labels"] < 0.5
    assert empty["newly_cached"] > repeat["newly_cached"] == 0


def test_the_mixing_benchmark_runs():
    script = ROOT / "inference/mixing.py"
    output = run(sys.executable, script, "evidence", "planted", "--seeds", "1")
    assert float(re.search(r"(-\d+\.\d+) ±", output)[1]) == pytest.approx(-1187.29, abs=0.3)
    assert "local" in run(sys.executable, script, "moves", "bugs_3_2", "--sweeps", "1000")


def test_the_calibration_study_runs():
    study = sys.executable, ROOT / "inference/calibration.py", "--objects", "6", "--features", "6"
    covered = re.search(r"(\d+) of 6 within", run(*study, "errors", "--tables", "6"))
    # At 95% coverage, three misses in six have a chance of 0.2%.
    assert int(covered[1]) >= 4
    output = run(*study, "recovery", "--tables", "90")
    assert float(re.search(r"p = (\S+)", output)[1]) > 0.001


def test_a_users_own_move_is_validated():
    right, wrong = run(sys.executable, ROOT / "inference/own_move.py").split("Check of")[1:]
    assert "Passed" in right and "FAIL The move without_hastings_term" in wrong


def test_the_benchmark_of_ratings_runs(public_data):
    script = ROOT / "inference/ratings.py"
    output = run(sys.executable, script, "instruments_category", "--sweeps", "40")
    unordered, ordered = map(float, re.findall(r"\| (-\d\.\d+) (?=\|)", output))
    assert min(unordered, ordered) > -math.log(5)


def test_the_benchmark_of_edits_runs():
    output = run(sys.executable, ROOT / "inference/edits.py", "speed", "--only", "Normal")
    assert re.search(r"Normal +\d", output)


def test_the_claims_that_need_no_public_data_are_as_documented(tmp_path):
    study = ROOT / "inference/papers/cross_categorization.py"
    found = run(sys.executable, study, tmp_path, "bugs", "dimensions", "limits")
    assert found.strip() in (ROOT / "docs/claims.md").read_text()
    assert len(list(tmp_path.glob("*.png"))) == 7


def test_the_benchmark_of_accounts_runs():
    assert (
        run(sys.executable, ROOT / "inference/accounts.py", "--table", "bugs_3_2").count(
            "Converged"
        )
        == 7
    )


def test_the_study_of_sampling_assumptions_runs(public_data, tmp_path):
    study = ROOT / "inference/papers/sampling_assumptions.py"
    found = run(sys.executable, study, tmp_path, "predictions", "means")
    assert (
        "**no**" not in found
        and found.split("\n\n## ")[0] in (ROOT / "docs/sampling_study.md").read_text()
    )
    errors = dict(re.findall(r"\| (mixed, \w+|gcm) \| (\S+) ", found))
    assert min(errors, key=lambda name: float(errors[name])) == "mixed, bounded"


def test_a_simulated_effect_is_recovered():
    output = run(
        sys.executable,
        ROOT / "inference/experiments.py",
        "hierarchy",
        "--participants",
        "24",
        "--draws",
        "300",
    )
    low, high, true = map(float, re.search(r"\((\S+) to (\S+)\), truly (\S+)", output).groups())
    # Twice the 90% interval is about 3.3 standard deviations.
    assert abs((low + high) / 2 - true) < high - low < 0.6


def test_the_published_errors_on_novelty_are_reproduced(public_data):
    output = run(sys.executable, ROOT / "inference/novelty.py", "--no-evidence")
    assert re.findall(r"SSE (\S+)", output) == [
        "1.138",
        "0.039",
        "0.030",
        "1.147",
        "0.030",
        "0.027",
    ]
