"""What `compose` and `edit` return, and its forms on disk."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from inference.classifier import Floats
from inference.errors import InputError
from inference.images import Pixels, grid, to_pil

FORMAT = 1
TABLE = "labels.csv"
PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")
_ARRAYS = ("images", "latents", "photos", "photo_latents")


@dataclass(frozen=True, eq=False)
class Result:
    images: Pixels = field(repr=False)  # uint8 [N, H, W, C]
    latents: Floats = field(repr=False)  # [N, D]
    seeds: list[int]
    attributes: dict[str, NDArray[Any]] = field(repr=False)  # as `Engine.classify` gives them
    generator: str = field(repr=False)  # the id of the only generator that can edit this further
    edited: tuple[str, ...] = ()  # attributes that later edits hold exactly
    # The real images that these edits began from, whose detail every later edit carries over too.
    photos: Pixels | None = field(default=None, repr=False)
    photo_latents: Floats | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> Result:
        """Some of the images, as a Result."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        arrays = {name: array[rows] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        attributes = {name: values[rows] for name, values in self.attributes.items()}
        return replace(self, seeds=[self.seeds[row] for row in rows], attributes=attributes, **arrays)

    def __iter__(self) -> Iterator[Result]:
        return (self[row] for row in range(len(self)))

    def to_pil(self) -> list[Image.Image]:
        return [to_pil(image) for image in self.images]

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        grid(self.images[:256]).save(buffer, "png")
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """By the path's suffix: one picture of them all, an .npz for `load`, or a folder of files with a table."""
        path = Path(path)
        if not path.suffix or path.is_dir():
            return save_folder([self], path)
        if path.suffix.lower() not in (*PICTURES, ".npz"):
            raise InputError(f"Cannot save {path}: give a folder, or a name ending in .npz, {', '.join(PICTURES)}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".npz":
            path.write_bytes(self.to_bytes())
        else:
            grid(self.images).save(path, quality=95)
        return path

    def to_bytes(self) -> bytes:
        """An .npz without pickle, for `load`."""
        header = {"format": FORMAT, "seeds": self.seeds, "generator": self.generator, "edited": self.edited}
        header["attributes"] = list(self.attributes)
        arrays = {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}
        buffer = io.BytesIO()
        np.savez(buffer, *self.attributes.values(), header=np.array(json.dumps(header)), **arrays)
        return buffer.getvalue()

    @classmethod
    def load(cls, source: str | os.PathLike[str] | bytes | BinaryIO) -> Result:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The data"
        try:
            with np.load(io.BytesIO(source) if isinstance(source, bytes) else source, allow_pickle=False) as stored:
                if any(entry.compress_type != zipfile.ZIP_STORED for entry in stored.zip.infolist()):
                    raise ValueError("it is compressed, and could unpack to any size")
                header = json.loads(stored["header"].item())
                if header["format"] > FORMAT:
                    raise ValueError(f"its format is {header['format']}; upgrade latent-guidance")
                result = cls(
                    seeds=[int(seed) for seed in header["seeds"]],
                    attributes={key: stored[f"arr_{index}"] for index, key in enumerate(header["attributes"])},
                    generator=str(header["generator"]),
                    edited=tuple(map(str, header["edited"])),
                    **{key: stored[key] for key in _ARRAYS if key in stored},
                )
            parts: list[Any] = [result.seeds, *result.attributes.values(), *(getattr(result, key) for key in _ARRAYS)]
            if len({len(part) for part in parts if part is not None}) != 1:
                raise ValueError("its parts differ in length")
        except (OSError, ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
            raise InputError(f"{name} cannot be read as a saved Result: {error}") from error
        return result


def _cell(value: object) -> str:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return f"{value:.6g}"
    is_number = value.lstrip("+-").replace(".", "", 1).isdigit()
    return f"'{value}" if value.lstrip()[:1] in tuple("=+-@") and not is_number else value


def save_folder(results: Iterable[Result], folder: Path, names: Iterable[str] | None = None) -> Path:
    """Write each image as a PNG, with a table of seeds and attributes, holding one Result at a time."""
    stems = iter(names) if names is not None else (f"{index:06}" for index in itertools.count())
    if folder.is_dir() and (
        taken := next((p for p in folder.iterdir() if p.suffix == ".png" or p.name == TABLE), None)
    ):
        raise InputError(f"{folder} already holds {taken.name}. Give a new or empty folder, so that nothing is lost.")
    results = iter(results)
    first = next(results)  # an error in making it should leave no folder behind
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / TABLE).open("w", newline="", encoding="utf-8") as file, ThreadPoolExecutor() as pool:
        table = csv.writer(file)
        table.writerow(["file_name", "seed", *map(_cell, first.attributes)])
        for result in itertools.chain([first], results):
            files = [f"{next(stems)}.png" for _ in result.seeds]
            list(
                pool.map(lambda image, name: to_pil(image).save(folder / name, compress_level=1), result.images, files)
            )
            for name, seed, *values in zip(files, result.seeds, *result.attributes.values(), strict=True):
                table.writerow([_cell(name), seed, *map(_cell, values)])
    return folder
