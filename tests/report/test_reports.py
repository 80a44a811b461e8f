"""Pictures, the page, and the commands that ask questions."""

import json
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app

NAMES = ["<b>bat</b>", "$x$", "=A1", "<script>document.title='ran'</script>", "$\\frac$"]
CELLS = pd.DataFrame(
    {
        "<i>hue</i>": ["=red", "=red", "<u>tan</u>", "$blue$", None],
        "$m_$": [1.0, 1.4, 7.0, np.nan, 6.0],
        "=legs": [4, 4, 2, 2, 2],
    },
    pd.Index(NAMES, name="name"),
)


def command(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout if status == 0 else result.stderr


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    CELLS.to_csv(table := folder / "<b>table.csv")
    types = "--type", "=legs=categorical"
    assert "categorical" in command("inspect", table, *types)
    command("fit", table, *types, "--method", "exact", "--draws", 10, "--out", folder / "fit.nc")
    return folder / "fit.nc"


@pytest.mark.parametrize(
    ("words", "key", "size"),
    [
        (["impute"], "cells", 2),
        (["predict", "--given", "=legs=4"], "cells", 2),
        (["induce", "--has", "$x$", "--lacks", "=A1"], "objects", 3),
        (["sample", "--objects", 7, "--given", "<i>hue</i>==red"], "objects", 7),
        (["surprises", "--cells", 4], "cells", 4),
        (["dependence"], "pairs", 3),
        (["similar", "=A1", "--feature", "$m_$"], "objects", 4),
        (["summarise", "--loss", "vi"], "objects", 5),
        (["score", "ROWS"], "objects", 5),
    ],
    ids=lambda x: x[0] if isinstance(x, list) else "",
)
def test_a_question_as_a_command(saved, tmp_path, words, key, size):
    name, *rest = [saved.with_name("<b>table.csv") if x == "ROWS" else x for x in words]
    found = json.loads(command(name, saved, *rest, "--json"))
    assert len(found[key]) == size and found["converged"]
    assert "Exact" in command(name, saved, *rest, "--out", tmp_path / "out.csv")
    exported = pd.read_csv(tmp_path / "out.csv", header=None, dtype=str)
    assert len(exported) == size + 1 and not exported.stack().str.startswith("=").any()
    assert "Will not replace" in command(
        name, saved, *rest, "--out", tmp_path / "out.csv", status=2
    )


def test_the_filled_table_keeps_the_known_cells(saved, tmp_path):
    command("impute", saved, "--filled", tmp_path / "filled.csv")
    filled = pd.read_csv(tmp_path / "filled.csv", index_col=0)
    assert filled.notna().all(axis=None) and filled.loc["'=A1"].tolist() == ["<u>tan</u>", 7, 2]


def test_names_are_drawn_and_displayed_as_text(saved):
    fit = cc.load(saved)
    for figure in (cc.plot_solution(fit), cc.plot_same_category(fit, "$m_$")):
        figure.canvas.draw()
        assert r"\$x\$" in [label.get_text() for label in figure.axes[0].get_yticklabels()]
        plt.close(figure)
    for result in (fit, fit.table, cc.summarise(fit), cc.induce(fit, "=A1")):
        html = result._repr_html_()
        assert "&lt;i&gt;hue" in html and "<i>" not in html and "$m" not in html


def test_a_report_replaces_only_a_report(saved, tmp_path):
    (page := tmp_path / "mine.html").write_text("<p>mine</p>")
    assert "Will not replace" in command("report", saved, "--out", page, status=2)
    assert page.read_text() == "<p>mine</p>"


def test_the_traces_show_what_failed(tmp_path):
    cc.fit("bugs_3_2", draws=25).save(tmp_path / "short.nc")
    figure = cc.plot_traces(cc.load(tmp_path / "short.nc"))
    assert figure.axes[0].get_title("left") == "log_joint" and "fails" in figure.axes[1].get_title()
    plt.close(figure)
    assert "Not converged" in command("report", tmp_path / "short.nc")
    assert 'class="failed"' in (tmp_path / "short.html").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_in_a_browser(saved):
    from playwright.sync_api import sync_playwright

    command("report", saved)
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(saved.with_suffix(".html").as_uri())
        text = page.inner_text("body")
        assert page.title() == "crosscat on <b>table.csv"
        assert all(name in text for name in (*NAMES, *CELLS, "<u>tan</u>"))
        assert page.locator("b, i, u, script").count() == 0
        widths = page.eval_on_selector_all("img", "all => all.map(x => x.naturalWidth)")
        assert len(widths) >= 3 and min(widths) > 300
        page.click("nav >> text=Settings")
        assert page.evaluate("scrollY") > 0
        assert not complaints and len({x for x in requests if not x.startswith("data:")}) == 1
        browser.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "together"),
    [
        ("penguins/penguins.csv", ["species", "flipper_length_mm", "body_mass_g"]),
        ("satellites/satellites.csv", ["Class_of_Orbit", "Perigee_km", "Period_minutes"]),
    ],
    ids=["penguins", "satellites"],
)
def test_a_public_table_goes_to_a_report(public_data, tmp_path, file, together):
    brief = "--chains", 2, "--warmup", 60, "--draws", 20, "--out", tmp_path / "fit.nc", "--json"
    systems = json.loads(command("fit", public_data / file, *brief))["best"]["systems"]
    assert any(set(together) <= set(system["features"]) for system in systems)
    command("report", tmp_path / "fit.nc")
    assert "other members have" in (tmp_path / "fit.html").read_text()
