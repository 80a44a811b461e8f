"""Tables from files, DataFrames and arrays."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ppl_crosscat as cc
from ppl_crosscat.data.read import BUILT_IN_TABLES

CLEAN = "animal,flies,très grand,swims\nbat,1,0,\nNA,0,1,1\nNone,0,1,1\n"
VALUES = [[1, 0, np.nan], [0, 1, 1], [0, 1, 1]]
shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cc.read_table(path, **options)

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "words": CLEAN.replace("1", "Yes").replace("0", "NO"),
    "booleans": CLEAN.replace("1", "TRUE").replace("0", "false"),
    "decimals": CLEAN.replace(",", ";").replace("0", "0,0").replace("1", "1,0"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "title": "My animals\n" + CLEAN,
    "padded titles": "My animals,,,\nMarch,,,\n\n" + CLEAN,
    "title with a comma": "My animals, second try\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty corner": CLEAN.removeprefix("animal"),
    "NA for missing": CLEAN.replace(",\n", ",NA\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it(read, content):
    table = read(content)
    assert table.objects == ("bat", "NA", "None")
    assert table.features == ("flies", "très grand", "swims")
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("content", "objects", "features", "values"),
    [
        ("1,0\n0,1\n", "object1 object2", "feature1 feature2", [[1, 0], [0, 1]]),
        ("a,1,0\nb,0,1\n", "a b", "feature1 feature2", [[1, 0], [0, 1]]),
        ("a,,\nb,0,1\n", "a b", "feature1 feature2", [[np.nan, np.nan], [0, 1]]),
        ("x,y\n1,0\n0,1\n", "object1 object2", "x y", [[1, 0], [0, 1]]),
        ("pet,Y,N\na,1,0\n", "a", "Y N", [[1, 0]]),
        ("name,0,1\na,1,0\n", "a", "0 1", [[1, 0]]),
        ("a,y,n\nb,n,n\n", "a b", "feature1 feature2", [[1, 0], [0, 0]]),
        ("name,x,y\na,1,0\n", "a", "x y", [[1, 0]]),
        ("name,x,y\na,,\nb,1,0\n", "a b", "x y", [[np.nan, np.nan], [1, 0]]),
        ("name,x\na,\nb,1\n", "a b", "x", [[np.nan], [1]]),
        (",name,x\n0,cat,1\n1,dog,0\n", "cat dog", "x", [[1], [0]]),
        ("flies\n1\n0\n", "object1 object2", "flies", [[1], [0]]),
        (",0,1\n0,1,0\n1,0,1\n", "0 1", "0 1", [[1, 0], [0, 1]]),
        ("0,1,2\n1,0,1\n", "object1", "0 1 2", [[1, 0, 1]]),
        ("id,x\n1,1\n2,0\n3,0\n", "1 2 3", "x", [[1], [0], [0]]),
        ("x,z\n3,0.5\n7,-2e3\n", "object1 object2", "x z", [[3, 0.5], [7, -2000]]),
        ("4,0,2\n4,3,1\n", "object1 object2", "feature1 feature2 feature3", [[4, 0, 2], [4, 3, 1]]),
        ("0,1\n0.5,2.5\n", "object1", "0 1", [[0.5, 2.5]]),
        ("t,y\n0.5,2.5\n", "object1", "t y", [[0.5, 2.5]]),
        (",0.5,1.5\na,4,2\n", "a", "0.5 1.5", [[4, 2]]),
        ("My counts\nname,1990,1991\na,4,2\nb,3,7\n", "a b", "1990 1991", [[4, 2], [3, 7]]),
        ("subject;x\n104;1,250\n37;3,5\n", "104 37", "x", [[1.25], [3.5]]),
        ("id,x,z\na,1,\nb,1,\n", "a b", "x z", [[1, np.nan], [1, np.nan]]),
    ],
)
def test_headers_and_names_are_optional(read, content, objects, features, values):
    table = read(content)
    assert (list(table.objects), list(table.features)) == (objects.split(), features.split())
    assert_array_equal(table.values, values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("NA,0,1", "NA,0,2x"), "line 3, row 'NA', column 'très grand': '2x'"),
        ("x,z\n1,0\nmaybe,1\n0,0\n", "line 3, row 'object2', column 'x': 'maybe'"),
        ("x,z\n0.3,0\n0.7,1\no.4,1\n", "column 'x': 'o.4'"),
        ("name;x\na;1,250\nb;3\n", "decimals or thousands"),
        ("name;x\na;1.250\nb;3,5\n", "decimals or thousands"),
        ("land,1991,1990\nx,3,7\nz,4,5\n", "could be a header of numbers"),
        ("mass,x\n" + "".join(f"{7 * i},1\n" for i in range(9)), "identifiers or a feature"),
        ("cat,1,0,yse\ndog,1,0,1\n", "row 'cat', column 'feature3': 'yse'"),
        ('name,a,b\n"cat,1,0\ndog,0,1\nruler",1,1\n', "quote left open"),
        (CLEAN + "bat,1,1,1\n", "line 2 and line 5 are both named 'bat'"),
        (CLEAN + ",1,1,1\n", "Line 5 has no object name"),
        (CLEAN + "Total,1,2,2\n", "looks like a summary"),
        (CLEAN + "owl,1\n", "Line 5 has 2 cells, but line 1 has 4"),
        (CLEAN + "owl,1,1,1,1\n", "Line 5 has 5 cells"),
        (CLEAN.replace("swims", "flies"), "Two features are both named 'flies'"),
        (CLEAN.replace("flies", ""), "Column 2 has values but no name"),
        ("animal,flies\n", "no rows"),
        ("name:a:b\nbat:1:0\nowl:1:1\n", "Separate the columns"),
        ("\n\n", "empty"),
        (b"PK\x03\x04\x00\x00\x08\x00", "not a text file"),
        pytest.param("x\n" + "1\n" * 2_100_000, "limit of 2,000,000 objects", id="long"),
    ],
)
def test_a_bad_file_is_reported(read, content, message):
    with pytest.raises(cc.InputError, match=message):
        read(content)


@shared_folder
@given(st.text('01ab,;\t"\n .y', max_size=40))
def test_any_text_gives_a_table_or_a_message(read, text):
    try:
        table = read(text)
    except cc.InputError as error:
        assert "table.csv" in str(error)
    else:
        assert np.isfinite(table.values[table.observed]).all()


names = st.lists(
    st.text('abc,;" é=<', min_size=1, max_size=6).map("x{}x".format),
    min_size=1,
    max_size=5,
    unique=True,
)


@shared_folder
@given(names, names, st.sampled_from(",;\t"), st.randoms())
def test_what_a_csv_writer_saves_is_read_back(read, objects, features, separator, random):
    cells = [[random.choice(["0", "1", ""]) for _ in features] for _ in objects]
    text = io.StringIO()
    rows = [["name", *features], *([name, *row] for name, row in zip(objects, cells, strict=True))]
    csv.writer(text, delimiter=separator).writerows(rows)
    table = read(text.getvalue(), empty="missing")
    assert (list(table.objects), list(table.features)) == (objects, features)
    assert_array_equal(table.values, [[float(cell or "nan") for cell in row] for row in cells])


def test_empty_cells_settle_a_tie_between_separators(read):
    assert read("name\tx;x\nx;x\t\n").features == ("x;x",)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_data_frame_is_read_and_left_unchanged(indexed):
    frame = pd.DataFrame(
        {
            "animal": ["bat", "NA", "None"],
            "flies": [True, False, False],
            "large": pd.Categorical(["no", "Yes", "yes"]),
            "swims": pd.array([None, 1, 1], dtype="Int64"),
        }
    )
    frame = frame.set_index("animal") if indexed else frame
    before = frame.copy(deep=True)
    table = cc.read_table(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert table.objects == ("bat", "NA", "None")
    assert_array_equal(table.values, VALUES)


def test_a_data_frames_identifiers_are_not_a_feature():
    table = cc.read_table(pd.DataFrame({"ID": [104, 37], "mass": [0.5, 2.5]}))
    assert (table.objects, table.features) == (("104", "37"), ("mass",))


def test_arrays_lists_and_masks():
    masked = np.ma.masked_equal([[1, 0, 9], [0, 1, 1], [0, 1, 1]], 9)
    for source in (np.array(VALUES), masked, [[True, "no", None], [0, 1, 1], [0, 1, 1]]):
        assert_array_equal(cc.read_table(source).values, VALUES)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[0, 1], [1, np.inf]], "row 'object2', column 'feature2': 'inf'"),
        (pd.DataFrame({"x": [0, 1, 1], "mass": [2, 3, "4 kg"]}), "column 'mass': '4 kg'"),
        ([0, 1], "shape"),
        ([[0, 1], [1]], "equally long"),
        (np.zeros((0, 3)), "at least one"),
        (np.broadcast_to(False, (50_000, 4000)), "100,000,000 cells"),
        ("animal", "Did you mean 'animals'"),
    ],
)
def test_a_bad_source_is_reported(source, message):
    with pytest.raises(cc.InputError, match=message):
        cc.read_table(source)


def test_built_in_tables_say_what_they_are():
    assert cc.read_table("animals").shape == (22, 106)
    for name in BUILT_IN_TABLES:
        assert ("model-labelled" if name == "animals" else "reconstruction") in repr(
            cc.read_table(name)
        )


def test_animals_has_the_papers_names(public_data):
    table, folder = cc.read_table("animals"), public_data / "shafto2011_labels"
    assert list(table.objects) == list(pd.read_csv(folder / "animals.csv")["animal"])
    assert list(table.features) == list(pd.read_csv(folder / "features.csv")["feature"])
