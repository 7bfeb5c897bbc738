"""How the pipeline grows with images and attributes. Run in the finished digits project: python -m benchmarks.growth

It works on a copy, and leaves the project as it is.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from pipeline import paths

COPIED = (
    "outputs",
    "data",
    "demo",
    ".dvc",
    "dvc.yaml",
    "dvc.lock",
    "params.yaml",
    ".dvcignore",
    "pipeline",
    "inference",
)


def measured(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the command with everything that it starts, shared pages counted once."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        environment = os.environ | {"PYTHONPATH": str(folder)}
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
            time.sleep(0.25)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    return time.perf_counter() - start, peak / 2**20


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for entry in filter(Path.exists, map(Path, COPIED)):
            (shutil.copytree if entry.is_dir() else shutil.copy)(entry, folder / entry)
        subprocess.check_call(["git", "init", "-q"], cwd=folder)
        repro = [sys.executable, "-m", "dvc", "repro", "export"]
        measured(repro, folder)

        table, random = pd.read_csv(folder / paths.DIGITS / "labels.csv"), np.random.default_rng(0)
        numbers = table[["thickness", "slant", "width"]].apply(lambda x: (x - x.mean()) / x.std())
        for count in (1, 40):
            mixes = {f"mix_{count}_{i}": numbers @ random.normal(size=3) > 0 for i in range(count)}
            table.assign(**mixes).to_csv(folder / paths.DIGITS / "labels.csv", index=False)
            # Frozen, or DVC would undo the edit by writing the demo's labels again.
            subprocess.check_call([*repro[:3], "freeze", "-q", "demo/dvc.yaml:digits"], cwd=folder)
            print(f"{count} new attributes, to a new bundle: {measured(repro, folder)[0]:.0f} s")

        images = folder / paths.DIGITS / "images"
        for copies in (1, 10):
            for copy in range(1, copies):
                shutil.copytree(Path(paths.DIGITS, "images"), images / str(copy))
            stages = [measured([sys.executable, "-m", f"pipeline.stages.{s}"], folder) for s in ("images", "encode")]
            figures = (f"{seconds:.1f} s and {memory:.0f} MB" for seconds, memory in stages)
            print(f"{5000 * copies:,} images: reading {next(figures)}, encoding {next(figures)}")


if __name__ == "__main__":
    main()
