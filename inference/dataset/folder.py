"""A dataset on disk, which a kill at any moment leaves ready to resume."""

import csv
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from inference.dataset.parts import parts
from inference.dataset.plan import requested_headings
from inference.dataset.record import RECORD, Record, Settings
from inference.errors import InputError
from inference.result import TABLE, require_unused, table_start

# The table gets its real name last, so that half a dataset, which is not balanced, never passes for a whole one.
UNFINISHED = f"{TABLE}.unfinished"
LOCK = ".dataset.lock"
OPTIONS = {"query": "QUERY", "num_images": "-n", "num_inference_steps": "--steps", "check": "the check"}


def stored(folder: Path) -> Record | None:
    """The record of the dataset that is in the folder, or None if one may begin there."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a new or empty folder.")
    if not (record := Record.read(folder)):
        require_unused(folder)
    return record


def is_finished(folder: Path) -> bool:
    return (folder / TABLE).exists()


def require_same(folder: Path, before: Settings, now: Settings) -> None:
    if before.bundle != now.bundle:
        raise InputError(f"{folder} was begun with another bundle. Give that one to resume, or a new folder.")
    old, new = (s.model_dump(mode="json", exclude={"sampling"}) | s.sampling.model_dump() for s in (before, now))
    names = {key: OPTIONS.get(key, f"--{key.replace('_', '-')}") for key in old if old[key] != new[key]}
    if names:
        changes = "; ".join(f"{name} was {old[key]!r:.200}, not {new[key]!r:.200}" for key, name in names.items())
        raise InputError(f"{folder} was begun with other settings: {changes}. Repeat them, or give a new folder.")


@contextmanager
def filling(folder: Path, record: Record) -> Iterator[tuple[BinaryIO, int]]:
    """The table, to append to, and the number of images that are done. Leaving without an error finishes it."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / LOCK, timeout=0))
        except Timeout:
            raise InputError(f"Another `lcg dataset` is writing to {folder}. Wait for it, or stop it.") from None
        if (found := stored(folder)) not in (None, record) or is_finished(folder):
            raise InputError(f"Another `lcg dataset` has just written to {folder}. Run this again to see where it is.")
        if not found:
            (folder / UNFINISHED).unlink(missing_ok=True)
            with (draft := folder / f".{RECORD}").open("wb") as file:
                file.write(record.model_dump_json(indent=1).encode())
                _sync(file)
            draft.replace(folder / RECORD)
        with (folder / UNFINISHED).open("a+b") as table:
            done, length = _whole_parts(folder, record, table)
            table.truncate(length)
            table.seek(length)
            if not done:
                attributes = [name for name, stated in record.columns.items() if stated]
                table.write(table_start(attributes, requested_headings(record.settings)))
            yield table, done
            _sync(table)
        (folder / UNFINISHED).replace(folder / TABLE)
    (folder / LOCK).unlink(missing_ok=True)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _whole_parts(folder: Path, record: Record, table: BinaryIO) -> tuple[int, int]:
    """The images and the table's bytes, up to the first part that lacks a row or a picture."""
    table.seek(0)
    rows = csv.reader(line.decode() for line in table if line.endswith(b"\n"))
    done = length = 0
    with suppress(StopIteration, FileNotFoundError, UnicodeDecodeError, csv.Error):
        next(rows)
        for part in parts(record):
            for name in (f"{stem}.png" for stem in part.stems(record.settings)):
                row = next(rows)
                if len(row) != len(record.columns) or row[0] != name or not (folder / name).stat().st_size:
                    return done, length
            done, length = part.stop, table.tell()
    return done, length
