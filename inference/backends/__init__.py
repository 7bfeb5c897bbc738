"""Runs a bundle's ONNX graphs. See docs/backends.md."""

import ctypes
import os
import sys
import threading
import weakref
from dataclasses import replace

import numpy as np

from inference.backends import forks
from inference.backends.choice import AUTO, Options, Placement, choose
from inference.backends.job import Array, Job, Probe, Runner, Unavailable
from inference.backends.onnx_runtime import Session
from inference.classifier import Floats
from inference.errors import LatentGuidanceError
from inference.interruption import stopping_point
from inference.lazy import cached_property

__all__ = ["Graph", "Placement", "load"]


class Graph:
    """Arrays in the order of a graph's inputs, to its one output. It is compiled when first used in each process."""

    def __init__(self, name: str, model: bytes, probes: bytes | None, options: Options, threads: int) -> None:
        self.name, self._model, self._probes, self._options, self._threads = name, model, probes, options, threads
        self._chosen: tuple[Runner, Placement] | None = None
        self._rows, self._lock = sys.maxsize, threading.Lock()
        _graphs.add(self)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Graph, (self.name, self._model, self._probes, self._options, self._threads)

    def __call__(self, *inputs: Array) -> Floats:
        stopping_point()
        runner, placement = self._compiled()
        count, size = len(inputs[0]), self._rows
        try:
            with forks.held_back():
                if count <= size:
                    return runner(*inputs)
                return np.concatenate([runner(*(x[at : at + size] for x in inputs)) for at in range(0, count, size)])
        except Unavailable as error:
            raise LatentGuidanceError(f"{self.name} failed with {placement}: {error}.") from error

    @property
    def placement(self) -> Placement:
        return self._compiled()[1]

    @property
    def batch_size(self) -> int:
        """The most rows in one run. A call may have any number."""
        self._compiled()
        return self._rows

    @cached_property
    def precise(self) -> "Graph":
        """The same graph in float32, unless the user chose its precision."""
        if self._options.precision != AUTO or self.placement.precision == "float32":
            return self
        return Graph(self.name, self._model, self._probes, replace(self._options, precision="float32"), self._threads)

    def _compiled(self) -> tuple[Runner, Placement]:
        if self._chosen is not None:
            return self._chosen
        with forks.held_back(), self._lock:
            if self._chosen is None and self._probes is None:
                self._chosen = Session(self.name, self._model, self._threads), Placement()
            elif self._chosen is None:
                probe = Probe.read(self.name, self._probes or b"")
                runner, placement = choose(Job(self.name, self._model, probe, self._threads), self._options)
                self._rows = probe.rows(placement.device)
                self._chosen = runner, placement
            return self._chosen

    def _forget(self) -> None:
        """A forked child has none of a runtime's threads: running its graph could hang, and so could destroying it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._chosen))
        self._chosen, self._lock = None, threading.Lock()


def load(
    name: str, model: bytes, *, backend: str, device: str, precision: str, threads: int, probes: bytes | None = None
) -> Graph:
    """`probes` is the bundle's probe.npz, for an image network. Others run on ONNX Runtime's CPU in float32."""
    options = Options(backend, device, precision)
    options.require_available()
    return Graph(name, model, probes, options, threads)


_graphs: weakref.WeakSet[Graph] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: list(map(Graph._forget, _graphs)))
