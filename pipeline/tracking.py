"""One MLflow run for all the stages of a `dvc repro`.

Each stage keeps a journal in outputs/logs/, which DVC caches with its other outputs. Curves also go to MLflow as they
come. The last stage sends whatever the run still lacks, so the run shows skipped stages too, and a stage without curves
never pays the seconds that importing MLflow takes.
"""

import json
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any, Self, SupportsFloat

from PIL import Image

from inference.errors import InputError
from pipeline import paths
from pipeline.mlflow_run import Entry, Run
from pipeline.params import Params

LAST_STAGE = "evaluate"
JOURNAL = "journal.jsonl"
SECONDS_BETWEEN_SENDS = 5.0


class Tracker:
    """A stage's log, used as a context manager. MLflow shows each name under the stage's, as in `prior/loss`."""

    def __init__(self, stage: str, params: Params) -> None:
        self._stage, self._params = stage, params
        self._folder = paths.LOGS / stage
        self._unsent: list[Entry] = []
        self._started, self._next_send = time.monotonic(), 0.0

    def __enter__(self) -> Self:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        self._write({"attempt": uuid.uuid4().hex})
        return self

    @property
    def run_id(self) -> str:
        return self._run.id

    def metrics(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Log the numbers in `values`, which may be nested. With a `step` they are points on curves."""
        numbers = dict(_numbers({str(k).removeprefix(f"{self._stage}/"): v for k, v in values.items()}, self._stage))
        self._write({"metrics": numbers, "step": step or 0, "time": int(time.time() * 1000)})
        if step is not None and time.monotonic() >= self._next_send:
            self._send()

    def image(self, name: str, image: Image.Image) -> None:
        path = self._folder / f"{_safe(name.removesuffix('.png'))}.png"
        image.save(path)
        self.artifact(path)

    def artifact(self, path: str | Path) -> None:
        """Log a file or a folder. It is read later, so it should be one of the stage's outputs."""
        self._write({"artifact": str(path), "stage": self._stage})

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.metrics({"seconds": time.monotonic() - self._started})
        if error is None and self._stage == LAST_STAGE:
            self._finish()
        elif "_run" in self.__dict__ and self._send():
            if error is None:
                self._run.mark(self._stage, _attempts()[self._stage], complete=True)
            else:
                self._run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")

    @cached_property
    def _run(self) -> Run:
        attempts = _attempts()
        run = Run(self._params, attempts)
        run.mark(self._stage, attempts[self._stage], complete=False)
        return run

    def _write(self, entry: Entry) -> None:
        with (self._folder / JOURNAL).open("a") as journal:
            print(json.dumps(entry), file=journal)
        self._unsent.append(entry)

    def _send(self) -> bool:
        """A store that cannot be opened stops the stage early. One that fails later must not cost the training."""
        run, wait = self._run, SECONDS_BETWEEN_SENDS
        try:
            run.log(self._unsent)
            self._unsent = []
        except InputError as error:
            print(f"{self._stage}: {error} The results are kept, and sent later.", file=sys.stderr)
            wait *= 60
        self._next_send = time.monotonic() + wait
        return not self._unsent

    def _finish(self) -> None:
        self._run.log(self._unsent)
        for stage in sorted(_attempts().keys() - self._run.complete - {self._stage}):
            with (paths.LOGS / stage / JOURNAL).open() as journal:
                self._run.log([json.loads(line) for line in journal])
        self._run.end("FINISHED")


def _attempts() -> dict[str, str]:
    """Stage -> the first line of its journal, which differs each time that the stage runs."""
    attempts = {}
    for path in paths.LOGS.glob(f"*/{JOURNAL}"):
        with path.open() as journal:
            attempts[path.parent.name] = journal.readline()
    return attempts


def _safe(name: object) -> str:
    """A name that MLflow and file systems accept. Attribute names come from users' tables."""
    return re.sub(r"[^\w\- .]|^\.|\.$", "_", str(name))[:60] or "_"


def _numbers(value: object, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _numbers(inner, "/".join([name, *map(_safe, str(key).split("/"))]))
    elif isinstance(value, SupportsFloat):
        yield name[:250], float(value)
