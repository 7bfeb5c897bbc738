"""OpenVINO on CPUs, in bfloat16 where they have it."""

import os
import sys
import threading
from functools import cache as once
from importlib import import_module
from typing import Any

import numpy as np

from inference.backends import cache
from inference.backends.job import Absent, Array, Backend, Job
from inference.classifier import Floats
from inference.errors import needs

TYPES = {"bfloat16": "bf16", "float32": "f32"}


@once
def runtime() -> tuple[Any, Any]:
    """The module and a Core. Importing it reports to Intel, unless its telemetry package cannot be imported."""
    hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise Absent(f"{error}; it needs {needs('openvino')}") from error
    finally:
        if hidden:
            sys.modules.pop("openvino_telemetry", None)
    return openvino, openvino.Core()


@once
def _first_process() -> int:
    return os.getpid()


def _read(job: Job) -> Any:
    ov, core = runtime()
    model = core.read_model(job.model)
    model.reshape({index: list(x.shape) for index, x in enumerate(job.probe.inputs)})
    passes = import_module("openvino.passes")
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(model)
    for node in model.get_ordered_ops():
        if node.get_type_name() in ("MatMul", "Convolution"):
            _unshare(ov.opset13, node, node.input_value(1).get_node())
    return model


def _unshare(operators: Any, node: Any, weight: Any) -> None:
    """OpenVINO 2026.5 gives wrong results when square weights serve both ways round, as they do in the refiner.

    A plain copy is not enough, since equal constants are merged again in the cache.
    """
    if weight.get_type_name() != "Constant":
        return
    users = {target.get_node().get_type_name() for target in weight.output(0).get_target_inputs()}
    if node.get_type_name() == "MatMul" and weight.data.ndim == 2 and not node.get_transpose_b():
        node.input(1).replace_source_output(operators.constant(weight.data.T.copy()).output(0))
        node.set_transpose_b(True)
    elif "ConvolutionBackpropData" in users:
        node.input(0).replace_source_output(operators.negative(node.input_value(0)).output(0))
        node.input(1).replace_source_output(operators.constant(-weight.data).output(0))


class Compiled:
    """Runs one image at a time, so that shapes are static and no image depends on its batch."""

    def __init__(self, job: Job, device: str, precision: str) -> None:
        ov, core = runtime()
        config = {
            "INFERENCE_PRECISION_HINT": TYPES[precision],
            "INFERENCE_NUM_THREADS": job.threads,
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,  # every process would choose the same cores
        }
        if _first_process() != os.getpid():
            # OpenVINO would wait for ever on its parent's threads. With no streams it works in the calling thread.
            config["NUM_STREAMS"] = 0
        cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        entry = cache.entry("openvino", ov.__version__, cpu, precision, job.checksum)
        self._stored = cache.read(entry)  # the compiled graph reads its weights from here
        if self._stored is None:
            self._model = core.compile_model(_read(job), "CPU", config)
            cache.write(entry, self._model.export_model().getbuffer())
        else:
            blob = ov.Tensor(np.frombuffer(self._stored, np.uint8), shared_memory=True)
            self._model = core.import_model(blob, "CPU", config)
        self._shape = job.probe.output.shape[1:]
        self._request = self._model.create_infer_request()
        self._turn = threading.Lock()  # one run already uses every core

    def __call__(self, *inputs: Array) -> Floats:
        output = np.empty((len(inputs[0]), *self._shape), np.float32)
        for row in range(len(output)):
            with self._turn:
                output[row] = self._request.infer([x[row : row + 1] for x in inputs], share_outputs=True)[0][0]
        return output


def _precisions(device: str) -> tuple[str, ...]:
    _, core = runtime()
    return tuple(TYPES) if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else ("float32",)


BACKEND = Backend("openvino", ("cpu",), _precisions, Compiled)
