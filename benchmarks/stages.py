"""Each stage of `dvc repro` from a StyleGAN2 checkpoint with random weights, at two sizes."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import full_size
from benchmarks.timing import shown
from inference.images import to_pil
from pipeline import paths, project
from pipeline.tracking import JOURNAL

SIZES, IMAGES = (64, 256), 256
# The same work at every size, and little of it.
SETTINGS = {
    "generator.steps": 10,
    "generator.batch_size": 8,
    "generator.perceptual_network": None,
    "encode.samples": 4096,
    "encode.labelled": 256,
    "prior.steps": 100,
    "prior.anchors": 4096,
    "classifiers.steps": 100,
    "judge.steps": 20,
    "evaluate.queries": 1,
    "evaluate.samples": 8,
    "evaluate.rarest": 0.02,
    "evaluate.edits": 8,
}


def _write_inputs(folder: Path, size: int) -> None:
    """Plain colours with some grain, so that there is an attribute to learn even in ten steps."""
    (folder / "g.pkl").write_bytes(full_size.checkpoint(size))
    (folder / "images").mkdir()
    random = np.random.default_rng(0)
    colours = random.integers(32, 224, (IMAGES, 3))
    for index, colour in enumerate(colours):
        to_pil((colour + random.integers(-8, 8, (size, size, 3))).astype(np.uint8)).save(folder / f"images/{index}.png")
    pd.DataFrame({"file": [f"{i}.png" for i in range(IMAGES)], "red": colours[:, 0]}).to_csv(
        folder / "labels.csv", index=False
    )


def _seconds(size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name, redirect_stdout(sys.stderr):
        folder = Path(name)
        _write_inputs(folder, size)
        project.init(folder / "project", folder / "images", folder / "labels.csv", None, SETTINGS, folder / "g.pkl")
        subprocess.run([sys.executable, "-m", "dvc", "repro", "-q"], cwd=folder / "project", check=True)
        journals = sorted((folder / "project" / paths.LOGS).glob(f"*/{JOURNAL}"), key=lambda p: p.stat().st_mtime)
        entries = [json.loads(line).get("metrics", {}) for path in journals for line in path.read_text().splitlines()]
    return {key.partition("/")[0]: x for entry in entries for key, x in entry.items() if key.endswith("/seconds")}


def rows() -> Iterator[tuple[str, ...]]:
    yield "Stage", *(f"{size}²" for size in SIZES)
    columns = [_seconds(size) for size in SIZES]
    for stage in columns[0]:
        yield f"`{stage}`", *(shown(column[stage]) for column in columns)
