"""Results in memory and on disk."""

import csv
import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
import toy
from PIL import Image

from inference import Engine, InputError, Result


@pytest.fixture(scope="module")
def result(engine):
    return engine.edit(engine.compose(num_images=6, seed=0).images, "hair == '=red'", seed=3)


def table(folder):
    return list(csv.DictReader(io.StringIO((folder / "labels.csv").read_text("utf-8"))))


@pytest.mark.parametrize("index", [-1, slice(1, 4), [4, 0], np.arange(6) % 2 == 0, []])
def test_indexing_takes_every_part_along(result, index):
    rows, part = np.atleast_1d(np.arange(6)[index]), result[index]
    assert part.seeds == [result.seeds[row] for row in rows] and part.edited == ("hair",)
    for name in ("images", "latents", "photos", "photo_latents"):
        assert np.array_equal(getattr(part, name), getattr(result, name)[rows])
    assert np.array_equal(part.attributes["age"], result.attributes["age"][rows])
    assert len(list(part)) == len(part.to_pil()) == len(rows)


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".jpeg", ".webp", ".bmp", ".tif", ".tiff"])
def test_a_picture_is_a_grid(result, tmp_path, suffix):
    with Image.open(result.save(tmp_path / "new" / f"grid{suffix}")) as picture:
        assert picture.size == (48, 32)
        assert np.abs(np.array(picture, int)[:16, 16:32] - result.images[1]).mean() < 3


def test_notebooks_show_it(result):
    assert Image.open(io.BytesIO(result._repr_png_())).size == (48, 32)
    assert result[:0]._repr_png_() is None


def test_a_folder_has_files_and_a_table_that_no_spreadsheet_runs(result, tmp_path):
    cells = ["=1+1", "+x", "-2+3", " @a", "-2.5", 'a,"b"']
    folder = replace(result, attributes={"=name": np.array(cells), "seed": -np.ones(6)}).save(f"{tmp_path}/v1.0/")
    rows = table(folder)
    assert [row["'=name"] for row in rows] == ["'=1+1", "'+x", "'-2+3", "' @a", "-2.5", 'a,"b"']
    assert [(int(row["_seed"]), row["seed"]) for row in rows] == [(seed, "-1") for seed in result.seeds]
    assert np.array_equal([np.array(Image.open(folder / row["file_name"])) for row in rows], result.images)
    with pytest.raises(InputError, match="already holds"):
        result.save(folder)
    with pytest.raises(InputError, match="give a folder"):
        result.save(tmp_path / "x.txt")


def test_a_stored_result_edits_as_the_original_does(engine, result, tmp_path):
    expected = engine.edit(result, "smile")
    for source in (result.save(tmp_path / "r.npz"), result.to_bytes(), io.BytesIO(result.to_bytes())):
        loaded = Result.load(source)
        assert loaded.seeds == result.seeds and list(loaded.attributes["hair"]) == ["=red"] * 6
        assert np.array_equal(engine.edit(loaded, "smile").images, expected.images)


def test_only_the_same_generator_takes_it(result, tmp_path):
    relabelled = Engine(toy.write(tmp_path / "same", toy.faces()[:1]))
    assert (relabelled.edit(result, "smile").attributes["smile"] > 0.5).all()
    with pytest.raises(InputError, match="another generator"):
        Engine(toy.write(tmp_path / "other", toy.faces(), generator="other")).edit(result, "smile")


def test_what_is_no_result_is_refused(result, tmp_path):
    def rewritten(write=np.savez, **changes):
        buffer = io.BytesIO()
        write(buffer, **(dict(np.load(io.BytesIO(result.to_bytes()))) | changes))
        return buffer.getvalue()

    for source, message in (
        (tmp_path / "absent.npz", "absent.npz"),
        (result.to_bytes()[:-40], "zip"),
        (pickle.dumps(result), "zip"),
        (rewritten(np.savez_compressed), "compressed"),
        (rewritten(header='{"format": 2}'), "upgrade"),
        (rewritten(latents=np.array([None] * 6)), "Object arrays"),
        (rewritten(latents=result.latents[:2]), "length"),
        (rewritten(images=result.images / 255), "uint8"),
        (rewritten(photos=result.photos[:, :4]), "photos"),
    ):
        with pytest.raises(InputError, match=message):
            Result.load(source)
