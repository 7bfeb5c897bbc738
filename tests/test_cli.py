"""`lcg compose`, `lcg edit` and `lcg info`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inference import Result, cli


@pytest.fixture
def lcg(toy_bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "CHUNK_BYTES", 2 * 16 * 16 * 3)

    def run(command, *arguments, code=0):
        assert cli.main([command, str(toy_bundle), *arguments]) == code
        return capsys.readouterr()

    return run


def written(folder):
    rows = list(csv.DictReader(Path(folder, "labels.csv").read_text().splitlines()))
    return rows, np.array([np.array(Image.open(Path(folder, row["file_name"]))) for row in rows], int)


def test_compose_gives_the_engines_images_in_each_form(lcg, engine):
    expected = engine.compose("smile", num_images=5, seed=3, guidance_scale={"smile": 4})
    for output in ("grid.png", "folder", "r.npz"):
        said = lcg("compose", "-n", "5", "smile", "--seed", "3", "--guidance-scale", "smile=4", "-o", output)
        assert said.out.strip() == output
    rows, images = written("folder")
    assert [int(row["seed"]) for row in rows] == expected.seeds and np.abs(images - expected.images).max() <= 1
    assert np.array_equal(Result.load("r.npz").images, expected.images) and Image.open("grid.png").size == (48, 32)


def test_a_random_seed_is_told(lcg):
    seed = lcg("compose", "-o", "a.png").err.split()[1]
    lcg("compose", "-o", "b.png", "--seed", seed)
    assert Path("a.png").read_bytes() == Path("b.png").read_bytes()


def test_edit_gives_every_input_its_own_file(lcg, engine):
    names = ["a.png", "a.2.png", "A.bmp", "a.tif", "=b.png"]
    for name, picture in zip(names, engine.compose("~smile", num_images=5, seed=0).to_pil(), strict=True):
        picture.save(name)
    lcg("edit", *names, "-o", "out", "smile", "--keep", "age,curl", "--seed", "1")
    rows, images = written("out")
    expected = engine.edit(names, "smile", keep=["age", "curl"], seed=1)
    assert [row["file_name"] for row in rows] == ["a.png", "a.2.png", "A.3.png", "a.4.png", "./=b.png"]
    assert [int(row["seed"]) for row in rows] == expected.seeds and np.abs(images - expected.images).max() <= 1


def test_edits_chain_through_saved_results(lcg):
    lcg("compose", "~glasses", "-n", "3", "--seed", "0", "-o", "0.npz")
    lcg("edit", "0.npz", "age == 55", "-o", "1.npz")
    lcg("edit", "-o", "2.npz", "1.npz", "glasses")
    found = Result.load("2.npz").attributes
    assert (found["glasses"] > 0.5).all() and np.allclose(found["age"], 55, atol=3)


def test_info(lcg, engine):
    text = lcg("info").out
    assert all(part in text for part in ("16x16 colour", "light brown", "0 to 80; == means within 3", "NOT LEARNT"))
    assert [a["name"] for a in json.loads(lcg("info", "--json").out)["attributes"]] == list(engine.attributes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compose smil -o out", "Did you mean 'smile'"),
        ("compose smile&frown -o out", "cannot produce"),
        ("compose -n 0 -o out", "num_images"),
        ("compose -n 9000000 -o out.txt", "give a folder"),
        ("compose --backend abacus -o out", "abacus"),
        ("compose -o me.png/x.png", "me.png"),
        ("edit absent.png smile -o out", "absent.png"),
        ("edit me.png smile -o me.png", "one of the inputs"),
        ("edit me.png r.npz smile -o out", "alone"),
    ],
)
def test_a_failure_is_one_message_and_writes_nothing(lcg, tmp_path, arguments, message):
    Path("me.png").write_bytes(b"mine")
    said = lcg(*arguments.split(), code=1)
    assert said.err.startswith("lcg: ") and message in said.err and not said.out
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]
