"""The bundle: a folder with everything that inference needs, and nothing that can run. See docs/bundle.md."""

from __future__ import annotations

import hashlib
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StringConstraints, ValidationError

from inference.attribute import Attribute
from inference.errors import BundleError
from inference.images import Preprocessing

T = TypeVar("T")
FORMAT = 1
MANIFEST = "manifest.json"
DECODER, ENCODER, DENOISER, PRIOR, PROBE = "decoder.onnx", "encoder.onnx", "prior.onnx", "prior.npz", "probe.npz"
REFINER, MAPPING = "refiner.onnx", "mapping.onnx"
GeneratorKind = Literal["built-in", "stylegan2", "diffae"]
FileName = Annotated[str, StringConstraints(pattern=r"^(attributes/)?[\w-]+\.(onnx|npz)$")]


class GeneratorInfo(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    id: str  # a hash of the weights: latents mean something only to the generator that has it
    kind: GeneratorKind = "built-in"
    latent_dim: PositiveInt
    layers: int = Field(1, ge=1, le=64)  # of a StyleGAN2's W+ codes
    noise_dim: int = Field(0, ge=0, le=1 << 20)  # of the mapping network, in a bundle that has it in place of a prior
    timesteps: int = Field(1000, ge=1, le=1 << 20)  # of a Diffusion Autoencoder's schedule
    preprocessing: Preprocessing
    typical_misfit: float = 0.0  # of held-out images
    largest_misfit: float | None = None  # past this, an image is not of the kind that the generator draws


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: PositiveInt = FORMAT
    generator: GeneratorInfo
    attributes: tuple[Attribute, ...] = ()
    mlflow_run: str | None = None
    files: dict[FileName, str] = {}  # to their SHA-256


def attribute_file(name: str) -> str:
    """Named by a hash, since an attribute's name may hold anything."""
    return f"attributes/{hashlib.sha256(name.encode()).hexdigest()[:16]}.npz"


def readings_file(name: str) -> str:
    return attribute_file(name).replace(".npz", "-anchors.npz")


def pack(**groups: Any) -> bytes:
    """Arrays, and dataclasses of arrays, as an .npz. The same arrays give the same bytes."""
    arrays: dict[str, Any] = {}
    for name, group in groups.items():
        is_array = isinstance(group, np.ndarray)
        arrays |= {name: group} if is_array else {f"{name}.{f.name}": getattr(group, f.name) for f in fields(group)}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@dataclass(frozen=True)
class Bundle:
    """Held in memory and checked whole, so that replacing the folder cannot disturb a running program."""

    manifest: Manifest
    contents: Mapping[str, bytes]

    def __getitem__(self, name: str) -> bytes:
        if name not in self.contents:
            raise BundleError(f"The bundle is incomplete: its {MANIFEST} does not list {name}.")
        return self.contents[name]

    def array(self, name: str, key: str) -> NDArray[Any]:
        try:
            with np.load(io.BytesIO(self[name]), allow_pickle=False) as arrays:
                return np.asarray(arrays[key])
        except (KeyError, ValueError, OSError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise BundleError(f"The bundle's {name} is damaged: cannot read {key} ({error}).") from error

    def require_shape(self, name: str, found: tuple[int, ...], expected: tuple[int, ...]) -> None:
        """The manifest has no checksum of its own, so it is compared with the files that do."""
        if found != expected:
            raise BundleError(f"The bundle's {MANIFEST} is damaged: it expects {expected} of {name}, not {found}.")

    def unpack(self, name: str, group: str, kind: type[T]) -> T:
        """The inverse of `pack` for one dataclass."""
        return kind(**{f.name: self.array(name, f"{group}.{f.name}") for f in fields(kind)})  # type: ignore[arg-type]

    @classmethod
    def read(cls, folder: Path) -> Bundle:
        manifest = _parse(folder / MANIFEST, _bytes(folder / MANIFEST))

        def checked(name: str) -> bytes:
            if hashlib.sha256(data := _bytes(folder / name)).hexdigest() != manifest.files[name]:
                raise BundleError(f"{folder / name} is damaged: its checksum differs from {MANIFEST}'s. Copy it again.")
            return data

        with ThreadPoolExecutor(4) as pool:  # a large generator's files are hundreds of megabytes
            return cls(manifest, dict(zip(manifest.files, pool.map(checked, manifest.files), strict=True)))

    def write(self, folder: Path) -> None:
        """Replace `folder` whole, or leave it as it was."""
        folder = folder.resolve()
        self._require_replaceable(folder)
        checksums = {name: hashlib.sha256(data).hexdigest() for name, data in sorted(self.contents.items())}
        manifest = self.manifest.model_copy(update={"files": checksums}).model_dump_json(indent=1).encode()
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
        new, old = staging / "new", staging / "old"
        try:
            for name, data in {**self.contents, MANIFEST: manifest}.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(data)
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
            shutil.rmtree(staging)

    def _require_replaceable(self, folder: Path) -> None:
        """Only a bundle, or what is left of one, may be overwritten."""
        own = {MANIFEST, *(name.partition("/")[0] for name in self.contents)}
        if not folder.exists() or (folder.is_dir() and all(path.name in own for path in folder.iterdir())):
            return
        try:
            _parse(folder / MANIFEST, _bytes(folder / MANIFEST))
        except BundleError as error:
            raise BundleError(f"{folder} is not a bundle, and would be lost. Move it, or give another name.") from error


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        advice = "A bundle is a folder such as outputs/bundle." if path.name == MANIFEST else "Copy the bundle again."
        raise BundleError(f"Cannot read {path}: {error.strerror}. {advice}") from error


def _parse(path: Path, text: bytes) -> Manifest:
    try:
        version = json.loads(text)["format"]
        if version > FORMAT:
            raise BundleError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade latent-guidance."
            )
        return Manifest.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise BundleError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BundleError(f"{path} is damaged: it is not a bundle's manifest ({error!r}).") from error
