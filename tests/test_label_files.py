"""Label files as people save them, their rows matched to images, and `lcg inspect`."""

import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from inference.errors import InputError
from inference.images import Preprocessing
from pipeline import paths
from pipeline.data import inspection
from pipeline.data.arrays import read_scores
from pipeline.data.attributes import read_attributes
from pipeline.data.labels import read_columns
from pipeline.data.matching import Matcher
from pipeline.data.split import Split
from pipeline.data.store import write_store
from pipeline.params import LabelParams

NAMES = ["001.jpg", "002.jpg", "003.jpg"]
PLAIN = "file,smile,age\n001.jpg,1,2.5\n002.jpg,0,3\n003.jpg,1,\n"
FRAME = pd.DataFrame({"file": NAMES, "smile": [True, False, True], "age": [2.5, 3, None]})
EXPECTED = {"age": [2.5, 3, np.nan], "smile": [1, 0, 1]}


def read(path, content=None, **params):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    columns = read_attributes(path.parent / "images", NAMES, path, LabelParams(**params), notes)
    return {column.name: column.values for column in columns}, "\n".join(notes)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", "\t").replace("\n", "\r"),
        PLAIN.replace(",", " , ").replace("\n", ",\n\n"),
        PLAIN.replace("1,\n", "1\n"),
        "file\tsmile\tage\n001.jpg\t1\t2.5\t\n002.jpg\t0\t3\t\n003.jpg\t1\t\t\n",
        "\ufeffMy labels, v2;;\r\n;;\r\nFile Name;Smile;AGE\r\n001.jpg;yes;2,5\r\n002.jpg;No;3\r\n003.jpg;Y;\r\n;;\r\n",
        "sep=,\nExported by,Ann\n,Face,Person\n" + PLAIN + "Total,2,5.5\n",
        "file,smile,age\ntext,0/1,years\n" + PLAIN.partition("\n")[2],
        "3\r\nSmile Age \r\n001.png  1 2.5\r\n002.png -1 3\r\n003.png  1 NA\r\n",
        "id smile age\n1 1 2.5\n2 0 3\n3 1 NA\nTotal 2\n",
        '"smile"\t"age"\n"001.jpg"\t1\t2.5\n"002.jpg"\t0\t3\n"003.jpg"\t1\tNA\n',
        ",smile,age\n001.jpg,1,2.5\n002.jpg,0,3\n003.jpg,1,\n",
        ",age,image_id,smile\n1,,3,1\n2,2.5,1,1\n3,3,2,0\n",
        'note,age,smile,Bild\n"a, ""b""\nc",2.5,1,001\nd,3,0,002\ne,,1,003\n',
    ],
)
def test_text_layouts_read_alike(tmp_path, text):
    np.testing.assert_equal(read(tmp_path / "labels.CSV", text)[0], EXPECTED)


def test_json_lines(tmp_path):
    nested = FRAME.assign(file=[{"path": name} for name in NAMES], boxes=[[1], [2], [1]])
    np.testing.assert_equal(read(tmp_path / "a.jsonl", nested.to_json(orient="records", lines=True))[0], EXPECTED)


def test_a_caption_cut_in_the_middle_of_an_emoji_does_not_stop_the_labels(tmp_path):
    rows = zip(NAMES, [1, 0, 1], ["so \ud83d", "b", "c"], strict=True)
    lines = (json.dumps({"file": name, "smile": smile, "caption": caption}) for name, smile, caption in rows)
    np.testing.assert_equal(read(tmp_path / "a.jsonl", "\n".join(lines))[0], {"smile": [1, 0, 1]})


def test_one_column_of_scores_is_not_split_at_its_spaces(tmp_path):
    (tmp_path / "a.csv").write_text("Hair colour\nred\ndark red\nred\nred\ndark red\nred\n")
    (column,) = read_scores(tmp_path / "a.csv", "012345", LabelParams(), [])
    assert (column.name, column.classes) == ("hair_colour", ("dark red", "red"))
    assert column.values.tolist() == [1, 0, 1, 1, 0, 1]


def test_parquet_with_embedded_pictures(tmp_path):
    nested = FRAME.assign(file=[{"bytes": b"\xff", "path": name} for name in NAMES], boxes=[[1], [2], [1]])
    nested.set_axis([5, 9, 7]).to_parquet(tmp_path / "a.parquet")
    values, notes = read(tmp_path / "a.parquet")
    np.testing.assert_equal(values, EXPECTED)
    assert "file.bytes" in notes


def test_a_workbook_is_read_from_its_longest_sheet_with_its_own_row_numbers(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        FRAME[["file", "smile"]].head(2).to_excel(book, sheet_name="Draft", index=False)
        FRAME.assign(file=[1, 2, 3], age=[2.5, 3, "#N/A"]).to_excel(book, sheet_name="All", startrow=2, startcol=1)
    values, notes = read(path)
    np.testing.assert_equal(values, EXPECTED)
    assert "not 'Draft'" in notes and "'#N/A' means unknown in row 6" in notes
    assert list(read(path, sheet="Draft")[0]) == ["smile"]
    with pytest.raises(InputError, match="the sheets are 'Draft', 'All'"):
        read(path, sheet="Other")


def test_a_merged_cell_labels_all_its_rows(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="openpyxl") as book:
        FRAME.to_excel(book, index=False)
        book.sheets["Sheet1"].merge_cells("C3:C4")
    np.testing.assert_equal(read(tmp_path / "a.xlsx")[0]["age"], [2.5, 3, 3])


def test_a_first_row_of_text_labels_is_not_taken_for_headings(tmp_path):
    (tmp_path / "a.csv").write_text("ann,cat\nbob,dog\ncy,dog\n")
    with pytest.raises(InputError, match="'ann' names an image"):
        read_attributes(tmp_path, ["ann.png", "bob.png", "cy.png"], tmp_path / "a.csv", LabelParams(), [])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    content = PLAIN.replace("age", "âge").encode(encoding)
    with pytest.raises(InputError, match="labels.encoding"):
        read(tmp_path / "a.csv", content)
    assert "âge" in read(tmp_path / "a.csv", content, encoding=encoding)[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", None, "no such file"),
        ("a.pkl", "x", "not a known kind"),
        ("a.csv", "", "no rows"),
        ("a.csv", "file,smile\n", "no rows"),
        ("a.csv", "001.jpg,1\n002.jpg,0\n", "starts with data in row 1"),
        ("a.csv", "001,1\n002,0\n003,1\n", "row of headings"),
        ("a.csv", PLAIN.replace("2.5", "2,5"), "row 2: more cells"),
        ("a.csv", "Datei,yaw\n001.jpg,2,5\n002.jpg,3,5\n", "rows 2, 3: more cells"),
        ("a.csv", PLAIN.replace("002", '"002'), "row 3 cannot be split"),
        ("a.csv", PLAIN.replace("age", "Smile"), "both be called 'smile'"),
        ("a.csv", PLAIN.replace("00", "x"), "no row names an image.*'x1.jpg'.*'001.jpg'"),
        ("a.csv", "age,smile\n1,0\n2,1\n3,0\n", "none of the columns.*holds file names"),
        ("a.csv", "a,b,smile\n001.jpg,002.jpg,0\n002.jpg,001.jpg,1\n", "'a', 'b' each name images"),
        ("a.txt", "Smile Hat\n001.jpg 1 -1\n002.jpg 1\n003.jpg -1 1\n", "row 3: fewer cells"),
        ("a.txt", "id age hat\n1 30 1\n2 0\n3 41 0\n", "row 3: fewer cells"),
        ("a.txt", "hat file age yaw\n1 001.jpg 30 5\n0 002.jpg 7\n", "row 3: fewer cells"),
        ("a.tsv", "smile\that\n001.jpg\t1\t\n002.jpg\t0\t\n", "'smile' could stand over the file names"),
        ("a.tsv", "smile\that\n001.jpg\t1\t\n002.jpg\t0\t1\n", "'smile' could stand over the file names"),
        ("a.jsonl", '{"file": "001.jpg"}\n[1]\n', "row 2 is not a JSON object"),
        ("a.xlsx", PLAIN, "cannot be read as .xlsx"),
        ("a.parquet", PLAIN, "cannot be read as .parquet"),
    ],
)
def test_a_bad_file_fails_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(tmp_path / name, content)


def test_the_file_column_can_be_named(tmp_path):
    values, _ = read(tmp_path / "a.csv", "nr,smile\n3,0\n1,1\n", file_column="Nr")
    np.testing.assert_equal(values, {"smile": [1, np.nan, 0]})


IMAGES = ["cats/1.jpg", "dogs/1.jpg", "0012.JPG", unicodedata.normalize("NFD", "é.png"), "v1.2.png", "a.jpg", "A.jpg"]


@pytest.mark.parametrize(
    ("cell", "image"),
    [
        ("dogs/1.jpg", 1),
        ("./Dogs/1.PNG", 1),
        ("C:\\data\\cats\\1.jpg", 0),
        ("12", 2),
        ("12.0", 2),
        ("É.jpg", 3),
        ("v1.2", 4),
        ("A.jpg", 6),
        ("birds/1.jpg", -1),
        ("", -1),
    ],
)
def test_a_row_finds_its_image(cell, image):
    assert Matcher(IMAGES, "images").match(pd.Series([cell])).tolist() == [image]


def test_an_image_goes_to_the_row_that_names_it_best():
    matcher = Matcher(["1.jpg"], "train")
    assert matcher.match(pd.Series(["1.png", "1.jpg"])).tolist() == [-1, 0]
    assert matcher.match(pd.Series(["test/1.jpg", "train/1.jpg"])).tolist() == [-1, 0]


def test_ambiguity_is_an_error():
    with pytest.raises(InputError, match="row 7: '1.jpg' could be any of 'cats/1.jpg', 'dogs/1.jpg'"):
        Matcher(IMAGES, "images").match(pd.Series(["1.jpg"], index=[7]))
    with pytest.raises(InputError, match="name different files"):
        Matcher(["1.jpg"], "images").match(pd.Series(["test/1.jpg", "train/1.jpg"]))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    for i in range(12):
        Image.new("L", (8, 8)).save(f"images/{i}.png")
    rows = (f"{i}.png,{i % 2},{i},{'red' if i < 4 else 'grey'}\n" for i in range(13))
    Path("labels.csv").write_text("file,Big Smile,age,hair\n" + "".join(rows))
    Path("params.yaml").write_text("data: {images: images, labels: labels.csv}\nlabels: {rename: {big smile: smile}}")


def test_inspect_prints_json_alone_on_stdout_and_follows_the_project(project, capsys):
    inspection.run("images", "labels.csv", True)
    out, err = capsys.readouterr()
    assert json.loads(out) == {
        "images": 12,
        "attributes": {
            "age": {"kind": "continuous", "labelled": 12, "mean": 5.5, "min": 0, "max": 11},
            "hair": {"kind": "categorical", "labelled": 12, "classes": {"grey": 8, "red": 4}},
            "smile": {"kind": "binary", "labelled": 12, "mean": 0.5},
        },
    }
    assert "row 14 ('12.png')" in err


def test_inspect_says_when_a_folder_has_no_labels(project, capsys):
    inspection.run("images", None, False)
    out, err = capsys.readouterr()
    assert out == "12 images, 0 attributes\n"
    assert "No labels" in err


def test_the_stage_writes_labels_in_the_order_of_the_store(project):
    Path("images/5.png").write_bytes(b"damaged")
    names = [f"{i}.png" for i in reversed(range(12))]
    write_store(paths.IMAGES, "images", Split(names[:10], names[10:], []), Preprocessing(8, 1, None, "crop"))
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([sys.executable, "-m", "pipeline.stages.labels"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert read_columns(paths.LABELS)[0].values.tolist() == [11, 10, 9, 8, 7, 6, 4, 3, 2, 1, 0]
    assert "unreadable: row 7 ('5.png')" in done.stderr


@pytest.fixture
def inspect_faces(tmp_path, monkeypatch, capsys):
    if not os.environ.get("LCG_TEST_DATA"):
        pytest.skip("LCG_TEST_DATA is not set")
    data = Path(os.environ["LCG_TEST_DATA"]).resolve() / "data"
    monkeypatch.chdir(tmp_path)

    def inspect(table):
        inspection.run(data / "ffhq5k/images", data / table, True)
        return json.loads(capsys.readouterr().out)["attributes"]

    return inspect


@pytest.mark.parametrize(
    "layout",
    ["plain.csv", "celeba-layout.txt", "celeba-kaggle-layout.csv", "metadata.jsonl", "pandas-index.csv"]
    + ["spreadsheet-export.csv"],
)
def test_real_layouts_read_alike(inspect_faces, layout):
    expected = {"smile": ("binary", 0.5833), "glasses": ("binary", 0.2333)}
    if "celeba" not in layout:
        expected |= {"age": ("continuous", 27.7833), "yaw": ("continuous", 0.8983)}
    found = inspect_faces(f"label-files/{layout}")
    assert {name: (entry["kind"], round(entry["mean"], 4)) for name, entry in found.items()} == expected


def test_the_face_labels_read_sensibly(inspect_faces):
    found = inspect_faces("ffhq5k/labels.csv")
    assert [found[name]["kind"] for name in ("gender", "smile", "age")] == ["categorical", "binary", "continuous"]
    assert found["smile"]["labelled"] == 4963
    assert found["glasses"]["classes"] == {"NoGlasses": 3965, "ReadingGlasses": 790, "Sunglasses": 198}
