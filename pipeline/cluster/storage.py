"""Checkpoints in `cluster.storage`. Only the stage reads and writes them, so workers need no access to it."""

import hashlib
import json
import os
import re
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from inference.errors import InputError
from pipeline import background, paths

OWN = paths.CACHE / "training"
# Nothing else in the storage is ever touched.
FILE = re.compile(r"(?P<name>\w+)-(?P<key>[0-9a-f]{32})-(?P<step>\d+)-(?P<checksum>[0-9a-f]{16})\.checkpoint")
KEPT = 2  # after a power cut, the newest may not have reached the disk
ABANDONED_AFTER = 7 * 24 * 3600
SECONDS_TO_OPEN, SECONDS_AFTER_FAILURE = 30, 60

Report = tuple[int, dict[str, float]]


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: bytes
    reports: list[Report]  # up to `step`, so that a resumed stage logs whole curves


class _File(NamedTuple):
    step: int
    path: str
    name: str
    key: str
    checksum: str
    age: float


class Storage:
    """A folder or an S3 address, known to be writable. None is the project's own folder."""

    def __init__(self, address: str | None) -> None:
        self.address, self.shared = address or str(OWN), address is not None
        try:
            background.within(SECONDS_TO_OPEN, self._open)
        except (OSError, ValueError) as error:
            if not self.shared:
                raise
            s3 = "Check the bucket, AWS_ENDPOINT_URL and the AWS keys"
            advice = s3 if "://" in self.address else "Check the folder"
            raise InputError(
                f"Cannot write to cluster.storage, {address} ({error}). {advice}, or set it to null."
            ) from None

    def _open(self) -> None:
        if "AWS_ACCESS_KEY_ID" in os.environ:  # or the client still asks the cloud's metadata address for a region
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        from pyarrow import fs

        self._system: Any
        if "://" in self.address:
            self._system, self._folder = fs.FileSystem.from_uri(self.address)
        else:
            self._system, self._folder = fs.LocalFileSystem(), str(Path(self.address).expanduser().absolute())
            self._system.create_dir(self._folder)
        self._system.delete_file(self.write(f".probe-{uuid.uuid4().hex}", b"."))

    def write(self, name: str, data: bytes) -> str:
        path = f"{self._folder}/{name}"
        try:
            with self._system.open_output_stream(path, compression=None) as file:
                file.write(data)
        except OSError:
            self.delete(path)
            raise
        return path

    def read(self, path: str) -> bytes:
        with self._system.open_input_stream(path, compression=None) as file:
            return bytes(file.read())

    def delete(self, path: str) -> None:
        with suppress(OSError):  # it is swept up later, if it is still there
            self._system.delete_file(path)

    def files(self) -> list[_File]:
        """Every checkpoint, latest step first."""
        from pyarrow import fs

        found = [
            _File(int(m["step"]), info.path, m["name"], m["key"], m["checksum"], time.time() - info.mtime.timestamp())
            for info in self._system.get_file_info(fs.FileSelector(self._folder, allow_not_found=True))
            if (m := FILE.fullmatch(info.base_name))
        ]
        return sorted(found, reverse=True)


class Checkpoints:
    """Those of one training. `key` changes with its params, data and code, so a stale one is never even read."""

    def __init__(self, storage: Storage, name: str, key: str) -> None:
        self._storage, self._name, self._key = storage, name, key
        self._next_try = 0.0

    def latest(self) -> Checkpoint | None:
        """Also sweeps. In a shared storage, another key may be that of a training that is running elsewhere."""
        try:
            for file in self._storage.files():
                stale = not self._storage.shared and file.name == self._name
                if file.key != self._key and (stale or file.age > ABANDONED_AFTER):
                    self._storage.delete(file.path)
            for file in self._own():
                if _checksum(data := self._storage.read(file.path)) == file.checksum:
                    reports, _, state = data.partition(b"\n")
                    return Checkpoint(file.step, state, [tuple(report) for report in json.loads(reports)])
                self._storage.delete(file.path)
        except OSError as error:
            raise InputError(f"Cannot read the checkpoints in {self._storage.address} ({error}).") from None
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        """A storage that fails must not cost the training."""
        if time.monotonic() < self._next_try:
            return
        data = json.dumps(checkpoint.reports).encode() + b"\n" + checkpoint.state
        try:
            self._storage.write(f"{self._name}-{self._key}-{checkpoint.step}-{_checksum(data)}.checkpoint", data)
            for file in self._own()[KEPT:]:
                self._storage.delete(file.path)
        except OSError as error:
            self._next_try = time.monotonic() + SECONDS_AFTER_FAILURE
            problem = f"Cannot save a checkpoint in {self._storage.address} ({error})"
            print(f"{self._name}: {problem}. Training goes on.", file=sys.stderr)

    def discard(self) -> None:
        with suppress(OSError):
            for file in self._own():
                self._storage.delete(file.path)

    def _own(self) -> list[_File]:
        return [file for file in self._storage.files() if (file.name, file.key) == (self._name, self._key)]


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
