"""The held-out split and the order of images. Both depend on each file's own name and nothing else."""

import hashlib
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from inference.errors import InputError


@dataclass(frozen=True)
class Split:
    """Names in shuffled order. `ungrouped` are those that the group pattern misses: each is an item by itself."""

    train: list[str]
    held_out: list[str]
    ungrouped: list[str]


def split(names: Iterable[str], share: float, group: str | None = None) -> Split:
    """Hold out about `share` of the items. An item is a file, or all files in which `group` captures the same text."""
    pattern = None if group is None else re.compile(_normal(group))
    result = Split([], [], [])
    for name in sorted(names, key=lambda name: (_draw(_normal(name), b"order"), name)):
        match = pattern.search(_normal(name)) if pattern else None
        item = match.group(1) if match else None
        if pattern and not item:
            result.ungrouped.append(name)
        # Without its extension, a picture stays on its side when it is converted or kept in two formats.
        held = _draw(item or posixpath.splitext(_normal(name))[0], b"split") < share
        (result.held_out if held else result.train).append(name)
    if result.ungrouped and len(result.ungrouped) == len(result.train) + len(result.held_out):
        raise InputError(
            f"data.group '{group}' matches no image name, such as {min(result.ungrouped)}. "
            "It is searched in the path below the image folder, with / between folders."
        )
    return result


def _normal(text: str) -> str:
    """macOS stores é as two code points, and others as one."""
    return unicodedata.normalize("NFC", text)


def _draw(text: str, purpose: bytes) -> float:
    """A number in 0..1 that looks random and is the same on every machine."""
    digest = hashlib.blake2b(text.encode("utf-8", "surrogateescape"), digest_size=6, person=purpose).digest()
    return int.from_bytes(digest, "big") / 2**48
