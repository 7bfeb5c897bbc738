"""What every backend is given, and what it gives back."""

from __future__ import annotations

import hashlib
import io
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from inference.classifier import Floats
from inference.errors import BundleError

Array = NDArray[Any]
# Pixels in one run on a CPU. Larger batches fall out of its cache, and gain nothing.
CPU_PIXELS, GPU_PIXELS, GPU_ROWS = 1 << 15, 1 << 21, 256


class Unavailable(Exception):
    """A backend cannot do what was asked. The message completes "It cannot run on …: "."""


class Absent(Unavailable):
    """The same, because a package or a device is not there, which is no cause for a warning."""


@dataclass(frozen=True, eq=False)
class Probe:
    """One row of a graph's inputs, with the float32 output of the network that it was exported from."""

    inputs: tuple[Array, ...]
    output: Floats

    @classmethod
    def read(cls, name: str, archive: bytes) -> Probe:
        try:
            with np.load(io.BytesIO(archive), allow_pickle=False) as arrays:
                count = sum(key.startswith(f"{name}.input") for key in arrays)
                return cls(tuple(arrays[f"{name}.input{i}"] for i in range(count)), arrays[f"{name}.output"])
        except (KeyError, ValueError, OSError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise BundleError(f"The bundle's probe.npz is damaged: cannot read that of {name} ({error}).") from error

    @property
    def pixels(self) -> int:
        return max((math.prod(x.shape[2:]) for x in (*self.inputs, self.output) if x.ndim == 4), default=1)

    def rows(self, device: str) -> int:
        """How many to run at once."""
        return max(1, CPU_PIXELS // self.pixels if device == "cpu" else min(GPU_ROWS, GPU_PIXELS // self.pixels))

    def decibels(self, output: Floats) -> float:
        """The PSNR of an output. The range is twice the expected root mean square, and for a picture at least −1…1."""
        if output.shape != self.output.shape or not np.isfinite(output).all():
            return -math.inf
        power = max(float(np.square(self.output).mean()), 1.0 if self.output.ndim == 4 else 1e-12)
        return 10 * math.log10(4 * power / max(float(np.square(output - self.output).mean()), 1e-20))


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    model: bytes  # ONNX
    probe: Probe
    threads: int

    @property
    def encodes(self) -> bool:
        """Whether it turns images alone into latents. They go on to the sampler, so `auto` keeps them in float32."""
        return len(self.probe.inputs) == 1 and self.probe.output.ndim < 4

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.model).hexdigest()


class Runner(Protocol):
    """A compiled graph, which any number of threads may call with at most `Probe.rows` rows."""

    def __call__(self, *inputs: Array) -> Floats: ...


@dataclass(frozen=True)
class Backend:
    name: str
    devices: tuple[str, ...]
    precisions: Callable[[str], tuple[str, ...]]  # that it has on a device, the fastest first; or raises Unavailable
    compile: Callable[[Job, str, str], Runner]  # for a device and a precision


def ordinal(device: str) -> int:
    """1 for "cuda:1", and 0 for "cuda"."""
    return int(device.partition(":")[2] or 0)
