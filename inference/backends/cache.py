"""Compiled graphs on disk. An entry is whole or absent, and a cache that cannot be used only costs time."""

import hashlib
import logging
import mmap
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

MAX_BYTES = 8 << 30
PREFIX = "compiled-"
_DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("LCG_CACHE_DIR") or user_cache_path("latent-guidance", appauthor=False))


def entry(*key: object) -> Path:
    return folder() / f"{PREFIX}{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


def read(path: Path) -> memoryview | None:
    """None for a missing or damaged entry. Runtimes trust what they load, and could crash on the latter."""
    try:
        with path.open("rb") as file:
            stored = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    except (OSError, ValueError):  # the latter for an empty file
        return None
    if hashlib.sha256(stored[:-_DIGEST]).digest() != stored[-_DIGEST:]:
        return None
    with suppress(OSError):
        os.utime(path)
    return stored[:-_DIGEST]


def write(path: Path, data: Any) -> None:
    """`data` is any buffer. Of several processes that write one entry at once, the last wins."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(prefix=PREFIX, suffix=".part", dir=path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
                file.write(hashlib.sha256(data).digest())
            Path(partial).chmod(0o644)  # an image built by one user may be run by another
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        logging.getLogger(__name__).warning(
            "Cannot keep a compiled graph in %s (%s), so the next start compiles it again. Set LCG_CACHE_DIR to a "
            "folder that can be written.",
            path.parent,
            error.strerror,
        )
        return
    with suppress(OSError):  # another process is pruning too
        _prune(path.parent)


def _prune(parent: Path) -> None:
    """Remove the entries that were used longest ago, and with them what a killed process left half written."""
    total = 0
    entries = [(path.stat(), path) for path in parent.glob(PREFIX + "*")]
    for status, path in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink()
