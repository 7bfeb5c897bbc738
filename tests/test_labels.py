"""What the columns of a label table mean."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.errors import InputError
from pipeline.data.attributes import read_attributes
from pipeline.data.labels import read_columns, write_columns
from pipeline.params import LabelParams

NAN = np.nan


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads {heading: cells}, one row an image, and returns the columns by name and the notes as one text."""
    folder = tmp_path_factory.mktemp("labels")

    def read(table, files=None, **params):
        count = len(next(iter(table.values())))
        files = files or [f"{i}.png" for i in range(count)]
        rows = [("file", *table), *zip(files, *table.values(), strict=True)]
        path = folder / "labels.tsv"
        path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
        notes = []
        names = [f"{i}.png" for i in range(count)]
        columns = read_attributes(folder / "images", names, path, LabelParams(**params), notes)
        return {column.name: column for column in columns}, "\n".join(notes)

    return read


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1", "-1"), ("1.0", "0.0"), ("yes", "No"), ("Y", "n"), ("TRUE", "false"), ("yes", "0")]
)
def test_spellings_of_yes_and_no_are_binary_and_empty_is_unknown(read, yes, no):
    smile = read({"Smile": [yes, no, "", yes]})[0]["smile"]
    assert smile.kind == "binary"
    np.testing.assert_array_equal(smile.values, [1, 0, NAN, 1])


@pytest.mark.parametrize(
    ("heading", "cells", "kind", "classes"),
    [
        ("digit", [*range(10)] * 2, "categorical", tuple("0123456789")),
        ("class_id", [*range(30)] * 2, "categorical", tuple(map(str, range(30)))),
        ("pose", ["1", "2.0", "3", "1.0", "2", "3"], "categorical", ("1", "2", "3")),
        ("finding", [-1, 0, 1] * 2, "categorical", ("-1", "0", "1")),
        ("age", [3, 4, 5, 3, 4, 5], "continuous", ()),
        ("alter", [3, 41, 25, 67, 18, 25], "continuous", ()),
        ("smile", [0.003, 1.0, 0.4, 0.9], "binary", ()),
        ("width", [0.3, 0.6, 0.4, 0.9], "continuous", ()),
        ("gender", ["male", "female", "Male", "male"], "categorical", ("female", "male")),
        ("sex", ["F"] * 19 + ["M"], "categorical", ("F", "M")),
        ("glasses", ["None", "Sun", "None", "Sun"], "categorical", ("None", "Sun")),
        ("hair", ["bru\u0308n", "brün", "bru\u0308n", "red", "red"], "categorical", ("brün", "red")),
        ("hair", ["dark red", "Dark_red", "dark red", "red"] * 2, "categorical", ("dark red", "red")),
        ("label", [2**60, 2**60 + 1] * 2, "categorical", (str(2**60), str(2**60 + 1))),
        ("answer", ["yes", "no", "maybe"] * 2, "categorical", ("maybe", "no", "yes")),
    ],
)
def test_kinds_are_inferred(read, heading, cells, kind, classes):
    column = read({heading: cells})[0][heading]
    assert (column.kind, column.classes) == (kind, classes)
    assert column.known.all()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["15,3", "-0,5", "1,234"], [15.3, -0.5, 1.234]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "1\u00a0000"], [1234.5, 2000, 1000]),
        (["−2", "１２", "+1.5E2"], [-2, 12, 150]),
        (["50%", "0.25", "100 %"], [0.5, 0.25, 1]),
        (["1.5", "n/a", "#DIV/0!", "NaN", "2"], [1.5, NAN, NAN, NAN, 2]),
    ],
)
def test_numbers_as_people_write_them(read, cells, expected):
    np.testing.assert_array_equal(read({"yaw": cells})[0]["yaw"].values, np.float32(expected))


def test_a_mark_that_may_be_decimal_or_thousands_needs_the_param(read):
    table = {"price": ["1,234", "12", "2,500"]}
    with pytest.raises(InputError, match="'1,234' in row 2.*labels.decimal"):
        read(table)
    assert read(table, decimal=".")[0]["price"].values[2] == 2500
    assert read(table, decimal=",")[0]["price"].values[2] == 2.5


@pytest.mark.parametrize(
    ("cells", "odd"),
    [([1.5, 20] * 10, "about 3"), ([1.5, 20] * 10, "inf"), ([1.5, 20] * 10, "1e99"), (["yes", "no"] * 10, "yse")]
    + [([0, 1] * 10, "11"), ([0, 1] * 10, "x")],
)
def test_an_odd_cell_is_an_error_that_names_it(read, cells, odd):
    with pytest.raises(InputError, match=f"column 'tilt'.*'{odd}' in row 22"):
        read({"tilt": [*cells, odd]})
    assert read({"tilt": [*cells, odd]}, missing=[odd])[0]["tilt"].known.sum() == 20


@pytest.mark.parametrize("written", ["-1", "-1.0", "-1,00", "-1.000000e+00"])
def test_a_number_that_means_unknown_does_so_however_it_is_written(read, written):
    columns, notes = read({"age": [30, written, "", 41], "smile": [written, 0, 1, "NA"]}, missing=[-1, "NA"])
    np.testing.assert_array_equal(columns["age"].values, [30, NAN, NAN, 41])
    np.testing.assert_array_equal(columns["smile"].values, [NAN, 0, 1, NAN])
    assert f"'age': '{written}' means unknown in row 3" in notes


def test_what_is_no_attribute_is_set_aside_by_name(read):
    others = {
        "person_id": [7, 9] * 10,
        "line": range(20),
        "caption": [f"a photo of thing {i}" for i in range(20)],
        "taken": ["2024-01-02", "2024-01-03"] * 10,
        "tags": ["[1]", "[2]"] * 10,
        "split": ["train", "test"] * 10,
        "source": ["web"] * 20,
        "hat": [0] * 20,
        "blank": [""] * 20,
    }
    columns, notes = read({"smile": [0, 1] * 10} | others)
    assert list(columns) == ["smile"]
    assert all(f"Set aside column '{name}'" in notes for name in others)
    assert "'source': it has one value, 'web'" in notes
    assert read(others, kinds={"person_id": "categorical"})[0]["person_id"].classes == ("7", "9")
    with pytest.raises(InputError, match="'source'.*one value"):
        read(others, columns=["source"])
    with pytest.raises(InputError, match="no column is usable"):
        read(others)


GLASSES = ["None"] * 700 + ["Goggles"] * 10 + ["Reading"] * 290


def test_a_rare_class_is_reported_and_becomes_unknown(read):
    columns, notes = read({"glasses": GLASSES})
    assert columns["glasses"].classes == ("None", "Reading")
    np.testing.assert_array_equal(columns["glasses"].values, [0] * 700 + [NAN] * 10 + [1] * 290)
    assert "'glasses': class 'Goggles' has too few examples (10" in notes
    assert len(read({"glasses": GLASSES}, min_examples=10)[0]["glasses"].classes) == 3


def test_two_percent_positives_among_fifty_are_kept(read):
    columns, notes = read({"hat": [1] + [0] * 49})
    assert (columns["hat"].kind, columns["hat"].values.sum()) == ("binary", 1)
    assert "too few examples of yes (1)" in notes


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"negative": {"glasses": ["none"]}}, [0, 1, 1, NAN]),
        ({"positive": {"glasses": ["Reading"]}}, [0, 0, 1, NAN]),
        ({"positive": {"glasses": ["Reading"]}, "negative": {"glasses": ["None"]}}, [0, NAN, 1, NAN]),
    ],
)
def test_naming_classes_makes_a_column_binary(read, params, expected):
    glasses = read({"glasses": [*GLASSES, ""]}, **params)[0]["glasses"]
    assert glasses.kind == "binary"
    np.testing.assert_array_equal(glasses.values[[0, 700, 710, 1000]], expected)


TABLE = {"Eye Glasses": [0, 1, 0, 1], "Grade (1/3)": [1, 2, 1, 2], "hair": ["red", "red", "grey", "grey"]}


def test_params_choose_rename_and_override(read):
    assert list(read(TABLE, ignore=["Hair"])[0]) == ["eye_glasses", "grade_1_3"]
    rename = {"eye glasses": "Specs", "grade_1_3": "grade"}
    columns, _ = read(TABLE, columns=["specs", "Grade (1/3)"], rename=rename, kinds={"grade": "continuous"})
    assert {name: column.kind for name, column in columns.items()} == {"grade": "continuous", "specs": "binary"}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"columns": ["hiar"]}, "labels.columns names 'hiar'.*Did you mean 'hair'"),
        ({"rename": {"hair": "Eye glasses"}}, "both be called 'eye_glasses'"),
        ({"rename": {"hair": "!"}}, "letters or digits"),
        ({"kinds": {"hair": "continuous"}}, "'red' in row 2.*not a number"),
        ({"negative": {"hair": ["gray"]}}, "no class 'gray'.*'grey', 'red'"),
        ({"negative": {"hair": ["red"]}, "positive": {"hair": ["RED"]}}, "in both"),
        ({"negative": {"hair": ["red"]}, "kinds": {"hair": "categorical"}}, "binary, not categorical"),
    ],
)
def test_wrong_params_are_named(read, params, message):
    with pytest.raises(InputError, match=message):
        read(TABLE, **params)


def test_duplicate_rows_merge_and_conflicts_become_unknown(read):
    files = ["0.png", "1.png", "2.png", "0.png", "gone.png"]
    columns, notes = read({"smile": [1, 0, 1, 0, 1], "age": ["", 20, 30, 40, 50]}, files)
    np.testing.assert_array_equal(columns["smile"].values, [NAN, 0, 1, NAN, NAN])
    np.testing.assert_array_equal(columns["age"].values, [40, 20, 30, NAN, NAN])
    assert "'smile': duplicate rows conflict, so their image counts as unknown: (rows 2, 5)" in notes
    assert "1 row without an image: row 6 ('gone.png')" in notes
    assert "No row for 2 of 5 images" in notes


@pytest.mark.parametrize("prefix", [("", ""), ("pets/", "pets/"), ("train/", "test/")])
def test_folders_are_classes(tmp_path, prefix):
    names = [f"{prefix[0]}cat/a.png", f"{prefix[1]}cat/old/b.png", f"{prefix[0]}unknown/a.png", "loose.png"]
    notes = []
    (column,) = read_attributes(tmp_path, names, None, LabelParams(rename={"label": "pet"}), notes)
    assert (column.name, column.classes) == ("pet", ("cat", "unknown"))
    np.testing.assert_array_equal(column.values, [0, 0, 1, NAN])
    assert "'loose.png'" in notes[0]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("bus car train", ("bus", "car", "train")),
        ("train/bus train/car train/train test/bus", ("bus", "car", "train")),
        ("cat dog test", ("cat", "dog")),
        ("cat/train cat/test dog/train", ("cat", "dog")),
        ("train test1", None),
        ("caf\udce9 th\udce9", ("caf\\udce9", "th\\udce9")),  # Latin-1, as from an old archive
    ],
    ids=ascii,
)
def test_which_folders_are_classes(tmp_path, folders, classes):
    names = [f"{folder}/{i}.png" for folder in folders.split() for i in range(2)]
    columns = read_attributes(tmp_path, names, None, LabelParams(), [])
    assert [column.classes for column in columns] == ([classes] if classes else [])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, unique=True), st.randoms())
def test_order_of_rows_and_columns_does_not_reach_the_stored_bytes(read, tmp_path_factory, yaw, random):
    table = {"yaw": [*yaw, 7.5], "hair": ["red", *(random.choice(["grey", "Grey"]) for _ in yaw)]}
    order = random.sample(range(len(yaw) + 1), len(yaw) + 1)
    shuffled = {name: [table[name][i] for i in order] for name in reversed(table)}
    first, second = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")
    write_columns(first, list(read(table)[0].values()))
    write_columns(second, list(read(shuffled, [f"{i}.png" for i in order])[0].values()))
    assert all(file.read_bytes() == (second / file.name).read_bytes() for file in first.iterdir())
    hair, stored = read_columns(first)
    assert hair.classes[1] == "red"
    np.testing.assert_array_equal(stored.values, np.float32(table["yaw"]))
