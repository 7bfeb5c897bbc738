"""TensorRT, or TensorRT for RTX: plans built from the bundle's ONNX, and run on NVIDIA GPUs."""

import threading
from functools import cache as once
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from inference.backends import cache, cuda, half
from inference.backends.job import Absent, Array, Backend, Job, Unavailable, ordinal
from inference.classifier import Floats
from inference.errors import needs

T = TypeVar("T")
RTX = "tensorrt_rtx"
AMPERE = (8, 0)
# Each concurrent call holds its own weights and activations, so further ones wait rather than exhaust the GPU.
MAX_CONTEXTS = 4
# Raised whenever `build` or `half.convert` would make another plan of the same graph.
REVISION = 1


def installed() -> str | None:
    return next(filter(find_spec, ("tensorrt", RTX)), None)


@once
def runtime() -> tuple[Any, Any]:
    """The module, and the one logger, which has to outlive everything that it makes."""
    try:
        trt = import_module(installed() or "tensorrt")
    except (ImportError, OSError) as error:
        raise Absent(f"{error}; it needs `tensorrt-rtx`, or {needs('tensorrt')}") from error
    return trt, trt.Logger(trt.Logger.ERROR)


def _require(result: T | None, action: str) -> T:
    """TensorRT logs the cause of a failure, and returns None or False."""
    if result is None or result is False:
        raise Unavailable(f"TensorRT could not {action}; its log, above, says why")
    return result


def precisions(gpu: cuda.Gpu | None) -> tuple[str, ...]:
    if runtime()[0].__name__ == RTX and gpu and gpu.capability < AMPERE:  # there it has no float32 matrix product
        raise Absent(f"TensorRT for RTX cannot run these graphs on a {gpu.name}; it needs {needs('tensorrt')}")
    if not half.available():
        return ("float32",)
    return ("bfloat16", "float16", "float32") if gpu is None or gpu.capability >= AMPERE else ("float16", "float32")


def build(job: Job, precision: str) -> Any:
    """A plan with one profile for single images and one for batches. Only TensorRT for RTX builds without a GPU."""
    trt, logger = runtime()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, model = trt.OnnxParser(network, logger), half.convert(job.model, precision)
    if not parser.parse(model):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise Unavailable(f"TensorRT cannot parse it: {errors}")
    config = builder.create_builder_config()
    if precision == "float32":
        config.clear_flag(trt.BuilderFlag.TF32)
    for rows in (1, job.probe.rows("cuda")):
        profile = builder.create_optimization_profile()
        for given in map(network.get_input, range(network.num_inputs)):
            least, most = ([count if size < 0 else size for size in given.shape] for count in (1, rows))
            profile.set_shape(given.name, least, most, most)
        _require(config.add_optimization_profile(profile) >= 0, "add a batch profile")
    return _require(builder.build_serialized_network(network, config), "build a plan")


def entry(job: Job, precision: str, gpu: cuda.Gpu | None) -> Path:
    trt, _ = runtime()
    target = None if trt.__name__ == RTX else gpu  # its plans serve every GPU from Ampere on
    return cache.entry(trt.__name__, trt.__version__, REVISION, target, precision, job.probe.rows("cuda"), job.checksum)


def plan(job: Job, precision: str, gpu: cuda.Gpu | None) -> memoryview:
    """From the cache, or else built on the current GPU and put there."""
    path = entry(job, precision, gpu)
    if (found := cache.read(path)) is None:
        found = memoryview(build(job, precision))
        cache.write(path, found)
    return found


def prepare(job: Job) -> str:
    """Cache the plan that `auto` tries first on the first GPU, ahead of its use. Returns its precision."""
    try:
        gpu = cuda.gpu(0)
    except Absent:
        if installed() != RTX:
            raise
        gpu = None
    precision = "float32" if job.encodes else precisions(gpu)[0]
    plan(job, precision, gpu)
    return precision


class _Context:
    """All that one call needs. It has its own engine, because not every release lets contexts share a profile."""

    def __init__(self, job: Job, plan: memoryview, kernels: Path) -> None:
        trt, logger = runtime()
        self._stream = cuda.Stream()
        self._runtime = trt.Runtime(logger)
        engine = self._engine = _require(self._runtime.deserialize_cuda_engine(plan), "load the plan")
        self._kernels, self._unsaved, options = None, None, []
        if trt.__name__ == RTX:  # it compiles a plan's kernels for this GPU only now
            config = self._config = _require(engine.create_runtime_config(), "configure the plan")
            self._kernels, options = _require(config.create_runtime_cache(), "cache kernels"), [config]
            if (stored := cache.read(kernels)) is None or not self._kernels.deserialize(stored):
                self._unsaved = kernels
            _require(config.set_runtime_cache(self._kernels), "cache kernels")
        self._context = _require(engine.create_execution_context(*options), "create a context")

        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        (self._output,) = set(names) - set(self._inputs)
        self._probe, rows = job.probe, job.probe.rows("cuda")
        examples = zip((*self._inputs, self._output), (*job.probe.inputs, job.probe.output), strict=True)
        self._buffers = {name: self._stream.allocate(rows * example.nbytes) for name, example in examples}

    def run(self, inputs: tuple[Array, ...]) -> Floats:
        context, stream, rows = self._context, self._stream, len(inputs[0])
        if context.active_optimization_profile != (profile := int(rows > 1)):
            _require(context.set_optimization_profile_async(profile, stream.handle), "choose a profile")
        arrays = [np.ascontiguousarray(x, like.dtype) for x, like in zip(inputs, self._probe.inputs, strict=True)]
        for name, array in zip(self._inputs, arrays, strict=True):
            # This also refuses any shape that would not fit the buffer.
            _require(context.set_input_shape(name, array.shape), f"take an input of the shape {array.shape}")
            stream.upload(self._buffers[name], array)
        for name, address in self._buffers.items():
            _require(context.set_tensor_address(name, address), "bind a buffer")
        _require(context.execute_async_v3(stream.handle), "run the plan")
        output = np.empty((rows, *self._probe.output.shape[1:]), np.float32)
        stream.download(output, self._buffers[self._output])
        if self._unsaved and self._kernels is not None:
            cache.write(self._unsaved, memoryview(_require(self._kernels.serialize(), "save its kernels")))
            self._unsaved = None
        return output


class Compiled:
    def __init__(self, job: Job, device: str, precision: str) -> None:
        self._job, self._index, gpu = job, ordinal(device), cuda.gpu(ordinal(device))
        cuda.call("cudaSetDevice", self._index)
        self._plan = plan(job, precision, gpu)
        self._kernels = cache.entry(entry(job, precision, gpu).name, gpu)
        self._idle: list[_Context] = []
        self._slots, self._lock = threading.Semaphore(MAX_CONTEXTS), threading.Lock()

    def __call__(self, *inputs: Array) -> Floats:
        with self._slots:
            cuda.call("cudaSetDevice", self._index)  # each thread has its own current device
            with self._lock:
                context = self._idle.pop() if self._idle else _Context(self._job, self._plan, self._kernels)
            output = context.run(inputs)
            self._idle.append(context)  # but not one that failed, whose state is unknown
        return output


def _precisions(device: str) -> tuple[str, ...]:
    if installed():
        cuda.gpu(ordinal(device))  # before the import, which loads hundreds of megabytes
    runtime()
    return precisions(cuda.gpu(ordinal(device)))


BACKEND = Backend("tensorrt", ("cuda",), _precisions, Compiled)
