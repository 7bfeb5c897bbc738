"""Which files under a folder are images."""

import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from inference.errors import InputError
from pipeline.data.notes import name_values

# Camera formats that we cannot decode count too, so that they are reported by name and not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif"}
)
CLUTTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})


@dataclass(frozen=True)
class Listing:
    """Sorted relative POSIX names, spelt as on disk."""

    images: list[str]
    other_files: list[str]
    skipped_folders: dict[str, str]  # name -> reason


def list_images(root: str | Path) -> list[str]:
    """The names of the images under `root`, at any depth."""
    return scan(root).images


def scan(root: str | Path) -> Listing:
    """Walk `root` without opening a file. Links are followed, and each folder is read once."""
    root = Path(root)
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"The image folder {root} {problem}. Name the folder that holds the images, unpacked.")
    images: list[str] = []
    others: list[str] = []
    skipped: dict[str, str] = {}
    seen = set(root.resolve().parents)
    pending = deque([""])
    while pending:
        prefix = pending.popleft()
        folder = (root / prefix).resolve()
        if folder in seen:
            skipped[prefix] = "it links to a folder that is already read, or to one above the images"
            continue
        seen.add(folder)
        try:
            entries = sorted(_entries(folder))
        except OSError as error:
            if not prefix:
                raise InputError(f"Cannot list the image folder {root}: {error.strerror}.") from error
            skipped[prefix] = str(error.strerror).lower()
            continue
        for name, is_folder, is_link in entries:
            if is_folder:
                # Links go last, so that a folder keeps its own name when a link leads to it as well.
                (pending.append if is_link else pending.appendleft)(f"{prefix}{name}/")
            else:
                (images if Path(name).suffix.lower() in SUFFIXES else others).append(prefix + name)
    if not images:
        only = f", only {name_values(passed)}" if (passed := sorted([*others, *skipped])) else ""
        raise InputError(f"{root} holds no images{only}. Name the folder that holds them, unpacked.")
    return Listing(sorted(images), sorted(others), dict(sorted(skipped.items())))


def _entries(folder: Path) -> list[tuple[str, bool, bool]]:
    """(name, is a folder, is a link) of all but hidden files and the clutter of operating systems."""
    with os.scandir(folder) as entries:
        return [
            # `entry.is_dir()` raises on a link to itself.
            (entry.name, Path(entry).is_dir() if entry.is_symlink() else entry.is_dir(), entry.is_symlink())
            for entry in entries
            if not entry.name.startswith(".") and entry.name.lower() not in CLUTTER
        ]
