"""The examples of the manual run, and give the right answers."""

import json
import math
import re
import runpy
import warnings

import numpy as np
import oracle
import pytest
from folders import ROOT, TESTS
from pytest import approx

import ppl_crosscat as cc

PAGES = [p for p in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if "```python" in p.read_text()]
BUGS = json.loads((TESTS / "reference/exact.json").read_text())["bugs_3_2"]
EVIDENCE = {model: known["log_evidence"] for model, known in BUGS.items()}
BEST = approx(BUGS["crosscat"]["best_log_joint"])


def shows(printed, *numbers):
    """Whether each is printed, to at least two decimals."""
    shown = np.array(re.findall(r"-?\d+\.\d\d+", printed), float)
    return all(np.abs(shown - number).min() <= 0.005 for number in numbers)


def readme(printed, fit, **_):
    assert printed.startswith("Converged") and fit.best.log_joint == BEST
    assert shows(printed, *EVIDENCE.values())


def accounts(printed, fit, sorts, **_):
    assert shows(printed, *EVIDENCE.values(), fit.top_sorts(1)[0].probability)
    assert shows(printed, *cc.simplicity("bugs_2", sorts)["bits"])


def architecture(printed, **_):
    rates = json.loads(re.sub(r"np\.float64|[()]", "", printed.splitlines()[0]).replace("'", '"'))
    assert list(rates) == ["gibbs_objects", "metropolis_features"]
    assert all(0.01 < rate < 1 for rate in rates.values())


def checking(result, prior, posterior, data, **_):
    assert result.passed and len(result.findings) > 3 and prior.cells.shape == (100, 8, 6)
    assert posterior.kind == "posterior" and data.posterior_predictive["cells"].shape[-1] == 48


def comparing(printed, comparison, sweep, held_out, **_):
    assert comparison.ranking()["log_evidence"][:2].to_dict() == approx(EVIDENCE)
    usual = sweep.results.query("alpha == 0.5 and delta == 0.25")
    assert usual.set_index("model")["log_evidence"].to_dict() == approx(EVIDENCE)
    assert held_out.pointwise.shape == (48, 3) and shows(printed, *held_out.ranking()["elpd"])


def convergence(printed, fit, found, **_):
    assert sorted(name for group in found.groups for name in group) == sorted(fit.table.features)
    assert not fit.diagnostics.converged and "Not converged" in printed
    assert "same_system[tail, legs]" in printed


def editing(printed, fit, **_):
    assert shows(printed, EVIDENCE["crosscat"]) and "alpha: NUTS" in printed
    assert "('object1', 'object2'), ('object3', 'object4')" in printed
    assert fit.diagnostics.converged


def evidence(result, **_):
    assert result.reliable and abs(result.log_evidence - EVIDENCE["crosscat"]) < 3.5 * result.error


def extending(printed, fit, **_):
    mean, error = fit.diagnostics.quantities.loc["x", ["mean", "mcse"]]
    assert "Converged" in printed and abs(mean) < 4 * error


def fitting(printed, fit, exact, longer, **_):
    assert fit.best.log_joint == BEST and shows(printed, fit.best.log_joint, exact.log_evidence)
    assert len(exact.n_systems()) == 2 and longer.settings.draws == fit.settings.draws + 500


def generalization(strong, rivalled, **_):
    similarities = np.exp(-8 * np.abs(np.subtract.outer([0.3, 0.6, 0.8], [0.4, 0.5, 0.55, 0.9])))
    assert rivalled.probability == approx(similarities[:, :3].sum(1) / similarities.sum(1))
    assert 1 > strong.probability[1] > strong.probability[0] > strong.probability[2] > 0


def hypotheses(printed, table, mine, **_):
    best = cc.fit(table, mine, {"delta": 0.1}, method="exact").best_draw
    solution = oracle.solution(best.systems, best.categories)
    expected = oracle.log_joint(table.values, *solution, alpha_categories=1.0, delta=0.1)
    assert shows(printed, expected) and "(10, 8, 6) (100, 8, 6)" in printed


def large_tables(printed, fit, **_):
    assert printed.strip() == "[(20, 3), (20, 3)]" and "blocked Gibbs" in fit.settings.path[0]


def long_runs(printed, **_):
    assert shows(printed, *EVIDENCE.values())


def people(result, ranked, simulated, **_):
    assert ranked.ranking().index[0] == "crosscat"
    copied = cc.compare("bugs_3_2", ["crosscat"], {"noise": 0}, sorts=simulated)
    assert copied.evidence["crosscat"].log_evidence > ranked.evidence["crosscat"].log_evidence
    assert result.correlations.loc["categories", "r"].idxmax() == "crosscat"
    assert result.correlations.loc[("pairs", "crosscat"), "r"] > 0.9


def general(fit, **_):
    cells, total, first_two = fit.table.values, 0.0, 0.0
    for sort in (sort for sort in oracle.partitions(8) if max(sort) < 3):
        weight = math.perm(3, max(sort) + 1) * math.prod(map(math.factorial, np.bincount(sort)))
        weight *= math.exp(sum(oracle.log_feature(column, sort, 0.25) for column in cells.T))
        total, first_two = total + weight, first_two + weight * (sort[0] == sort[1])
    assert fit.diagnostics.converged
    assert fit.same_category().iloc[0, 1] == approx(first_two / total, abs=0.05)


def pictures(folder, **_):
    assert (folder / "solution.pdf").read_bytes().startswith(b"%PDF")
    assert all(word in (folder / "fit.html").read_text() for word in ("Converged", "bug8", "<img"))


def questions(answers, cells, folder, **_):
    each = [cc.evidence(cells.fillna(value)).log_evidence for value in (0, 1)]
    (row,) = answers.itertuples()
    assert abs(row.chances[1] - 1 / (1 + np.exp(each[0] - each[1]))) < 5 * row.error
    assert cc.read_table(folder / "filled.csv").observed.all()


def tables(printed, table, **_):
    assert table.types()["type"].tolist() == ["binary", "binary", "number"]
    assert printed.count("ordinal") == 3


def trials(fit, trials, **_):
    theta = fit.traits()["theta"].groupby(trials.cover_stories()).mean()
    assert theta.to_dict() == approx({"strong": 0.7, "weak": 0.2}, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.name)
def test_the_examples_of_a_page_give_the_right_answers(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    # The pages say where ArviZ warns.
    with warnings.catch_warnings(action="ignore"):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    globals()[page.stem.lower()](**names, printed=capsys.readouterr().out, folder=tmp_path)


def test_the_api_page_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert page.strip() == (ROOT / "docs/api.md").read_text().strip()
