"""The readers' general rules, on other headings, codes and sizes than those in cases/."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ppl_crosscat as cc
from ppl_crosscat.data.newcomers import read_newcomers
from ppl_crosscat.data.parsing.cells import escaped, unescaped
from ppl_crosscat.report.wording import shortened_apart

some = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
RATINGS = [1, 2, 3, 4, 5, 6, 7] * 3


@pytest.fixture
def file(tmp_path):
    def file(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return file


def random_cells(rng):
    """Every row has a 1, and every column a 0 and a 1."""
    cells = rng.integers(0, 2, rng.integers(4, 9, 2))
    cells[0], cells[1], cells[1:, 0], cells[0, :2], cells[1, 1] = 1, 0, 1, (0, 1), 0
    names = [[f"{kind}{i}" for i in range(n)] for kind, n in zip("oq", cells.shape, strict=True)]
    return pd.DataFrame(cells, *names)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (RATINGS, [-9]),
        (RATINGS, [-1]),
        (RATINGS, [9, 9, 9]),
        (RATINGS, [77, 88]),
        ([1, 2, 3, 4, 5] * 2, [9]),
        ([0, 1] * 4, [97, 98, 99]),
        ([19, 34, 60, 41, 25], [99, 99, 99]),
        ([1200, 53000, 800], [-99]),
        ([-3.5, 12.1, 4], [-999.9, 9999]),
        ([], [-99, -99]),
    ],
)
def test_codes_are_refused_from_any_source(values, codes):
    cells = np.array([[*values, *codes], np.arange(len(values + codes)) % 2], float).T
    for source in (cells, pd.DataFrame(cells).add_prefix("q"), cells.astype(np.float32)):
        with pytest.raises(cc.InputError, match="codes for missing"):
            cc.read_table(source)
        assert (~cc.read_table(source, missing=codes).observed).sum() == len(codes)


@pytest.mark.parametrize(
    "values",
    [
        [-1, 1] * 5,
        [-1, 0, 1] * 5,
        [2, 9, 3],
        [55, 80, 99, 71],
        [12, 30, 88],
        [5.1, 4.9, 9],
        [1, 3, 4000],
        [*RATINGS, 8, 9, 9, 9],
        [-120, -99, 30],
    ],
)
def test_ordinary_numbers_are_not_codes(values):
    assert cc.read_table(np.array(values)[:, None]).values[:, 0].tolist() == values


def test_a_code_can_be_missing_in_one_column_only():
    frame = pd.DataFrame({"q": [1, 2, 99, 3], "kg": [99, 80, 104, 61]})
    assert "'99' in 'kg' (1)" in cc.read_table(frame, missing=99).remarks[0]
    assert cc.read_table(frame, missing={"q": 99}).observed.sum(0).tolist() == [3, 4]


def test_new_objects_are_read_as_the_table_was(file, tmp_path):
    text = "name,fur,eggs,age\na,x,,30\nb,,x,41\nc,x,,999\n"
    fresh = cc.read_table(file(text), not_missing=999)
    cc.fit(fresh, "independent", method="exact", draws=2).save(tmp_path / "fit.nc")
    for table in (fresh, cc.load(tmp_path / "fit.nc").table):
        new = read_newcomers(file("name,fur,eggs,age\nd,X,,999\ne,?,,\n"), table)
        assert_array_equal(new.values, [[1, 0, 999], [np.nan, 0, np.nan]])
        assert np.isnan(read_newcomers({"fur": None, "age": 50}, table).values[0, :2]).all()
        with pytest.raises(cc.InputError, match="missing=-99"):
            read_newcomers({"age": -99}, table)
    judged = cc.read_table(pd.DataFrame({"a": [0, 4], "b": [3, 1]}), threshold=2)
    with pytest.raises(cc.InputError, match="missing=99"):
        read_newcomers({"a": 99}, judged)
    new = read_newcomers(file("name,feature,value\nu,a,3\nu,b,0\nv,b,2\n"), judged)
    assert_array_equal(new.values, [[1, 0], [np.nan, 1]])
    assert read_newcomers(file("a,b\n1,2\n,\n3,0\n"), judged).shape == (3, 2)


def test_real_tables_are_not_refused_or_reshaped(public_data):
    for name, shape in {
        "satellites/satellites": (1167, 19),
        "penguins/penguins": (344, 8),
        "zoo/zoo": (101, 17),
        "kinship/features": (15, 3),
        "shafto2011_labels/features": (106, 2),
        "vong2013/condition_means": (18, 6),
    }.items():
        table = cc.read_table(public_data / f"{name}.csv")
        assert table.shape == shape
        assert_array_equal(read_newcomers(public_data / f"{name}.csv", table).values, table.values)


@some
@given(generators, st.sampled_from(["x", "X", "✓", "*", "1", "yes", "Selected"]))
def test_any_tick(file, rng, tick):
    cells = random_cells(rng)
    path, options = file(cells.map(["", tick].__getitem__).to_csv()), {}
    if tick in ("1", "yes", "Selected"):
        with pytest.raises(cc.InputError, match="empty='absent'"):
            cc.read_table(path)
        assert not cc.read_table(path, empty="missing").observed.all(0).any()
        options = {"empty": "absent"}
    for source in (path, pd.read_csv(path, index_col=0)):
        assert_array_equal(cc.read_table(source, **options).values, cells)


def test_only_ticks_have_absent_cells(file):
    path = file("name,fur,eggs,mass\na,x,,\nb,?,x,2.5\nc,,x,4\n")
    assert_array_equal(cc.read_table(path).values, [[1, 0, np.nan], [np.nan, 1, 2.5], [0, 1, 4]])
    assert np.isnan(cc.read_table(path, empty="absent").values[0, 2])
    assert cc.read_table(path, empty="zero").values[0, 2] == 0


def test_a_cross_beside_check_marks_is_no_tick(file):
    path = file("name,a,b,c\nu,✓,x,x\nv,x,,x\nw,,x,\n")
    for options in ({}, {"empty": "absent"}):
        with pytest.raises(cc.InputError, match="ticks"):
            cc.read_table(path, **options)


@some
@given(generators, st.sampled_from(["Attribute", "feature_name", "variable", "Merkmal"]))
def test_any_long_table(file, rng, heading):
    cells = random_cells(rng)
    rows = cells.stack().rename_axis(["Tier", heading]).reset_index(name="Wert")
    rows, options = rows.sample(frac=1, random_state=rng), {}
    if heading == "Merkmal":
        with pytest.raises(cc.InputError, match=r"long=\['Tier', 'Merkmal', 'Wert'\]"):
            cc.read_table(rows)
        options = {"long": True}
    present, indexed = rows[rows["Wert"] == 1].iloc[:, :2], rows.set_index(["Tier", heading])
    for source in (file(rows.to_csv(index=False)), rows, indexed):
        assert not cc.read_table(source, **options).difference(cc.read_table(cells))
    assert not cc.read_table(present, long=True).difference(cc.read_table(cells))


def test_long_form_with_more_columns_gaps_and_repeats(file):
    text = "id,rank,question,answer\n7,1,age,31\n7,2,pet,cat\n8,1,age,\n8,2,pet,dog\n9,1,pet,cat\n"
    with pytest.raises(cc.InputError, match="long="):
        cc.read_table(file(text))
    table = cc.read_table(file(text), long=["id", "question", "answer"])
    assert_array_equal(table.values, [[31, 0], [np.nan, 1], [np.nan, 0]])
    with pytest.raises(cc.InputError, match="Line 7 gives '9' and 'pet' a second time"):
        cc.read_table(file(text + "9,2,Pet,dog\n"), long=["id", "question", "answer"])


def test_similarities_as_a_list_of_pairs(file):
    path = file("one,other,rating\nant,bee,6\nant,cow,1\nbee,cow,2\n")
    assert_array_equal(cc.read_similarity(path, long=True).values[2], [1, 2, np.nan])


def test_rows_that_describe_the_columns(file):
    body = "bat,0.5,12\nfox,6,70\nowl,1.5,40\n"
    assert cc.read_table(file("name,mass,length\n,kg,cm\n" + body)).shape == (3, 2)
    path = file("name,mass,length\nunit,kg,cm\n" + body)
    with pytest.raises(cc.InputError, match="header=2"):
        cc.read_table(path)
    assert cc.read_table(path, header=2).shape == (3, 2)
    assert cc.read_table(path, missing=["kg", "cm"]).shape == (4, 2)


def test_a_short_header_is_not_always_rs(file):
    assert cc.read_table(file("a\tb\nbat\t1\t0\nfox\t0\t0\n")).features == ("a", "b")
    for text in ("animal,mass\nbat,0,5\nfox,6,5\n", "trial,mass\n1,0,5\n2,6,5\n3,1,5\n"):
        with pytest.raises(cc.InputError):
            cc.read_table(file(text))
    assert cc.read_table(
        file("My answer\nnot sure\nvery sure\nnot sure\nvery sure\nnot sure\n")
    ).shape == (
        5,
        1,
    )


def test_totals_under_other_headings():
    cells = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (12, 4)), columns=list("abcd"))
    for name, column in {
        "Summe": cells.sum(axis=1),
        "scale_mean": cells[["b", "c", "d"]].mean(axis=1).round(1),
    }.items():
        assert list(cc.read_table(cells.assign(**{name: column})).left_out) == [name]
    assert not cc.read_table(cells.rename(columns={"d": "total_length"})).left_out


def test_a_merged_title_stays_a_title(tmp_path):
    book = openpyxl.Workbook()
    for row in (["My animals"], ["name", "a", "b"], ["bat", 1], ["owl", 0, 1]):
        book.active.append(row)
    for cells in ("A1:C1", "B3:C3"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    assert_array_equal(cc.read_table(tmp_path / "book.xlsx").values, [[1, 1], [0, 1]])


@some
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=2, max_size=6),
    st.sampled_from([",.", ".,", " ,", "'.", "\N{NO-BREAK SPACE},"]),
    st.sampled_from(["{}", "${}", "{} €"]),
    st.sampled_from([0, 2, 3]),
)
def test_grouped_digits_are_right_or_refused(file, numbers, marks, form, places):
    values = [round(number / 1000, places) for number in numbers]
    texts = [form.format(f"{x:,.{places}f}".translate(str.maketrans(",.", marks))) for x in values]
    path = file("name;sum_paid\n" + "".join(f"o{i};{text}\n" for i, text in enumerate(texts)))
    assert cc.read_table(path, decimal=marks[1], not_missing=True).values[:, 0].tolist() == values
    try:
        assert cc.read_table(path, not_missing=True).values[:, 0].tolist() == values
    except cc.InputError as error:
        assert "decimal=" in str(error) and places != 2


def test_a_unit_is_dropped_from_a_column_that_is_given_a_type(file):
    path = file("name,share,mass\na,5%,2 kg\nb,7.5%,40 g\n")
    assert cc.read_table(path, types={"share": "number", "mass": "ignore"}).values.tolist() == [
        [5],
        [7.5],
    ]
    with pytest.raises(cc.InputError, match="'40 g'"):
        cc.read_table(path, types={"share": "number", "mass": "number"})


@given(st.text("'=-+@ a", max_size=5))
def test_escaping_is_undone(text):
    assert unescaped(escaped(text)) == text and not escaped(text).lstrip().startswith(tuple("=-+@"))


@some
@given(st.lists(st.lists(st.sampled_from(["a" * 20, "b", "..."]), max_size=6).map("".join)))
def test_short_names_differ_if_the_long_ones_do(names):
    assert len(set(shortened_apart(names))) == len(set(names))


@settings(max_examples=6)
@given(generators)
def test_every_shape_gives_the_same_sorts(rng):
    piles = rng.integers(0, 3, (rng.integers(3, 7), 6))
    piles[:, :4] = 0, 0, 1, 2
    wide = pd.DataFrame(piles, columns=["ant", "bee", "cow", "dog", "eel", "fox"])
    rows = wide.stack().rename_axis(["Respondent", "Item name"]).reset_index(name="Group no")
    marked = pd.crosstab([rows["Respondent"], rows["Group no"]], rows["Item name"])
    listed = rows.groupby(["Respondent", "Group no"])["Item name"].agg(list).apply(pd.Series)
    foreign = rows.set_axis(["Wer", "Karte", "Stapel"], axis=1)
    with pytest.raises(cc.InputError, match="participant=, object= and pile="):
        cc.read_sorts(foreign)
    expected = piles[:, :, None] == piles[:, None]
    for sorts in (
        *map(cc.read_sorts, (rows, marked, marked.map(["", "x"].__getitem__), listed)),
        cc.read_sorts(foreign, participant="Wer", object="Karte", pile="Stapel"),
    ):
        found = sorts.piles[:, np.argsort(sorts.objects)]
        assert_array_equal(found[:, :, None] == found[:, None], expected)


def test_doubtful_sorts_are_refused(file):
    twice = file("subject,a,b,c\n" + "P,1,1,0\nP,0,0,1\nP,1,0,0\nP,0,1,1\n")
    with pytest.raises(cc.InputError, match="shape='sorts'"):
        cc.read_sorts(twice)
    assert len(cc.read_sorts(twice, shape="sorts").piles) == 4
    coded = file("subject,кот,b,c\n99,1,2,99\n7,1,1,2\n", encoding="cp1251")
    with pytest.raises(cc.InputError, match="missing=99"):
        cc.read_sorts(coded)
    sorts = cc.read_sorts(coded, missing=99, encoding="cp1251")
    assert (sorts.participants[0], sorts.objects[0], sorts.piles[0, 2]) == ("99", "кот", -1)


def test_trials_under_other_headings_and_with_grouped_digits(file):
    trials = file('Hz,slider.response,response\n"1,250",0.5,space\n900,1,space\n', "trials.csv")
    files, options = (trials, file("Hz\n1000\n")), {"x": "Hz", "response": "slider.response"}
    with pytest.raises(cc.InputError, match="decimal="):
        cc.read_trials(*files, stimulus_range=(0, 2000), **options)
    found = cc.read_trials(*files, stimulus_range=(0, 2000), decimal=".", **options)
    assert found.to_frame()[["x", "response"]].to_numpy().tolist() == [[1250, 0.5], [900, 1]]


def test_one_slip_on_a_short_scale_does_not_make_it_percent():
    trials = pd.DataFrame({"x": 0.5, "response": [*RATINGS, 65]})
    with pytest.raises(cc.InputError, match="response_range"):
        cc.read_trials(trials, pd.DataFrame({"x": [0.4]}))


def test_a_row_for_each_pile_beside_other_columns(file):
    text = "user,a,b,c,d,Titel\n1,1,1,0,0,big\n1,0,0,1,1,odd\n2,1,0,0,0,big\n2,0,1,1,1,rest\n"
    assert cc.read_sorts(file(text)).piles.tolist() == [[0, 0, 1, 1], [0, 1, 1, 1]]
    with pytest.raises(cc.InputError, match="line 5: '2'"):
        cc.read_sorts(file(text.replace("1,rest", "2,rest")))


def test_long_form_in_another_order(file):
    table = cc.read_table(
        file("value,feature,pet\n1,fur,cat\n0,eggs,cat\n0,Fur.,hen\n1,eggs,hen\n")
    )
    assert (table.objects, table.values.tolist()) == (("cat", "hen"), [[1, 0], [0, 1]])


@given(st.sampled_from([-99, -9, -3, 0, 1]), st.sampled_from([9, 10, 77, 98, 99, 100, 999]))
def test_the_end_of_a_full_scale_is_no_code(low, high):
    cells = np.tile(np.arange(low, high + 1), 3)[:, None]
    assert cc.read_table(cells).observed.all()


def test_a_full_stop_makes_no_new_label():
    table = cc.read_table(pd.DataFrame({"q": ["agree", "agree", "agree.", "disagree"] * 2}))
    assert table.columns["q"].labels == ("agree", "disagree") and "'agree.'" in table.remarks[0]


def test_a_stray_mark_does_not_turn_other_ticks_into_gaps(tmp_path):
    (file := tmp_path / "t.csv").write_text(
        "name,flies,swims\nbat,x,\nauk,,x\notter,(x),x\ncow,,\n"
    )
    with pytest.raises(cc.InputError, match="like ticks"):
        cc.read_table(file)


def test_long_form_needs_only_one_object_twice(tmp_path):
    rows = "otter,swims,22\nheron,flies,24\nheron,swims,3\nbat,flies,5\n"
    (file := tmp_path / "t.csv").write_text(f"concept,feature,frequency\n{rows}")
    assert cc.read_table(file, empty="absent", threshold=1).values.tolist() == [
        [1, 0],
        [1, 1],
        [0, 1],
    ]


def test_cards_in_rows_are_read_and_a_column_of_piles_is_no_card(tmp_path):
    (file := tmp_path / "t.csv").write_text("card,P1,P2\ncat,1,1\ndog,1,2\ncow,2,1\npig,2,2\n")
    sorts = cc.read_sorts(file)
    assert (sorts.objects, sorts.participants) == (("cat", "dog", "cow", "pig"), ("P1", "P2"))
    assert (sorts.piles[:, 0] == sorts.piles[:, 1]).tolist() == [True, False]
    file.write_text('participant,pile,cards,n\n1,pets,"cat, dog",2\n2,a,"cat, cow",2\n')
    with pytest.raises(cc.InputError, match="If each row is one pile"):
        cc.read_sorts(file)
