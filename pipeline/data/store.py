"""Preprocessed images on disk: `index.json`, and uint8 [n, H, W, C] shards for training and held out."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar, overload

import numpy as np

from inference.decoding import opened, upright_size
from inference.errors import ImageError, InputError
from inference.images import Pixels, Preprocessing
from inference.threads import available_cores
from pipeline.data.split import Split

T = TypeVar("T")

SHARD_BYTES = 16 * 2**20
SHARD_IMAGES = 1024
LATENTS = "latents.npy"
MIN_TRAIN = 8
FRAME_SAMPLE = 256
# JPEG leaves this much colour in a grey picture.
GREY_TOLERANCE = 2
THREADS = min(8, available_cores())


@dataclass(frozen=True)
class Shards(Sequence[Pixels]):
    """Each shard is read from disk when it is asked for."""

    files: tuple[Path, ...]

    def __len__(self) -> int:
        return len(self.files)

    @overload
    def __getitem__(self, index: int) -> Pixels: ...
    @overload
    def __getitem__(self, index: slice) -> "Shards": ...
    def __getitem__(self, index: int | slice) -> "Pixels | Shards":
        if isinstance(index, slice):
            return Shards(self.files[index])
        try:
            shard: Pixels = np.load(self.files[index], allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{self.files[index]} is missing or damaged. Run `dvc repro` to write it.") from error
        return shard

    def first(self, count: int) -> Iterator[Pixels]:
        """The shards that hold so many images, or all there are, with the last cut short."""
        for shard in self:
            yield shard[:count]
            if (count := count - len(shard)) <= 0:
                return


class ImageStore:
    """Reads what `write_store` wrote. `names` is the row order of every other output: training, then held out."""

    def __init__(self, path: str | Path) -> None:
        folder = Path(path).absolute()  # Ray's workers change directory
        try:
            index = json.loads((folder / "index.json").read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{path} holds no readable index.json. Run `dvc repro` to write it.") from error
        self.preprocessing = Preprocessing(**index["preprocessing"])
        self.train = Shards(tuple(folder / file for file in index["train"]["shards"]))
        self.held_out = Shards(tuple(folder / file for file in index["held_out"]["shards"]))
        self.names: list[str] = index["train"]["names"] + index["held_out"]["names"]
        self.train_count = len(index["train"]["names"])
        self.unreadable: list[str] = index["unreadable"]
        # Where the images were drawn from a user's latents: all of those, in the order of `names`.
        self.latents = folder / LATENTS if (folder / LATENTS).exists() else None


def write_store(
    path: str | Path,
    root: str | Path,
    split: Split,
    preprocessing: Preprocessing,
    progress: Callable[[ImageError | None], object] = lambda error: None,
) -> ImageStore:
    """Stream the images under `root` into shards. `progress` hears of each file, with its error if it has one."""
    check_counts(root, len(split.train), len(split.held_out), unreadable=0)
    folder = Path(path)
    folder.mkdir(parents=True, exist_ok=True)
    # The index goes first and comes back last, so that an interrupted run leaves nothing that reads as a store.
    for old in [folder / "index.json", folder / LATENTS, *folder.glob("train-*.npy"), *folder.glob("held_out-*.npy")]:
        old.unlink(missing_ok=True)

    capacity = min(SHARD_IMAGES, max(1, SHARD_BYTES // (preprocessing.size**2 * preprocessing.channels)))
    parts: dict[str, dict[str, list[str]]] = {}
    unreadable = []
    for side, names in (("train", split.train), ("held_out", split.held_out)):
        part = parts[side] = {"shards": [], "names": []}
        for batch in _batches(names, capacity):
            images = []
            for name, result in _read(lambda file: preprocessing.load(file, original=True), root, batch):
                if isinstance(result, ImageError):
                    unreadable.append(name)
                else:
                    images.append(result)
                    part["names"].append(name)
                progress(result if isinstance(result, ImageError) else None)
            if images:
                part["shards"].append(f"{side}-{len(part['shards']):05}.npy")
                np.save(folder / part["shards"][-1], np.stack(images))

    check_counts(root, len(parts["train"]["names"]), len(parts["held_out"]["names"]), len(unreadable))
    return write_index(folder, preprocessing, parts, unreadable)


def write_index(
    folder: Path, preprocessing: Preprocessing, parts: dict[str, dict[str, list[str]]], unreadable: list[str]
) -> ImageStore:
    """`parts` gives the "shards" and "names" of "train" and "held_out"."""
    index = {"preprocessing": asdict(preprocessing), "unreadable": sorted(unreadable), **parts}
    (folder / "index.json").write_bytes(json.dumps(index, indent=1).encode() + b"\n")
    return ImageStore(folder)


def choose_preprocessing(
    root: str | Path,
    names: Sequence[str],
    size: int,
    channels: int | Literal["auto"] = "auto",
    crop: tuple[int, int, int, int] | None = None,
    fit: Literal["crop", "pad"] = "crop",
) -> Preprocessing:
    """Fill in what the images decide: the size that `crop` refers to, and whether they are all grey."""
    frame = None
    if crop is not None:
        sizes = Counter(found for _, found in _read(_size, root, names[:FRAME_SAMPLE]) if isinstance(found, tuple))
        frame = max(sizes, key=lambda found: (sizes[found], found), default=None)
    colour = Preprocessing(size, 3, crop, fit, frame)
    if channels != "auto":
        return replace(colour, channels=channels)

    def is_grey(file: Path) -> bool:
        with opened(file) as image:
            if image.mode in ("1", "L", "LA", "I", "I;16", "F"):
                return True
        return bool(np.ptp(colour.load(file, original=True), axis=2).max() <= GREY_TOLERANCE)

    any_colour = any(grey is False for _, grey in _read(is_grey, root, names))
    return colour if any_colour else replace(colour, channels=1)


def _size(file: Path) -> tuple[int, int]:
    with opened(file) as image:
        return upright_size(image)


def _read(read: Callable[[Path], T], root: str | Path, names: Sequence[str]) -> Iterator[tuple[str, T | ImageError]]:
    """Each name with its result or its error, in order, with a bounded number in flight."""

    def attempt(name: str) -> tuple[str, T | ImageError]:
        try:
            return name, read(Path(root, name))
        except ImageError as error:
            return name, ImageError(str(error))  # the traceback would keep the decoded image alive

    with ThreadPoolExecutor(THREADS) as pool:
        for batch in _batches(names, SHARD_IMAGES):
            yield from pool.map(attempt, batch)


def _batches(names: Sequence[str], capacity: int) -> Iterator[Sequence[str]]:
    """As few runs as `capacity` allows, of nearly one length, so that no worker is left with a stub."""
    count = math.ceil(len(names) / capacity)
    for index in range(count):
        yield names[len(names) * index // count : len(names) * (index + 1) // count]


def check_counts(root: str | Path, train: int, held_out: int, unreadable: int) -> None:
    found = f"{root} has {train + held_out} usable images" + (f" and {unreadable} unreadable" if unreadable else "")
    if train + held_out <= MIN_TRAIN:
        raise InputError(f"{found}. The pipeline needs more than {MIN_TRAIN}, and thousands for good pictures.")
    if not held_out:
        raise InputError(f"{found}, and none is held out. Raise data.held_out, or make data.group name more items.")
    if train < MIN_TRAIN:
        raise InputError(
            f"{found}, which leaves {train} for training, of the {MIN_TRAIN} needed. "
            "Lower data.held_out, or make data.group name more items."
        )
