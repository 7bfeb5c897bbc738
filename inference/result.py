"""What `compose` and `edit` return, and its forms on disk."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import re
import zipfile
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray
from PIL import Image

from inference.classifier import Floats
from inference.decoding import opaque
from inference.errors import InputError
from inference.images import Pixels, grid, to_pil
from inference.portrait import Portrait

FORMAT = 1
TABLE = "labels.csv"
# With the longest side that each can have.
PICTURES = {
    ".png": 65_535,
    ".jpg": 65_500,
    ".jpeg": 65_500,
    ".webp": 16_383,
    ".bmp": 32_767,
    ".tif": 32_767,
    ".tiff": 32_767,
}
_ARRAYS = ("images", "latents", "photos", "photo_latents", "noise")


@dataclass(frozen=True, eq=False)
class Result:
    images: Pixels = field(repr=False)  # uint8 [N, H, W, C]
    latents: Floats = field(repr=False)  # [N, D], or W+ codes [N, L, D]
    seeds: list[int]
    attributes: dict[str, NDArray[Any]] = field(repr=False)  # as `Engine.classify` gives them
    generator: str = field(repr=False)  # the id of the only generator that can edit this further
    edited: tuple[str, ...] = ()  # attributes that later edits hold exactly
    # The real images that these edits began from, whose detail every later edit carries over too.
    photos: Pixels | None = field(default=None, repr=False)
    photo_latents: Floats | None = field(default=None, repr=False)
    noise: Floats | None = field(default=None, repr=False)  # a Diffusion Autoencoder's x_T, [N, C, H, W]
    portraits: tuple[Portrait, ...] | None = field(default=None, repr=False)  # what `photos` were aligned from

    def __post_init__(self) -> None:
        parts: list[Any] = [self.seeds, self.portraits, *self.attributes.values(), *(getattr(self, n) for n in _ARRAYS)]
        if len({len(part) for part in parts if part is not None}) != 1:
            raise InputError("The parts of the Result differ in length.")
        if self.images.dtype != np.uint8 or self.images.ndim != 4 or self.images.shape[3] not in (1, 3):
            raise InputError(f"A Result's images are uint8 [N, H, W, C], not {self.images.dtype} {self.images.shape}.")
        for own, original in ((self.images, self.photos), (self.latents, self.photo_latents)):
            if original is not None and (original.shape, original.dtype) != (own.shape, own.dtype):
                raise InputError("The photos of the Result differ in form from its images.")

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> Result:
        """Some of the images, as a Result."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        arrays = {name: array[rows] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        attributes = {name: values[rows] for name, values in self.attributes.items()}
        portraits = self.portraits and tuple(self.portraits[row] for row in rows)
        seeds = [self.seeds[row] for row in rows]
        return replace(self, seeds=seeds, attributes=attributes, portraits=portraits, **arrays)

    def __iter__(self) -> Iterator[Result]:
        return (self[row] for row in range(len(self)))

    def to_pil(self) -> list[Image.Image]:
        return [to_pil(image) for image in self.images]

    def full_size(self) -> list[Image.Image]:
        """After `edit(..., align=True)`, the whole photos with the edits pasted in. Otherwise the images themselves."""
        if self.portraits is None or self.photos is None:
            return self.to_pil()
        return [p.edited(old, new) for p, old, new in zip(self.portraits, self.photos, self.images, strict=True)]

    def _repr_png_(self) -> bytes | None:
        return replace(self, portraits=None)[:256]._picture(".png") if len(self) else None

    def _picture(self, suffix: str) -> bytes:
        if self.portraits and len(self) > 1:
            raise InputError(f"{len(self):,} full-size photos do not go into one picture. Save them to a folder.")
        sheet, buffer = self.full_size()[0] if self.portraits else grid(self.images), io.BytesIO()
        if max(sheet.size) > PICTURES[suffix]:
            what = "The photo's pixels are too many" if self.portraits else f"{len(self):,} images are too many"
            raise InputError(f"{what} for one {suffix} picture. Save them to a folder.")
        kind = Image.registered_extensions()[suffix] if suffix != ".png" else "PNG"  # the registry is slow to load
        options = {"quality": 95} if kind in ("JPEG", "WEBP") else {}
        profile = sheet.info.get("icc_profile")
        (opaque(sheet) if kind in ("JPEG", "BMP") else sheet).save(buffer, kind, icc_profile=profile, **options)
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """By the path's suffix: one picture of them all, an .npz for `load`, or a folder of files with a table."""
        target, is_folder = destination(path)
        if is_folder:
            return save_folder([self], target)
        data = self.to_bytes() if target.suffix.lower() == ".npz" else self._picture(target.suffix.lower())
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
        return target

    def to_bytes(self) -> bytes:
        """An .npz without pickle, for `load`."""
        header = {"format": FORMAT, "seeds": self.seeds, "generator": self.generator, "edited": self.edited}
        header["attributes"] = list(self.attributes)
        arrays = {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}
        for row, portrait in enumerate(self.portraits or ()):
            arrays |= portrait.to_arrays(f"portrait{row}")
        buffer = io.BytesIO()
        np.savez(buffer, *self.attributes.values(), header=np.array(json.dumps(header)), **arrays)
        return buffer.getvalue()

    @classmethod
    def load(cls, source: str | os.PathLike[str] | bytes | BinaryIO) -> Result:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The data"
        file = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
        try:
            with NpzFile(io.BytesIO(file) if isinstance(file, bytes) else file, allow_pickle=False) as stored:  # type: ignore[arg-type]
                assert stored.zip
                if any(entry.compress_type != zipfile.ZIP_STORED for entry in stored.zip.infolist()):
                    raise ValueError("it is compressed, and could unpack to any size")
                ends = sorted(
                    (entry.header_offset, entry.header_offset + entry.file_size) for entry in stored.zip.infolist()
                )
                if any(end > start for (_, end), (start, _) in itertools.pairwise(ends)):
                    raise ValueError("its parts overlap, and could unpack to any size")
                header = json.loads(stored["header"].item())
                if header["format"] > FORMAT:
                    raise ValueError(f"its format is {header['format']}; upgrade latent-guidance")
                result = cls(
                    seeds=[int(seed) for seed in header["seeds"]],
                    attributes={key: stored[f"arr_{index}"] for index, key in enumerate(header["attributes"])},
                    generator=str(header["generator"]),
                    edited=tuple(map(str, header["edited"])),
                    portraits=None,
                    **{key: stored[key] for key in _ARRAYS if key in stored},
                )
                if "portrait0.photo" not in stored:
                    return result
                portraits = (
                    Portrait.from_arrays(stored, f"portrait{row}", result.images.shape[1]) for row in range(len(result))
                )
                return replace(result, portraits=tuple(portraits))
        except Exception as error:  # zipfile and numpy raise a dozen kinds for a damaged file
            raise InputError(f"{name} cannot be read as a saved Result: {error}") from error


def destination(path: str | os.PathLike[str]) -> tuple[Path, bool]:
    """Where `save` would write, and whether that is a folder."""
    target = Path(path).expanduser()
    is_folder = not target.suffix or target.is_dir() or os.fspath(path).endswith(("/", os.sep))
    if not is_folder and target.suffix.lower() not in (*PICTURES, ".npz"):
        raise InputError(f"Cannot save {target}: give a folder, or a name ending in .npz, {', '.join(PICTURES)}.")
    if is_folder and target.is_file():
        raise InputError(f"{target} is a file. Give a new folder, or a name ending in .png or .npz.")
    return target, is_folder


def _cell(value: object) -> str:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return f"{value:.6g}"
    is_number = re.fullmatch(r"[+-][0-9]+(\.[0-9]+)?", value)
    return f"'{value}" if value.lstrip()[:1] in tuple("=+-@") and not is_number else value


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def own_heading(name: str, attributes: Container[str]) -> str:
    """A column of ours gives way to an attribute of the same name."""
    return f"_{name}" if name in attributes else name


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def table_headings(attributes: Collection[str], more: Iterable[str] = ()) -> list[str]:
    return [*(own_heading(name, attributes) for name in ("file_name", "seed", *more)), *attributes]


def table_start(attributes: Collection[str], more: Iterable[str] = ()) -> bytes:
    return _lines([map(_cell, table_headings(attributes, more))])


@dataclass(frozen=True)
class Files:
    """A Result as a folder holds it: PNGs by name, and their lines of the table."""

    pictures: dict[str, bytes]
    lines: bytes

    @classmethod
    def of(cls, result: Result, stems: Iterable[str], more: Sequence[str] = (), threads: int | None = None) -> Files:
        """`more` are cells that go into every row."""
        names = [f"{stem}.png" for stem in itertools.islice(stems, len(result))]
        with ThreadPoolExecutor(threads) as pool:
            pictures = dict(zip(names, pool.map(png, result.full_size()), strict=True))
        rows = (
            # With an apostrophe the cell would no longer name the file.
            [name if _cell(name) == name else f"./{name}", seed, *map(_cell, (*more, *values))]
            for name, seed, *values in zip(names, result.seeds, *result.attributes.values(), strict=True)
        )
        return cls(pictures, _lines(rows))

    def write(self, folder: Path, table: BinaryIO) -> None:
        """The lines go last, so that a row in the table means a whole picture."""
        for name, data in self.pictures.items():
            (folder / name).write_bytes(data)
        table.write(self.lines)
        table.flush()


def require_unused(folder: Path) -> None:
    present = folder.iterdir() if folder.is_dir() else ()
    if taken := next((path for path in present if path.suffix.lower() == ".png" or path.name.lower() == TABLE), None):
        raise InputError(f"{folder} already holds {taken.name}. Give a new or empty folder, so that nothing is lost.")


def save_folder(results: Iterable[Result], folder: Path, names: Iterable[str] | None = None) -> Path:
    """Write each image as a PNG, with a table of seeds and attributes, holding one Result at a time."""
    stems = iter(names) if names is not None else (f"{index:06}" for index in itertools.count())
    require_unused(folder)
    results = iter(results)
    first = next(results)  # an error in making it should leave no folder behind
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / TABLE).open("wb") as table:
        table.write(table_start(first.attributes))
        for result in itertools.chain([first], results):
            Files.of(result, stems).write(folder, table)
    return folder
