"""Columns of several types, from every kind of file."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ppl_crosscat as cc
from ppl_crosscat.data.newcomers import read_newcomers
from ppl_crosscat.data.parsing import workbooks
from ppl_crosscat.tables.checking.predictive_checks import predictive_checks

CLEAN = """name,diet,sex,mass,legs,flies,seen,tag_id
bat,fruit,f,0.5,2,y,2020-01-03,7
NA,meat,m,12.25,4,n,2020-02-13,7
None,fruit,f,,4,,2020-03-23,9
owl,seeds,,1.5,2,y,2021-01-03,9
hen,seeds,m,2,2,n,2021-02-13,11
fox,meat,f,6.5,4,n,2021-03-23,11
"""
TYPES = {
    "diet": "categorical",
    "sex": "binary",
    "mass": "number",
    "legs": "categorical",
    "flies": "binary",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cc.read_table(path, **options)

    return read


def frame():
    return pd.read_csv(
        io.StringIO(CLEAN), keep_default_na=False, na_values="", parse_dates=["seen"]
    )


def assert_clean(table):
    assert table.objects == ("bat", "NA", "None", "owl", "hen", "fox")
    assert {name: column.kind for name, column in table.columns.items()} == TYPES
    assert table.left_out == {"seen": "dates or times", "tag_id": "identifiers"}
    assert_array_equal(
        table.values[1:4], [[1, 1, 12.25, 4, 0], [0, 0, np.nan, 4, np.nan], [2, np.nan, 1.5, 2, 1]]
    )
    assert table.to_frame(labels=True).at["fox", "diet"].lower() == "meat"


SAVED = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "a title": "Field notes\nspring, mostly\n\n" + CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("fox,meat,f,6.5,4,n", "fox,MEAT,F,6.5,4,FALSE"),
    "notes": "# by me, 2020, and, one, more\n" + CLEAN + "Source: my notebook\n",
    "an index": "".join(f"{i - 1 if i else ''},{x}\n" for i, x in enumerate(CLEAN.splitlines())),
    **{gap: CLEAN.replace(",,", f",{gap},") for gap in ("NA", "None", "-", ".", "<NA>", "missing")},
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_typed_columns_as_people_save_them(read, content):
    assert_clean(read(content))


def test_other_formats_give_the_same_table(tmp_path, read):
    frame().to_excel(tmp_path / "a.XLSX", index=False, startrow=3, startcol=1, engine="openpyxl")
    frame().to_parquet(tmp_path / "a.parquet")
    frame().set_index("name").to_parquet(tmp_path / "b.parquet")
    for source in (*tmp_path.iterdir(), frame()):
        assert_clean(cc.read_table(source))
    turned = frame().set_index("name").T
    assert_clean(cc.read_table(turned, transpose=True))
    assert_clean(read("Turned\n" + turned.to_csv(), transpose=True))
    assert_clean(read(CLEAN.replace(",,", ",-99,"), missing=-99))


def test_labels_without_a_header_or_names(read):
    rows = [line.split(",")[1:6] for line in CLEAN.splitlines()]
    for lines in (
        rows,
        rows[1:],
        [row[:2] for row in rows],
    ):
        table = read("\n".join(map(",".join, lines)))
        assert_array_equal(table.values, read(CLEAN).values[:, : len(lines[0])])
    assert read("a,x\nb,x\na,z\nb,z\n").shape == (4, 2)


def test_a_workbook_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    book, file = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for title in ("one", "two"):
        sheet = book.create_sheet(title)
        for row in (
            ["name", "x"],
            ["a", 1],
            ["b", 0],
            ["c", "#DIV/0!" if title == "one" else True],
        ):
            sheet.append(row)
    book.save(file)
    assert_array_equal(cc.read_table(file, sheet="two").values, [[1], [0], [1]])
    for options, message in (({}, "sheets 'one', 'two'"), ({"sheet": "one"}, "line 4, row 'c'")):
        with pytest.raises(cc.InputError, match=message):
            cc.read_table(file, **options)
    monkeypatch.setattr(workbooks, "MAX_UNPACKED", 100)
    with pytest.raises(cc.InputError, match="over the limit"):
        cc.read_table(file)
    for name in ("text.xlsx", "text.parquet"):
        (tmp_path / name).write_text(CLEAN)
        with pytest.raises(cc.InputError, match="damaged"):
            cc.read_table(tmp_path / name)


def test_types_can_be_overridden(read):
    types = {"legs": "count", "tag_id": "categorical", "mass": "categorical", "sex": "ignore"}
    table = read(CLEAN, types=types)
    assert table.types().loc[list(types), "type"].tolist() == [
        "count",
        "categorical",
        "categorical",
        "left out",
    ]
    assert table.columns["tag_id"].levels == (7, 9, 11)
    assert read(CLEAN, types={"legs": "binary"}).columns["legs"].labels == ("2", "4")
    assert "name" in read(CLEAN, names=False).left_out


def test_counts_are_thresholded_in_new_objects_too(read):
    table = read("name,a,b,pet\nx,0,1,y\ny,2,0,n\nz,4,,y\n", threshold=2)
    assert_array_equal(table.values, [[0, 0, 1], [1, 0, 0], [1, np.nan, 1]])
    assert_array_equal(read_newcomers({"a": 1, "b": "yes", "pet": 1}, table).values, [[0, 1, 1]])
    assert_array_equal(
        read_newcomers(pd.DataFrame({"a": [True, False]}), table).values[:, 0], [1, 0]
    )


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        ([f"A{i}" for i in range(12)], "identifiers or free text"),
        (["3 Jan 2020", "Feb 4, 2020"] * 6, "dates"),
        (["03/01/2020", "04.01.2020"] * 6, "dates"),
        ([20200103, 20200104] * 6, "dates"),
        (
            ["it was seen by the river at dawn", "it flew off before we could ring it"] * 6,
            "free text",
        ),
        (range(12), "identifiers"),
    ],
)
def test_what_is_no_category_is_left_out_and_said_to_be(cells, why):
    table = cc.read_table(pd.DataFrame({"x": [0, 1] * 6, "other": cells}))
    assert table.features == ("x",) and why in table.left_out["other"]
    assert why in cc.describe_types(table)


def test_letters_of_both_pairs_and_signs_are_labels(read):
    table = read("name,cap,sign,drug\na,t,+,None\nb,y,-,aspirin\nc,f,+,None\nd,f,-,None\n")
    assert [x.labels for x in table.columns.values()] == [
        ("f", "t", "y"),
        ("+", "-"),
        ("aspirin", "None"),
    ]


def test_a_heading_may_also_be_a_label(read):
    table = read("name,smoker,sex\nAnn,smoker,f\nBob,no,m\nCy,smoker,m\nDi,no,f\n")
    assert (table.shape, table.features) == ((4, 2), ("smoker", "sex"))


def test_none_stays_a_label_beside_gaps(read):
    table = read("name,drug,harm\na,None,None\nb,A,\nc,A,None\nd,None,None\n")
    assert table.columns["drug"].labels == ("A", "None")
    assert_array_equal(
        read_newcomers([{"drug": "None"}, {"drug": "NA"}], table).values[:, 0], [1, np.nan]
    )


def test_rare_repeated_names_are_numbered(read):
    table = read("name,x\n" + "".join(f"n{min(i, 198)},1\n" for i in range(200)))
    assert (
        table.objects[-2:] == ("n198", "n198 (2)") and "line 200 and line 201" in table.remarks[0]
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("6.5", "6.5kg"), {}, "line 7, row 'fox', column 'mass': '6.5kg'"),
        (CLEAN.replace("4,n,2021", "4,nno,2021"), {}, "column 'flies': 'nno'"),
        (CLEAN.replace("fruit", "AA").replace("meat", "Aa"), {}, "one label or more"),
        ("name,x,share\na,1,5%\nb,0,5%\nc,0,7%\n", {}, "column 'share': '5%'"),
        (CLEAN.replace("6.5", "T"), {}, "column 'mass': 'T'"),
        (CLEAN.replace("fox,meat", "fox,#REF!"), {}, "column 'diet': '#REF!'"),
        ("name,x\na,5 kg\nb,5 kg\nc,12 kg\nd,40 kg\n", {}, "'5 kg'"),
        ("name,x\na,<0.1\nb,<0.1\nc,<0.1\nd,4\ne,2\n", {}, "'<0.1'"),
        ("name;x\na;1.250\nb;980\nc;12.500\n", {}, "decimals or thousands"),
        (CLEAN + "Mean (n=6),,,4.5,3,,,\nSD,,,4,1,,,\n", {}, "Line 8.*looks like a summary"),
        ("animal,nocturnal\nbat,nocturnal\ncow,diurnal\n", {}, "header=True"),
        ("400,450\n.1,.2\n.3,.4\n.5,.6\n", {}, "header=True"),
        (CLEAN, {"types": {"diet": "number"}}, "column 'diet': 'fruit'"),
        (CLEAN, {"types": {"mass": "count"}}, "column 'mass': '0.5'"),
        (CLEAN, {"types": {"diet": "binary"}}, "3 values"),
        (CLEAN, {"types": {"mas": "number"}}, "Did you mean 'mass'"),
        (CLEAN, {"types": {"mass": "numbers"}}, "Did you mean 'number'"),
        (CLEAN, {"threshold": "two"}, "must be a number"),
        (CLEAN.replace("legs", "mass"), {}, "columns 4 and 5"),
        ("name,when\na,2020-01-01\n", {}, "No column can be modelled"),
    ],
)
def test_an_ambiguous_column_is_reported(read, content, options, message):
    with pytest.raises(cc.InputError, match=message):
        read(content, **options)


def test_a_stray_two_among_binary_cells_is_reported():
    with pytest.raises(cc.InputError, match="row 'object3', column 'feature1': 2 cannot"):
        cc.fit([[0, 1], [1, 1], [2, 0]])


CELLS = [
    "",
    "0",
    "1",
    "2",
    "1,5",
    "2.500",
    "y",
    "F",
    "m",
    "red",
    "Red",
    "NA",
    "None",
    "-",
    "id",
    "name",
    "2020-01-01",
    "1e999",
    "1e300",
    "5%",
    "Total",
    '"',
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=500)
@given(
    st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(st.sampled_from(CELLS), min_size=n, max_size=n), max_size=9)
    ),
    st.fixed_dictionaries(
        {},
        optional={
            "transpose": st.booleans(),
            "names": st.booleans(),
            "header": st.booleans(),
            "threshold": st.just(2),
            "types": st.dictionaries(
                st.sampled_from(["feature1", "red"]),
                st.sampled_from(["binary", "categorical", "count", "number"]),
            ),
        },
    ),
)
def test_any_cells_give_a_table_or_a_message(read, rows, options):
    try:
        table = read("\n".join(map(";".join, rows)), **options)
    except cc.InputError as error:
        assert "table.csv" in str(error)
    else:
        assert len(table.types()) == len(table.features) + len(table.left_out)
        assert table.to_frame(labels=True).notna().to_numpy().sum() == table.observed.sum()


def test_new_objects_are_matched_by_name(tmp_path, read):
    table, file = read(CLEAN), tmp_path / "new.csv"
    file.write_text("More\nanimal;Mass;diet;seen\nemu;35,5;Seeds;2022-01-01\n")
    new = read_newcomers(file, table)
    assert new.objects == ("emu",) and new.columns == table.columns
    assert_array_equal(new.values, [[2, np.nan, 35.5, np.nan, np.nan]])
    assert_array_equal(read_newcomers(table, table).values, table.values)


def test_types_are_saved_with_a_fit(tmp_path, read):
    table = read(CLEAN, missing=["n.d."], types={"legs": "count"})
    cc.fit(table, "independent", method="exact", draws=2).save(tmp_path / "fit.nc")
    loaded = cc.load(tmp_path / "fit.nc").table
    assert (loaded.columns, loaded.left_out, loaded.missing) == (
        table.columns,
        table.left_out,
        ("n.d.",),
    )


def test_the_codes_of_labels_are_never_measured(read):
    tables = read(CLEAN), read(CLEAN.replace("fruit", "plums"))
    first, second = (predictive_checks(x, np.nan_to_num(x.values)[None])["table"] for x in tables)
    pd.testing.assert_series_equal(first, second)
    with pytest.raises(cc.InputError, match="'diet' has labels"):
        cc.simplicity(tables[0], [])
    words = pd.DataFrame(
        [["high", "low", "low"], ["low", "high", "low"], ["low"] * 3], [*"abc"], [*"abc"]
    )
    with pytest.raises(cc.InputError, match="has words"):
        cc.read_similarity(words)


@pytest.mark.slow
def test_check_reaches_a_family_kept_for_one_type():
    class Wrong(cc.GammaPoisson):
        def log_marginal(self, totals):
            return 2 * super().log_marginal(totals)

    def program(table):
        systems = cc.partition("system", table.features, cc.SingleGroup())
        categories = cc.partition("category", table.objects, cc.SingleGroup(), systems)
        cc.observe("cells", table, cc.ByType(count=Wrong(2, 1)), systems, categories)

    assert any("cells_count" in x.subject and not x.passed for x in cc.check(program).findings)
