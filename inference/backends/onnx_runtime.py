"""ONNX Runtime on the CPU."""

import ctypes
import os
import threading
import weakref
from typing import Any

from numpy.typing import NDArray

from inference.classifier import Floats
from inference.errors import BundleError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class Session:
    """One graph, compiled when it is first run in each process."""

    def __init__(self, name: str, model: bytes, threads: int) -> None:
        self.name, self.model, self.threads = name, model, threads
        self.forget()
        _sessions.add(self)

    def forget(self) -> None:
        """A forked child has none of a session's threads: running it could hang, and so could destroying it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(self, "_session", None)))
        self._session: Any = None
        self._lock = threading.Lock()

    def __call__(self, *inputs: NDArray[Any]) -> Floats:
        if self._session is None:
            with self._lock:
                self._session = self._session or self._compile()
        output: Floats = self._session.run(None, dict(zip(self._inputs, inputs, strict=True)))[0]
        return output

    def _compile(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 3
        # Idle threads would otherwise spin, and take the cores from the numpy work between two runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = onnxruntime.InferenceSession(self.model, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise BundleError(f"ONNX Runtime {onnxruntime.__version__} cannot load {self.name}: {error}") from error
        self._inputs = [given.name for given in session.get_inputs()]
        return session


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: list(map(Session.forget, _sessions)))
