"""Made-up files in the shapes that people's real ones have, each with its right reading."""

import json
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import pytest
from folders import TESTS
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app

CASES = TESTS / "cases"
BUGS = cc.read_table("bugs_3_2")


def read(name, **options):
    return cc.read_table(CASES / name, **options)


@pytest.mark.parametrize(
    ("name", "options", "codes", "n_missing"),
    [
        ("bugs_minus99.csv", {}, [-99], 9),
        ("spss_codes.csv", {}, [-99, 99, 999], 15),
        ("judges_minus99.csv", {"threshold": 2}, [-99, 999], 2),
    ],
)
def test_codes_for_missing_in_a_table(name, options, codes, n_missing):
    with pytest.raises(cc.InputError, match="codes for missing") as refusal:
        read(name, **options)
    assert f"not_missing={codes if len(codes) > 1 else codes[0]} ".replace(", ", ",") in str(
        refusal.value
    )
    assert (~read(name, missing=codes, **options).observed).sum() == n_missing
    assert read(name, not_missing=codes, **options).observed.all()


def test_a_code_among_ratings_does_not_make_them_percent():
    files = CASES / "trials_likert_99.csv", CASES / "examples_0_1.csv"
    for options in ({}, {"response_range": (1, 7)}):
        with pytest.raises(cc.InputError, match=r"(?s)line 19: '99'.*missing="):
            cc.read_trials(*files, **options)
    found = cc.read_trials(*files, missing=99, response_range=(1, 7)).frame["response"]
    assert len(found) == 17 and found[:2].tolist() == [1, 5 / 6]


def test_a_code_among_similarities():
    file = CASES / "bug_similarity_minus99.csv"
    with pytest.raises(cc.InputError, match=r"'bug1' and 'bug2'.*missing=-99"):
        cc.read_similarity(file)
    values = cc.read_similarity(file, missing=-99).values
    assert np.isnan(values).sum() == 2 and np.nanmin(values) == 2


@pytest.mark.parametrize(
    ("name", "word", "column", "labels"),
    [
        ("none_label.csv", "None", "pet", ("cat", "dog", "None")),
        ("na_region.csv", "NA", "region", ("AS", "EU", "NA")),
    ],
)
def test_words_for_missing_are_counted_or_kept(name, word, column, labels):
    assert f"{word!r} in {column!r} (2)" in cc.describe_types(read(name))
    assert read(name, not_missing=word).columns[column].labels == labels


def test_ticks():
    table = read("bugs_x_blank.csv")
    assert not table.difference(BUGS) and table.columns == BUGS.columns


def test_long_form():
    table = read("long_animal.csv")
    assert table.shape == (6, 4) and table.features == ("flies", "swims", "fur", "eggs")
    assert table.to_frame().loc["hen"].tolist() == [0, 1, 1, 1]


def test_norms_with_a_row_for_each_pair():
    with pytest.raises(cc.InputError, match="empty='absent'"):
        read("norms_one_row_per_pair.tsv")
    table = read("norms_one_row_per_pair.tsv", empty="absent")
    assert table.shape == (4, 9) and table.to_frame()["an_animal"].tolist() == [25, 9, 0, 7]
    assert read("norms_one_row_per_pair.tsv", empty="absent", threshold=1).values.sum() == 12


def test_a_header_of_three_rows():
    for source in (CASES / "qualtrics_text.csv", pd.read_csv(CASES / "qualtrics_text.csv")):
        table = cc.read_table(source)
        assert len(table.objects) == 30
        assert table.columns["Q1"].labels == ("Agree", "Disagree", "Neutral")


def test_words_with_no_header():
    with pytest.raises(cc.InputError, match="header=False"):
        read("text_no_header_unique_first.csv")
    assert len(read("text_no_header_unique_first.csv", header=False).objects) == 6


def test_what_r_writes():
    table = read("r_write_table.txt")
    assert (table.objects, table.features) == (("bat", "fox", "hen"), ("flies", "swims", "fur"))
    assert_array_equal(table.values, [[1, 0, 1], [0, 1, 1], [0, 0, 0]])


def test_a_ragged_triangle():
    values = cc.read_similarity(CASES / "sim_ragged.csv").values
    assert values.shape == (4, 4) and values[1].tolist() == [0.9, 1, 0.2, 0.3]


def test_a_respondent_with_no_answers_keeps_their_place():
    assert_array_equal(read("empty_row_no_names.csv").values[:, 0], [1, np.nan, 0, np.nan, 1])


def test_a_column_of_totals():
    table = read("total_column.csv")
    assert table.features == ("a", "b", "c") and "total" in table.left_out["Total"]
    assert "Total" in read("total_column.csv", types={"Total": "count"}).features


def test_merged_cells():
    classes = read("merged_cells.xlsx").to_frame(labels=True)["class"]
    assert classes.tolist() == 3 * ["mammal"] + 3 * ["bird"] + 2 * ["fish"]


def test_a_stray_far_cell_takes_no_memory(tmp_path):
    book = openpyxl.Workbook()
    for row in [["name", "a", "b"], *([f"o{i}", i % 2, 1] for i in range(200))]:
        book.active.append(row)
    book.active["XFD1"] = " "
    book.save(tmp_path / "stray.xlsx")
    tracemalloc.start()
    try:
        assert cc.read_table(tmp_path / "stray.xlsx").shape == (200, 2)
        # Rows as wide as the sheet would take 26 MB.
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_very_hidden_sheets_and_escaped_line_ends(tmp_path):
    book = openpyxl.Workbook()
    for row in (["name", "has_x000D_\nfur"], ["bat_x000D_", 1], ["owl", 0]):
        book.active.append(row)
    hidden = book.create_sheet("add-in")
    hidden["A1"], hidden.sheet_state = "settings", "veryHidden"
    book.save(tmp_path / "book.xlsx")
    table = cc.read_table(tmp_path / "book.xlsx")
    assert (table.objects, table.features) == (("bat", "owl"), ("has\nfur",))


def test_money_and_grouped_digits():
    assert read("money_and_thousands.csv").values[0].tolist() == [2036.7, 24027141, 4.5]


def test_points_that_could_group_digits():
    with pytest.raises(cc.InputError, match=r"(?s)'12\.403'.*decimal="):
        read("thousands_points_de.csv")
    assert read("thousands_points_de.csv", decimal=",").values[1:3, 0].tolist() == [12403, 987]
    assert read("thousands_points_de.csv", decimal=".").values[1:3, 0].tolist() == [12.403, 987]


def test_encodings():
    assert read("utf8_ja.csv").objects[0] == "豚"
    assert read("ru_cp1251.csv", encoding="cp1251").objects[0] == "кот"
    assert "encoding=" in read("ru_cp1251.csv").remarks[0]
    with pytest.raises(cc.InputError, match="not in the encoding"):
        read("ru_cp1251.csv", encoding="utf-8")


def test_an_export_is_inert_and_reads_back(tmp_path):
    table = read("odd_names.csv")
    cc.write_csv(table.to_frame(labels=True).rename_axis("name"), tmp_path / "out.csv")
    cells = pd.read_csv(tmp_path / "out.csv", header=None, dtype=str).fillna("").to_numpy()
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells.ravel())
    again = cc.read_table(tmp_path / "out.csv")
    assert not again.difference(table) and again.columns == table.columns


def test_long_names_are_told_apart_in_plots():
    table = read("odd_names.csv")
    alike = [name for name in table.features if name.startswith("How")]
    fit = cc.fit(table.to_frame()[alike][3:6], "independent", method="exact", draws=2)
    for figure, n_names in ((cc.plot_same_system(fit), 2), (cc.plot_same_category(fit), 3)):
        shown = {label.get_text() for label in figure.axes[0].get_yticklabels()}
        plt.close(figure)
        assert len(shown) == n_names and max(map(len, shown)) < 40


@pytest.mark.parametrize(
    ("name", "second"),
    [
        ("card_sort_export.csv", [0, 0, 1, 1, 0, 0, 1, 1]),
        ("card_sort_row_per_pile.csv", [0, 0, 0, 1, 1, 1, 2, 2]),
    ],
)
def test_card_sorts(name, second):
    sorts = cc.read_sorts(CASES / name)
    assert sorts.objects == BUGS.objects and sorts.participants == tuple("123456")
    assert sorts.piles[:2].tolist() == [[0, 0, 0, 1, 1, 1, 2, 2], second]


@pytest.mark.parametrize(
    ("name", "responses"),
    [("psychopy_renamed.csv", [0.802, 0.105]), ("jspsych_slider.csv", [0.8, 0.1])],
)
def test_what_experiment_programs_write(name, responses):
    trials = cc.read_trials(CASES / name, CASES / "examples_0_100.csv", stimulus_range=(0, 100))
    assert_allclose(trials.frame[["x", "response"]].T, [[0.62, 0.9], responses])
    assert any("no x" in remark for remark in trials.remarks)


def test_float32_and_durations():
    frame = pd.DataFrame({"p": np.float32([0.7, 0.6, -99.9])})
    frame["took"] = pd.to_timedelta([5, 5, 90_000], unit="s")
    with pytest.raises(cc.InputError, match=r"missing=-99\.9 "):
        cc.read_table(frame)
    table = cc.read_table(frame, threshold=0.7, missing=-99.9)
    assert_array_equal(table.values, [[1], [0], [np.nan]])
    assert table.left_out == {"took": "dates or times"}


@pytest.mark.parametrize(
    ("name", "reading", "shown"),
    [
        ("spss_codes.csv", ["missing=[-99,99,999]"], "15 cells missing"),
        ("spss_codes.csv", ["missing=-99,99", "not_missing=999"], "12 cells missing"),
        ("spss_codes.csv", ["missing={'age': 999}", "not_missing=true"], "3 cells missing"),
        ("none_label.csv", ["not_missing=None"], "cat, dog, None"),
        ("norms_one_row_per_pair.tsv", ["empty=absent", "long=Concept,Feature"], "4 objects by 9"),
        ("long_animal.csv", ["long=false"], "24 objects"),
        ("qualtrics_text.csv", ["header=3"], "30 objects"),
        ("thousands_points_de.csv", ["decimal=,"], "640 to 45112"),
        ("ru_cp1251.csv", ["encoding=cp1251"], "кот"),
    ],
)
def test_the_options_on_the_command_line(name, reading, shown):
    words = ["inspect", str(CASES / name), *(f"--read={option}" for option in reading)]
    assert shown in CliRunner().invoke(app, words, catch_exceptions=False).stdout


def test_the_options_for_peoples_files_on_the_command_line():
    file = str(CASES / "bug_similarity_minus99.csv")
    words = ["people", "bugs_3_2", file, "single_system", "--similarity", "--json"]
    assert "--read people.NAME=VALUE" in CliRunner().invoke(app, words).stderr
    found = json.loads(CliRunner().invoke(app, [*words, "--read", "people.missing=-99"]).stdout)
    assert found["correlations"][0]["r"] > 0
