"""ONNX Runtime: float32 on any CPU, and its GPU providers."""

import os
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from inference.backends import half
from inference.backends.job import Absent, Array, Backend, Job, Unavailable, ordinal
from inference.classifier import Floats
from inference.errors import BundleError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Device: (provider, the package that has it, its options).
PROVIDERS: dict[str, tuple[str, str, dict[str, str]]] = {
    # TF32 has a 10-bit mantissa, and float32 should mean float32. A search would be repeated for each batch size.
    "cuda": ("CUDAExecutionProvider", "onnxruntime-gpu", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}),
    "rocm": ("MIGraphXExecutionProvider", "onnxruntime-migraphx", {}),
    "directml": ("DmlExecutionProvider", "onnxruntime-directml", {}),
    "cpu": ("CPUExecutionProvider", "onnxruntime", {}),
}


class Session:
    def __init__(self, name: str, model: bytes, threads: int, device: str = "cpu") -> None:
        import onnxruntime

        kind = device.partition(":")[0]
        provider, _, settings = PROVIDERS[kind]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Idle threads would otherwise spin, and take the cores from the numpy work between two runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # DirectML supports neither memory patterns nor concurrent runs.
        options.enable_mem_pattern = kind != "directml"
        self._turn: AbstractContextManager[Any] = threading.Lock() if kind == "directml" else nullcontext()
        if kind != "cpu":
            settings = settings | {"device_id": str(ordinal(device))}
        if kind == "cuda" and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
        try:
            self._session = onnxruntime.InferenceSession(model, options, [(provider, settings)], enable_fallback=0)
        except Exception as error:
            raise BundleError(f"ONNX Runtime {onnxruntime.__version__} cannot load {name}: {error}") from error
        if provider not in self._session.get_providers():  # it goes on with the CPU, and raises nothing
            raise Unavailable(f"{provider} did not start; check the GPU's driver and libraries")
        self._inputs = [given.name for given in self._session.get_inputs()]

    def __call__(self, *inputs: Array) -> Floats:
        with self._turn:
            output: Floats = self._session.run(None, dict(zip(self._inputs, inputs, strict=True)))[0]
        return output


def _precisions(device: str) -> tuple[str, ...]:
    if device == "cpu":
        return ("float32",)
    import onnxruntime

    provider, package, _ = PROVIDERS[device.partition(":")[0]]
    if provider not in onnxruntime.get_available_providers():
        raise Absent(f"it has no {provider}; install {package} in place of onnxruntime")
    return ("float16", "float32") if half.available() else ("float32",)


def _compile(job: Job, device: str, precision: str) -> Session:
    return Session(job.name, half.convert(job.model, precision), job.threads, device)


BACKEND = Backend("onnxruntime", tuple(PROVIDERS), _precisions, _compile)
