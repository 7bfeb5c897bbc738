"""The few calls of the CUDA runtime that running a TensorRT plan needs."""

import weakref
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from inference.backends.job import Absent, Array, Unavailable


def runtime() -> Any:
    try:
        return import_module("cuda.bindings.runtime")
    except ImportError as error:
        raise Absent(f"{error}; install cuda-bindings") from error


def call(function: str, *arguments: Any) -> Any:
    """The bindings return a status, then any result."""
    status, *results = getattr(runtime(), function)(*arguments)
    if status != runtime().cudaError_t.cudaSuccess:
        raise Unavailable(f"{function} failed with {status.name}")
    return results[0] if results else None


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]


def gpu(index: int) -> Gpu:
    runtime()
    try:
        properties = call("cudaGetDeviceProperties", index)
    except (Unavailable, RuntimeError) as error:  # some releases raise the latter where there is no driver
        raise Absent(f"there is no usable NVIDIA GPU {index} ({error})") from error
    return Gpu(properties.name.decode(), (properties.major, properties.minor))


class Stream:
    """A queue of work on the current GPU, with buffers that last as long as it does."""

    def __init__(self) -> None:
        self._stream = call("cudaStreamCreateWithFlags", runtime().cudaStreamNonBlocking)
        self.handle = int(self._stream)
        self._release(runtime().cudaStreamDestroy, self._stream)

    def _release(self, function: Any, resource: Any) -> None:
        # At exit the driver frees everything, and a forked child must not call it.
        weakref.finalize(self, function, resource).atexit = False

    def allocate(self, size: int) -> int:
        address = int(call("cudaMalloc", size))
        self._release(runtime().cudaFree, address)
        return address

    def upload(self, address: int, array: Array) -> None:
        kind = runtime().cudaMemcpyKind.cudaMemcpyHostToDevice
        call("cudaMemcpyAsync", address, array.ctypes.data, array.nbytes, kind, self._stream)

    def download(self, array: Array, address: int) -> None:
        """Returns when all earlier work is done and the array is filled."""
        kind = runtime().cudaMemcpyKind.cudaMemcpyDeviceToHost
        call("cudaMemcpyAsync", array.ctypes.data, address, array.nbytes, kind, self._stream)
        call("cudaStreamSynchronize", self._stream)
