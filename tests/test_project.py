import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inference import cli
from inference.errors import InputError
from pipeline import params, presets, project

ROOT = Path(__file__).parents[1]
AWKWARD = 'mes ïmages $HOME ${seed} "it\'s" #1: [a]'


def lcg(*words):
    args = cli._parser().parse_args(list(map(str, words)))
    args.run(args)


def dvc(folder, *words):
    """As from a shell in which the environment is not activated."""
    command = [Path(sys.executable).with_name("dvc"), *words]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": os.defpath}, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data") / AWKWARD, np.random.default_rng(0)
    for index in range(120):
        (parent := folder / ("cat", "dog")[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 255, (28, 28), dtype=np.uint8)).save(parent / f"{index}.png")
    return folder


@pytest.mark.parametrize(
    ("side", "grey", "asked", "expected"),
    [
        (28, True, None, (presets.SMALL, 32)),
        (32, False, None, (presets.PHOTOS, 32)),
        (16, True, None, (presets.SMALL, 16)),
        (64, True, None, (presets.PHOTOS, 64)),
        (3000, False, None, (presets.PHOTOS, 64)),
        (3000, False, 128, (presets.PHOTOS, 128)),
    ],
)
def test_the_size_follows_the_images(side, grey, asked, expected):
    assert presets.choose(side, grey, asked) == expected


def test_nothing_gives_the_digits_and_is_never_overwritten(tmp_path, capsys):
    (tmp_path / ".gitignore").write_text("mine")
    lcg("init", tmp_path)
    assert f"about {presets.SMALL.minutes} minutes" in capsys.readouterr().out
    assert params.load(tmp_path / "params.yaml") == params.Params()
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n") and (tmp_path / "demo/dvc.yaml").exists()
    (tmp_path / "params.yaml").write_text("seed: 5")
    with pytest.raises(InputError, match="already has params.yaml"):
        lcg("init", tmp_path)
    (tmp_path / "pipeline").unlink()
    lcg("init", tmp_path, "--relink")
    assert (tmp_path / "pipeline/stage.sh").exists() and (tmp_path / "params.yaml").read_text() == "seed: 5"


def test_bad_input_writes_nothing(tmp_path, images):
    (table := tmp_path / "labels.csv").write_text("file,smile\nother.png,1\n")
    for words, message in [
        (["--images", tmp_path / "absent"], "does not exist"),
        (["--images", images, "--labels", table], "labels.csv"),
        (["--images", images / "cat"], "no attribute"),
        (["--images", tmp_path], "within the image folder"),
        (["--labels", table], "needs --images"),
        (["-S", "labels.sheet=2024-13-01"], "in quotes"),
        (["--size", 50], "data.size"),
        (["-S", "prior.step=3"], "nearest is `prior.steps`"),
    ]:
        with pytest.raises(InputError, match=message):
            lcg("init", tmp_path / "project", *words)
    with pytest.raises(InputError, match="brace"):
        lcg("init", tmp_path / "{project}")
    assert list(tmp_path.iterdir()) == [table]


def test_a_table_that_needs_a_param_can_be_given_one(tmp_path, images):
    rows = [f"{file.name},{index % 2}" for index, file in enumerate(images.rglob("*.png"))]
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,âgé", *rows]), encoding="cp1252")
    lcg("init", tmp_path, "--images", images, "--labels", table, "-S", "labels.encoding=cp1252")
    found = params.load(tmp_path / "params.yaml")
    assert (found.data.images, found.data.labels, found.labels.encoding) == (images, Path("labels.csv"), "cp1252")
    assert (tmp_path / "params.yaml").read_text().count("# ") == (ROOT / "params.yaml").read_text().count("# ")


def test_inspect_prints_json(images, capsys):
    lcg("inspect", "--images", images, "--json")
    assert json.loads(capsys.readouterr().out)["attributes"]["label"]["classes"] == {"cat": 60, "dog": 60}


def test_without_git_dvc_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    project.init(tmp_path)
    assert not (tmp_path / ".git").exists()
    assert dvc(tmp_path, "repro", "check")[0] == 0


def test_a_project_made_from_the_wheel_runs(tmp_path, images):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert "pipeline.commands:register" in next(site.glob("*.dist-info/entry_points.txt")).read_text()
    script = "import sys; from pipeline.project import init; init('digits'); init(*sys.argv[1:])"
    root = tmp_path / AWKWARD.replace("{seed}", "")
    env = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", script, root, images], cwd=tmp_path, env=env, check=True)
    assert (root / "pipeline").resolve() == site / "pipeline"
    assert (root / "dvc.yaml").read_bytes() == (ROOT / "dvc.yaml").read_bytes()

    code, said = dvc(root, "repro", "labels")
    assert code == 0 and "120 images, 1 attribute" in said and "digits" not in said, said
    assert "Running stage" not in dvc(root, "repro", "labels")[1]
    for file, rerun in [("inference/sampling.py", ["check"]), ("pipeline/stages/labels.py", ["check", "labels"])]:
        (site / file).write_text((site / file).read_text() + "\nchanged = True\n")
        assert re.findall(r"Running stage '(\w+)'", dvc(root, "repro", "labels")[1]) == rerun

    text = (root / "params.yaml").read_text()
    for bad, message in [
        (text.replace(" fit:", " fitt:"), "`data.fit`"),
        (text.replace("seed: 0", ""), "`seed: 0`"),
        (text.replace("  labels: ", "  labels: null #"), "the same folder as `data.images`"),
    ]:
        (root / "params.yaml").write_text(bad)
        code, said = dvc(root, "repro")
        assert code != 0 and message in said and "Traceback" not in said, said
        assert any((root / "outputs/images").iterdir())
