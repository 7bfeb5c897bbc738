"""A bundle loads whole or not at all, and is replaced likewise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy

from inference import BundleError, Engine
from inference.bundle import Bundle


@pytest.fixture
def folder(toy_bundle, tmp_path):
    return shutil.copytree(toy_bundle, tmp_path / "bündle copy")


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("damage", [None, lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-1] + b"\xff"])
def test_any_damaged_or_missing_file_is_named(folder, damage):
    for name, data in files(folder).items():
        (folder / name).write_bytes(damage(data)) if damage else (folder / name).unlink()
        with pytest.raises(BundleError, match=name.name):
            Engine(folder)
        (folder / name).write_bytes(data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=2), "format 2.*Upgrade"),
        (lambda m: m.update(format=0), "format"),
        (lambda m: m.update(format="1"), "damaged"),
        (lambda m: m.pop("generator"), "generator"),
        (lambda m: m["files"].pop("prior.npz"), "prior.npz"),
        (lambda m: m["files"].update({"../other.npz": ""}), "files"),
        (lambda m: m["generator"].update(latent_dim=5), "prior.npz"),
        (lambda m: m["generator"]["preprocessing"].update(size=32), "generator"),
        (lambda m: m["generator"]["preprocessing"].update(channels=2), "channels"),
        (lambda m: m["attributes"][0].update(name="grin"), "does not list"),
        (lambda m: m["attributes"][0].update(margins=[]), "smile"),
        (lambda m: m["attributes"][3].update(range=None), "age"),
        (lambda m: m["attributes"][4].update(classes=["a", "b"], margins=[1, 1]), "attributes/"),
    ],
)
def test_a_wrong_manifest_is_named(folder, change, message):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match=message) as error:
        Engine(folder).compose()
    assert "manifest.json" in str(error.value)


def test_what_is_no_bundle_is_refused(folder):
    for source in (folder / "absent", folder / "manifest.json", folder.parent, None):
        with pytest.raises(BundleError, match="outputs/bundle"):
            Engine(source)


def test_a_running_engine_outlives_its_folder(engine, folder):
    running = Engine(folder)
    toy.write(folder, toy.faces()[:1])
    assert list(Engine(folder).attributes) == ["smile"] and len(list((folder / "attributes").iterdir())) == 1
    assert np.array_equal(running.compose("glasses", seed=0).images, engine.compose("glasses", seed=0).images)


def test_the_same_model_gives_the_same_bytes_wherever_it_is_written(toy_bundle, tmp_path):
    assert files(toy.write(tmp_path / "again", toy.faces())) == files(toy_bundle)


def test_an_interrupted_write_leaves_the_old_bundle(folder, monkeypatch):
    before, rename = files(folder), Path.rename

    def interrupted(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        toy.write(folder, [])
    assert files(folder) == before and list(folder.parent.iterdir()) == [folder]


def test_writing_repairs_a_bundle_but_destroys_nothing_else(folder, tmp_path):
    bundle, notes = Bundle.read(folder), tmp_path / "notes.txt"
    notes.write_text("mine")
    for target in (tmp_path, notes):
        with pytest.raises(BundleError, match="would be lost"):
            bundle.write(target)
    assert notes.read_text() == "mine"
    (folder / "manifest.json").unlink()
    (tmp_path / "link").symlink_to(folder)
    bundle.write(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and Bundle.read(folder) == bundle
