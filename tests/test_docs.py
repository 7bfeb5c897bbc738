"""The manual's examples run as they stand. Those that need a server, a registry or a cluster run in its own tests."""

import argparse
import glob
import re
import shlex
from pathlib import Path

import checkpoint_files as files
import numpy as np
import pytest
import toy
from manual import PAGES, ROOT, blocks
from matplotlib import cbook
from PIL import Image
from ruamel.yaml import YAML

from inference import Engine, InputError, cli, landmarks
from pipeline import params, project


def commands(page, *programs):
    """The words of each of a page's shell commands that starts with one of the programs."""
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    lines += [line[2:] for block in blocks(page, "console") for line in block.splitlines() if line.startswith("$ ")]
    parts = (part for line in lines for part in re.split(r" && | -- ", line) if part.startswith(programs))
    return [shlex.split(part, comments=True) for part in parts]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A project's folder, whose bundle has the attributes of both the digits and the faces."""
    axes = toy.AXES
    attributes = [
        *(toy.binary(name, axes[k]) for k, name in enumerate(["smile", "glasses", "loop"])),
        toy.continuous("age", axes[3]),
        toy.continuous("thickness", axes[4], centre=2.4, deviation=0.7),
        toy.continuous("slant", axes[5], centre=8, deviation=15),
        toy.categorical("digit", axes[6:16], tuple("0123456789")),
    ]
    engine = Engine(toy.write(tmp_path / "outputs/bundle", attributes, largest_misfit=10))
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a.png", "b.png", "me.jpg"]):
        engine.compose(seed=seed).save(name)
    return tmp_path


def follow(page):
    names = {"engine": Engine("outputs/bundle")}
    for block in blocks(page, "python"):
        exec(block, names)
    for _, *words in commands(page, "lcg info", "lcg compose", "lcg edit", "lcg dataset"):
        if "--cluster" not in words:
            expanded = [found for word in words for found in (glob.glob(word) if "*" in word else [word])]  # noqa: PTH207
            assert cli.main(expanded) == 0, words
            assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", ["README.md", "docs/engine.md", "docs/dataset.md"])
def test_the_examples_of_composing_and_editing(folder, page):
    before = set(folder.iterdir())
    follow(page)
    assert set(folder.iterdir()) > before


@pytest.mark.skipif(not landmarks.model_path().is_file(), reason="there is no landmark model")
def test_the_examples_of_ordinary_photos(folder):
    pytest.importorskip("pillow_heif", reason="the faces extra is not installed").register_heif_opener()
    photo = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((256, 300))
    photo.save("IMG_0042.HEIC", enc_params={"preset": "ultrafast"})
    Image.fromarray(np.hstack([photo, photo])).save("group.jpg")
    Path("album").mkdir()
    photo.save("album/1.jpg")
    follow("docs/faces.md")
    assert [Image.open(name).width for name in ("older.png", "smiling/1.png", "group.png")] == [256, 256, 512]


def test_the_example_of_choosing_a_backend(folder):
    *anywhere, on_a_second_gpu = blocks("docs/backends.md", "python")[0].splitlines()
    assert all(isinstance(eval(line), Engine) for line in anywhere)
    try:
        assert eval(on_a_second_gpu).placements["decoder.onnx"].device == "cuda:1"
    except InputError as error:
        assert "tensorrt on cuda:1" in str(error)


def test_the_example_of_reading_a_checkpoint(folder):
    Path("stylegan2-ffhq.pkl").write_bytes(files.pickled({"G_ema": files.nvidia(files.stylegan2())}))
    exec(next(block for block in blocks("docs/checkpoints.md", "python") if "import torch" in block), names := {})
    assert names["images"].shape == (4, 3, 16, 16)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_params_are_ones_that_exist(page):
    for _, *words in commands(page, "lcg "):
        assert cli._parser().parse_args(words).run
    for words in commands(page, "lcg init", "dvc exp run"):
        settings = project.parse_settings(words[at + 1] for at, word in enumerate(words) if word == "-S")
        params.validate(project._document(settings))
    for block in blocks(page, "yaml"):
        params.validate(YAML(typ="safe").load(block))
    for words in commands(page, "python -m benchmarks"):
        assert (ROOT / f"{words[2].replace('.', '/')}.py").is_file()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", (ROOT / page).read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        assert (target := (ROOT / page).parent / name if name else ROOT / page).exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []


def test_every_command_and_option_has_help():
    (listing,) = (action for action in cli._parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, command in listing.choices.items():
        assert command.description and command.format_help(), name
        assert [action.dest for action in command._actions if not action.help] == [], name
