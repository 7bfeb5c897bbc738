import os
import pickle
import subprocess
import sys
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from inference.errors import InputError
from inference.images import Preprocessing
from pipeline.data import store as store_module
from pipeline.data.folder import list_images, scan
from pipeline.data.split import split
from pipeline.data.store import ImageStore, choose_preprocessing, write_store


def write_images(root, count=30, shape=(20, 24, 3), name="{:03}.png"):
    random = np.random.default_rng(0)
    for index in range(count):
        path = root / name.format(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(path)
    return root


def build(root, out, size=16, share=0.3, **options):
    sides = split(list_images(root), share)
    return write_store(out, root, sides, choose_preprocessing(root, sides.train + sides.held_out, size, **options))


def test_listing_finds_images_at_any_depth_and_passes_over_clutter(tmp_path):
    images = ["A.JPG", "b/c/猫.png", "b/d.jpg/e.WebP"]
    for name in [*images, "notes.txt", ".DS_Store", "b/._A.JPG", "__MACOSX/x.png", ".cache/y.png", "Thumbs.db"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert (list_images(tmp_path), scan(tmp_path).other_files) == (images, ["notes.txt"])
    with pytest.raises(InputError, match="not a folder"):
        list_images(tmp_path / "A.JPG")
    with pytest.raises(InputError, match="does not exist"):
        list_images(tmp_path / "missing")
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed/photos.zip").touch()
    with pytest.raises(InputError, match="holds no images, only 'photos.zip'"):
        list_images(tmp_path / "packed")


def test_linked_folders_are_read_once_and_loops_end(tmp_path):
    root = write_images(tmp_path / "root", 1, name="real/{}.png")
    write_images(tmp_path / "elsewhere", 1)
    write_images(tmp_path / "unrelated", 1)
    links = {"alias": "real", "linked": "../elsewhere", "real/loop": "..", "up": "..", "self": "self"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    listing = scan(root)
    assert listing.images == ["linked/000.png", "real/0.png"]
    assert list(listing.skipped_folders) == ["alias/", "real/loop/", "up/"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.sets(st.text("aé한/.1", min_size=1), max_size=30), st.sets(st.text("xyz", min_size=1), max_size=30))
def test_an_images_side_depends_on_nothing_but_its_name(names, others):
    held_out = set(split(names, 0.5).held_out)
    assert set(split(names | others, 0.5).held_out) - others == held_out
    decomposed = {unicodedata.normalize("NFD", name): name for name in names}
    assert {decomposed[name] for name in split(decomposed, 0.5).held_out} == held_out


def test_the_split_has_the_share_asked_for_and_any_stretch_is_a_fair_sample():
    sides = split([f"{kind}/{index}.png" for kind in ("cat", "dog") for index in range(2500)], 0.1)
    assert len(sides.held_out) == pytest.approx(500, abs=60)
    assert sum(name.startswith("cat") for name in sides.train[:500]) == pytest.approx(250, abs=35)


def test_shots_of_one_item_stay_on_one_side():
    names = [f"shoe{item}_{shot}.jpg" for item in range(100) for shot in range(4)]
    sides = split([*names, "logo.png"], 0.3, r"^(\w+)_\d")
    train, held_out = ({name.split("_")[0] for name in side} for side in (sides.train, sides.held_out))
    assert 15 < len(held_out) < 45
    assert not train & held_out
    assert sides.ungrouped == ["logo.png"]


def test_a_group_pattern_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match="such as a.png"):
        split(["a.png"], 0.1, "(z)")


def test_rows_are_the_named_images_and_unreadable_files_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "SHARD_BYTES", 5 * 16 * 16 * 3)
    root = write_images(tmp_path / "images", name="ü/{}.png")
    write_images(root, 5, (50, 30), "{}.JPG")
    (root / "broken.jpg").write_bytes((root / "0.JPG").read_bytes()[:700])
    (root / "dangling.png").symlink_to("nowhere")
    os.mkfifo(root / "pipe.png")
    build(root, tmp_path / "out")

    store = pickle.loads(pickle.dumps(ImageStore(tmp_path / "out")))
    assert store.unreadable == ["broken.jpg", "dangling.png", "pipe.png"]
    assert sorted(store.names + store.unreadable) == list_images(root)
    assert store.train_count == sum(map(len, store.train))
    assert max(map(len, store.train)) <= 5
    assert len(store.train[1::2]) == len(store.train) // 2
    expected = store.preprocessing.load_all([root / name for name in store.names])
    assert np.array_equal(np.concatenate([*store.train, *store.held_out]), expected)


def test_the_same_images_give_the_same_bytes_wherever_they_are_and_whatever_was_there(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "SHARD_IMAGES", 4)
        build(write_images(tmp_path / "old", 50), tmp_path / "a")
    for name in "ab":
        root = write_images(tmp_path / f"images-{name}")
        (root / "empty.png").touch()
        build(root, tmp_path / name)
    a, b = ({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in "ab")
    assert a == b


def test_one_colour_image_keeps_the_whole_set_in_colour(tmp_path):
    root = write_images(tmp_path / "images", shape=(20, 20))
    Image.open(root / "000.png").convert("RGB").save(root / "grey-as-rgb.jpg")
    assert build(root, tmp_path / "out").train[0].shape[1:] == (16, 16, 1)
    assert build(root, tmp_path / "out", channels=3).train[0].shape[1:] == (16, 16, 3)
    Image.new("RGB", (20, 20), "red").save(root / "red.png")
    assert build(root, tmp_path / "out").train[0].shape[1:] == (16, 16, 3)


def test_the_crop_refers_to_the_commonest_size_and_applies_at_the_generators_size_too(tmp_path):
    root = write_images(tmp_path / "images", shape=(32, 32, 3))
    write_images(root, 1, (16, 16, 3), "small{}.png")
    store = build(root, tmp_path / "out", crop=(0, 0, 16, 16))
    rows = dict(zip(store.names, np.concatenate([*store.train, *store.held_out]), strict=True))
    assert store.preprocessing.frame == (32, 32)
    assert np.array_equal(rows["000.png"], np.asarray(Image.open(root / "000.png"))[:16, :16])
    assert np.array_equal(
        rows["small0.png"], Preprocessing(16).load(np.asarray(Image.open(root / "small0.png"))[:8, :8])
    )


@pytest.mark.parametrize(
    ("count", "share", "message"), [(3, 0.3, "3 usable images"), (20, 1e-9, "none is held out"), (20, 0.99, "Lower")]
)
def test_too_few_images_on_a_side_is_an_error(tmp_path, count, share, message):
    with pytest.raises(InputError, match=message):
        build(write_images(tmp_path / "images", count), tmp_path / "out", share=share)


def test_a_failed_run_leaves_no_store(tmp_path):
    root = write_images(tmp_path / "images")
    build(root, tmp_path / "out")
    for file in root.iterdir():
        file.write_text("version 1")
    with pytest.raises(InputError, match="0 usable images and 30 unreadable"):
        build(root, tmp_path / "out")
    with pytest.raises(InputError, match="dvc repro"):
        ImageStore(tmp_path / "out")


def test_memory_does_not_grow_with_the_number_of_images(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "SHARD_BYTES", 2**20)
    root = write_images(tmp_path / "images", 400, (8, 8, 3))
    tracemalloc.start()
    try:
        store = build(root, tmp_path / "out", size=128)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(store.names) * 128 * 128 * 3 / 4


def test_the_stage_names_all_that_it_leaves_out_and_fails_without_a_traceback(tmp_path):
    def run(images):
        (tmp_path / "params.yaml").write_text(f"data: {{images: {images}, size: 16, held_out: 0.3}}")
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, "-m", "pipeline.stages.images"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    root = write_images(tmp_path / "photos")
    (root / "phone.HEIC").touch()
    (root / "notes.txt").touch()
    done = run("photos")
    assert done.returncode == 0, done.stderr
    assert "phone.HEIC" in done.stderr and "notes.txt" in done.stderr
    assert len(ImageStore(tmp_path / "outputs/images").names) == 30

    (tmp_path / "empty").mkdir()
    failed = run("empty")
    assert failed.returncode == 1
    assert failed.stderr.startswith("images: empty holds no images")


@pytest.mark.skipif("LCG_TEST_DATA" not in os.environ, reason="LCG_TEST_DATA does not name the folder of real faces")
def test_real_faces_are_edited_from_the_pixels_that_training_saw(tmp_path):
    root = Path(os.environ["LCG_TEST_DATA"], "data/ffhq5k/images")
    sides = split(list_images(root)[:100], 0.1)
    store = write_store(tmp_path, root, sides, choose_preprocessing(root, sides.train, 64, crop=(16, 24, 112, 120)))
    assert store.preprocessing == Preprocessing(64, 3, (16, 24, 112, 120), "crop", (128, 128))
    assert np.array_equal(
        store.preprocessing.load_all([Image.open(root / name) for name in sides.train]), store.train[0]
    )
