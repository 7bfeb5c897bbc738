"""`lcg init`: a DVC project of one's own, around the installed code."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from inference.decoding import opened
from inference.errors import InputError
from pipeline import params, presets
from pipeline.data.arrays import read_latents, read_scores
from pipeline.data.attributes import read_attributes
from pipeline.data.folder import list_images
from pipeline.data.inspection import overview
from pipeline.data.notes import printed
from pipeline.data.shape import Shape, check_route
from pipeline.data.split import split
from pipeline.data.store import choose_preprocessing, write_store

CODE = Path(__file__).resolve().parents[1]
# A wheel carries copies of the repository's files. An editable installation is the repository.
TEMPLATE = CODE / "pipeline/template" if (CODE / "pipeline/template").is_dir() else CODE
COPIED = ["dvc.yaml", ".dvc/config", ".dvc/.gitignore"]
DEMO = "demo/dvc.yaml"
# dvc.yaml names code by relative paths, which in a project are links to the installation.
LINKED = ["inference", "pipeline"]
IGNORED = [*LINKED, "outputs/", "dvc_plots/", "mlflow.db", "mlruns/"]
SAMPLE = 200


def init(
    directory: str | Path,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    checkpoint: str | Path | None = None,
) -> None:
    """Check the data, then write the project. `settings` maps keys such as "prior.steps" to values.

    `images` is a folder, or an .npy of the checkpoint's latents.
    """
    root, demo = Path(directory).resolve(), images is None
    if demo and labels is not None:
        raise InputError("--labels needs --images, the folder that holds the labelled images.")
    if {"{", "}"} & set(str(root)):  # DVC uses the path as a format string
        raise InputError(f"DVC cannot run in {root}, because the path has a brace. Choose another folder.")
    _refuse_to_overwrite(root, demo)
    chosen = dict(settings or {}) | ({} if size is None else {"data.size": size})
    if misplaced := chosen.keys() & {"data.images", "data.labels"}:
        raise InputError(f"Give {min(misplaced)} as --{min(misplaced).removeprefix('data.')}, so that it is checked.")

    preset, shape = presets.SMALL, None
    if checkpoint := checkpoint or params.validate(_document(chosen), "lcg init").generator.checkpoint:
        shape = _check_checkpoint(Path(checkpoint), chosen)
        chosen |= {"generator.checkpoint": _spelt(Path(checkpoint).resolve(), root)}
        chosen |= {"data.size": shape.size, "data.channels": shape.channels}
        preset = presets.for_checkpoint(shape)
        if demo and shape.size > 2 * presets.SMALL.size:
            raise InputError(f"{checkpoint} is {shape}, which are not the demo's digits. Add --images or --latents.")
    if images is not None:
        folder, table = Path(images).resolve(), Path(labels or images).resolve()
        if root.is_relative_to(folder):
            raise InputError(
                f"{root} is within the image folder, so its outputs would count as images. Choose another."
            )
        chosen |= {"data.images": _spelt(folder, root), "data.labels": _spelt(table, root)}
    asked = params.validate(_document(chosen), "lcg init")
    check_route(shape, asked)
    if shape and asked.data.latents:
        _check_latents(folder, table if labels else None, shape, asked)
    elif not demo:
        side, grey = _check_data(folder, table, asked)
        if shape is None:
            preset, chosen["data.size"] = presets.choose(side, grey, chosen.get("data.size"))
    document = _document(preset.params | chosen)
    final = params.validate(document, "lcg init")
    size, network = final.data.size, final.generator.perceptual_network

    try:
        _write(root, document, demo)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or root}: {error.strerror}. Choose another folder.") from None
    dvc = Path(sys.executable).with_name("dvc")
    command = shlex.quote(str(dvc)) if dvc.exists() and not shutil.which("dvc") else "dvc"
    print(f"Made a project for {size}x{size} images, from the preset '{preset.name}'. Its settings are in params.yaml.")
    if network and not Path(network).is_file():
        print(f"It downloads {network} from Hugging Face once. Offline, set generator.perceptual_network to null.")
    print(
        f"With the preset's steps, the run takes about {presets.minutes(preset, size):,} minutes on two cores, "
        f"or {presets.WITHOUT_BFLOAT16:g} times that if they lack bfloat16:"
    )
    print(f"  cd {shlex.quote(str(root))} && {command} repro")


def relink(directory: str | Path) -> None:
    """Point a project at this installation, as after cloning it or moving to a new environment."""
    root = Path(directory).resolve()
    if not (root / "dvc.yaml").is_file() or not (root / ".dvc").is_dir():
        raise InputError(f"{root} is not a project: it lacks dvc.yaml or .dvc. Leave out --relink to make one.")
    if own := [name for name in LINKED if (root / name).exists() and not (root / name).is_symlink()]:
        raise InputError(f"{root / own[0]} is not a link, so it is left alone. Move it away, or keep using it.")
    _link(root)
    print(f"{root} now uses the code in {CODE}.")


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"-S {assignment} has no value. Write KEY=VALUE, as in prior.steps=4000.")
        try:
            settings[key] = YAML(typ="safe").load(text)
        except (YAMLError, ValueError):  # 2024-13-01 is a date to YAML, and none to Python
            raise InputError(f"The value in -S {assignment} is not YAML. Put it in quotes: {key}=\"'...'\".") from None
    return settings


def _refuse_to_overwrite(root: Path, demo: bool) -> None:
    ours = ["params.yaml", "dvc.yaml", "dvc.lock", ".dvc", "outputs", *LINKED, *([DEMO, "data/digits"] * demo)]
    if found := [name for name in ours if os.path.lexists(root / name)]:
        raise InputError(f"{root} already has {', '.join(found)}. Nothing was written; choose another folder.")


def _document(settings: Mapping[str, Any]) -> Any:
    """The template's params.yaml, comments included, with `settings` in place."""
    document = YAML().load(TEMPLATE / "params.yaml")
    for key, value in settings.items():
        *sections, last = key.split(".")
        node = document
        for section in sections:
            node = node.setdefault(section, {})
            if not isinstance(node, dict):
                raise InputError(f"`{key}` is not a param: `{section}` has no keys inside it.")
        node[last] = value
    return document


def _check_data(folder: Path, table: Path, settings: params.Params) -> tuple[int, bool]:
    """Read the labels and a sample of the images as the stages will. Returns the usual shorter side, and greyness."""
    data, names = settings.data, list_images(folder)
    sides = split(names, data.held_out, data.group)
    del sides.train[SAMPLE:], sides.held_out[SAMPLE // 10 :]
    preprocessing = choose_preprocessing(folder, sides.train, data.size, data.channels, data.crop, data.fit)
    with tempfile.TemporaryDirectory() as scratch:
        readable = write_store(Path(scratch), folder, sides, preprocessing).names
    try:
        with printed() as notes:
            columns = read_attributes(folder, names, table, settings.labels, notes)
    except InputError as error:
        raise InputError(f"{error}\nTo set a param before the project exists: lcg init ... -S KEY=VALUE") from None
    if not columns:
        raise InputError(
            f"{folder} gives no attribute. Add --labels TABLE, or sort the images into one folder a class."
        )
    print(overview(len(names), columns))
    return statistics.median_low(_shorter_side(folder / name) for name in readable), preprocessing.channels == 1


def _check_checkpoint(file: Path, settings: Mapping[str, Any]) -> Shape:
    from pipeline import checkpoints, generators  # torch takes seconds to import

    shape = generators.pretrained(checkpoints.load(file)).shape
    if settings.get("data.size", shape.size) != shape.size:
        raise InputError(f"{file} is {shape}, so the size cannot be {settings['data.size']}. Leave it out.")
    print(f"{file} is {shape}.")
    return shape


def _check_latents(file: Path, scores: Path | None, shape: Shape, settings: params.Params) -> None:
    names = list(map(str, range(len(read_latents(file, shape.latent_dim)))))
    with printed() as notes:
        print(overview(len(names), read_scores(scores, names, settings.labels, notes)))


def _shorter_side(file: Path) -> int:
    with opened(file) as image:
        return min(image.size)


def _spelt(path: Path, root: Path) -> str:
    """Relative where the data is inside the project, so that the two can move together."""
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _write(root: Path, document: Any, demo: bool) -> None:
    for name in COPIED + [DEMO] * demo:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(TEMPLATE / name, root / name)
    yaml = YAML()
    yaml.width = sys.maxsize  # a long path stays on its line
    yaml.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    yaml.dump(document, root / "params.yaml")
    _append(root / ".dvcignore", (TEMPLATE / ".dvcignore").read_text())
    _append(root / ".gitignore", "".join(f"/{name}\n" for name in IGNORED + ["data/digits/"] * demo))
    _link(root)
    # DVC refuses a project that a surrounding repository ignores, so such a one gets a repository of its own.
    tracked = _git(root, "rev-parse") and not _git(root, "check-ignore", "dvc.yaml")
    if not (tracked or _git(root, "init")):
        (root / ".dvc/config.local").write_text("[core]\n    no_scm = true\n")


def _append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(f"\n{text}" if file.tell() else text)


def _link(root: Path) -> None:
    for name in LINKED:
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to(CODE / name, target_is_directory=True)
    (root / ".dvc/python").write_bytes(os.fsencode(sys.executable))


def _git(root: Path, *args: str) -> bool:
    return bool(shutil.which("git")) and not subprocess.run(["git", *args], cwd=root, capture_output=True).returncode
