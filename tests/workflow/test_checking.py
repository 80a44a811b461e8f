"""`check` passes right programs and says what is wrong with others; `simulate` draws tables."""

import json
import math
from pathlib import Path

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
import variants
from broken import BLOCKED_MISTAKES
from folders import ROOT
from jax.scipy.special import betaln
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.tables.collapsed.moves import objects

EXAMPLES = sorted((ROOT / "models").glob("*.py"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_is_short_and_public(example):
    text = example.read_text()
    assert len(text.splitlines()) <= 40 and "ppl_crosscat." not in text


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_passes_check(example):
    checked = run("check", example, "--json")
    assert checked.exit_code == 0 and json.loads(checked.stdout)["passed"], checked.stdout
    if example.stem != "learned_hyperparameters":
        return  # `check` has just sampled each, and one is enough for the other commands
    Path("t.csv").write_text("a,b,c,d\n1,1,0,1\n1,1,0,0\n0,1,1,\n0,0,1,1\n0,0,1,0\n")
    assert "System 1" in run("fit", "t.csv", "--model", example, "--draws", 50).stdout
    rows = json.loads(run("compare", "t.csv", example, "crosscat", "--json").stdout)["models"]
    assert all(row["reliable"] and -30 < row["log_evidence"] < -10 for row in rows)


class WrongMarginal(cc.BetaBernoulli):
    def log_marginal(self, totals):
        return betaln(0.35 + totals[0], 0.35 + totals[1]) - betaln(0.35, 0.35)


class NoCoefficients(cc.BetaBinomial):
    def log_constant(self, values):
        return None


class WrongPosterior(cc.GammaPoisson):
    def posterior(self, totals):
        return {"mean": dist.Gamma(self.shape + totals[1], self.rate + 2 * totals[0])}


class WrongShortcut(cc.BetaBinomial):
    def log_predictive(self, totals, cell):
        return self.log_marginal(jnp.broadcast_to(cell, totals.shape))


class WrongSeating(cc.PitmanYor):
    def open(self, n_groups):
        return self.alpha + 0 * n_groups


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "detail"),
    [
        ({"family": WrongMarginal(0.25)}, "marginal likelihood disagrees"),
        ({"family": NoCoefficients(3, 1)}, "likelihood disagrees"),
        ({"family": WrongPosterior(2, 1)}, "from its posterior"),
        ({"family": WrongShortcut(3, 1)}, "log_predictive"),
        ({"systems": WrongSeating(1.0, 0.1)}, "disagree with its sticks"),
    ],
)
def test_a_part_that_contradicts_its_sites_fails(edit, detail):
    result = cc.check(variants.edit(**edit))
    (part,) = edit.values()
    failed = [finding for finding in result.findings if not finding.passed]
    assert not result.passed and detail in failed[0].detail
    assert all(type(part).__name__ in finding.subject for finding in failed)
    assert "FAIL" in cc.describe_check(result)


def test_the_command_exits_1_on_a_failure_and_2_on_a_mistake():
    source = (EXAMPLES[0].parent / "custom_cell.py").read_text()
    Path("wrong.py").write_text(source.replace(" - jnp.log(2)", ""))
    assert run("check", "wrong.py").exit_code == 1
    mistake = run("check", "wrong.py", "--set", "noise=2")
    assert mistake.exit_code == 2 and "between 0 and 1" in mistake.stderr


@pytest.mark.slow
def test_a_sampler_that_ignores_a_factor_is_caught(monkeypatch):
    def program(table):
        systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
        categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
        sort = categories.assignments[systems.assignments[0]]
        numpyro.factor("bonus", 1.0 * (sort[0] != sort[1]))
        cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)

    monkeypatch.setattr(objects, "screened", lambda *given: (given[-1], given[-2]))
    assert "drifts" in cc.check(program, moves=[cc.gibbs_objects]).findings[-1].detail


def test_prior_tables_come_with_the_probability_of_their_evidence():
    evidence = {
        cells: sum(map(math.exp, oracle.joint(np.reshape(cells, (3, 2))).values()))
        for cells in np.ndindex(*[2] * 6)
    }
    simulation = cc.simulate(np.zeros((3, 2)), tables=6000)
    tables = map(tuple, simulation.cells.reshape(-1, 6).astype(int).tolist())
    assert oracle.goodness_of_fit(tables, evidence) > 1e-4
    assert "simulated" in simulation[0].note and simulation.systems(0)[0].features


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mixed and finite", "known in one system, logit-normal"])
def test_a_posterior_table_fills_a_gap_as_the_evidence_says(name):
    variant = variants.VARIANTS[name]
    column = 3 if name.startswith("mixed") else 0
    values = variant.values.copy()
    values[0, column] = np.nan
    fit = cc.fit(values, variant.program, method="exact")
    cells = cc.simulate(fit, tables=4000).cells[:, 0, column]
    chance = math.exp(variants.truth(name)[0] - fit.log_evidence)
    assert abs(cells.mean() - chance) < 4 * math.sqrt(chance * (1 - chance) / len(cells))


def test_predictive_checks_expose_a_model_with_no_categories():
    fit = cc.fit("animals", "independent", method="exact", draws=50)
    simulation = cc.simulate(fit, tables=100)
    above = simulation.checks["share_above"]
    assert above["correlation of features"] == 0 and 0.05 < above["mean cell"] < 0.95
    assert "outside the middle 95%" in cc.describe_simulation(simulation)
    data = simulation.to_arviz()
    assert data.posterior_predictive["cells"].shape == (1, 100, 22 * 106)
    plot = az.plot_ppc if az.__version__.startswith("0.") else az.plot_ppc_pava
    assert plot(data) is not None


def test_the_command_saves_new_files_only_and_keeps_names_as_text():
    Path("t.csv").write_text("name,=A1,b\n@x,1,0\ny,0,\nz,1,1\n")
    result = json.loads(run("simulate", "t.csv", "--tables", 7, "--out", "s.csv", "--json").stdout)
    assert np.shape(result["tables"]) == (7, 3, 2) and result["kind"] == "prior"
    saved = cc.read_table("s.csv")
    assert saved.values.tolist() == result["tables"][0] and saved.features[0] == "=A1"
    assert "Will not replace" in run("simulate", "t.csv", "--out", "t.csv").stderr
    run("fit", "t.csv", "--method", "exact", "--out", "fit.nc")
    assert "from the posterior" in run("simulate", "fit.nc", "--out", "s.nc").stdout
    assert az.from_netcdf("s.nc").posterior_predictive["cells"].shape == (1, 200, 5)


@pytest.mark.slow
def test_the_sampler_for_large_tables_is_checked_too(monkeypatch):
    BLOCKED_MISTAKES["no dealing"][-1](monkeypatch)
    *others, blocked = cc.check("single_system", {"alpha": 2.0}).findings
    assert all(finding.passed for finding in others)
    assert blocked.subject == "The sampler for large tables" and not blocked.passed
