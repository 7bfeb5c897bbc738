"""Plans are really built. Where there is no GPU they run against a stand-in, which checks each call's signature."""

import ctypes
import gc
import itertools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from tiny_graphs import NETWORKS, error, expected, exported, inputs, job, load

from inference import InputError, LatentGuidanceError
from inference.backends import cuda, half, tensor_rt
from inference.backends.job import Absent
from inference.backends.onnx_runtime import Session
from inference.bundle import PROBE, pack
from pipeline import paths
from pipeline.stages import plans

needs_rtx = pytest.mark.skipif(
    not find_spec("tensorrt_rtx") or bool(find_spec("tensorrt")), reason="needs latent-guidance[tensorrt-rtx], alone"
)
try:
    GPU = cuda.gpu(0)
except Absent:
    GPU = None


@pytest.fixture(autouse=True)
def compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("LCG_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", ["synthesis", "unet"])
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_every_convolution_becomes_half_precision(name, precision):
    graph = onnx.load_from_string(half.convert(exported(name)[0], precision)).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    weights = {(node.op_type, types.get(node.input[1])) for node in graph.node if node.op_type.startswith("Conv")}
    assert weights - {("ConvTranspose", TensorProto.FLOAT16)} == {("Conv", getattr(TensorProto, precision.upper()))}


@pytest.mark.parametrize("name", ["synthesis", "unet"])
def test_the_float16_graph_draws_the_same(name):
    model = half.convert(exported(name)[0], "float16")
    onnx.checker.check_model(model, full_check=True)
    assert 1e-6 < error(Session(name, model, 1)(*inputs(name)), expected(name)) < 3e-3


@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    st.sampled_from(["Conv", "ConvTranspose"]), st.sampled_from(["float16", "bfloat16"]), *[st.integers(-12, 12)] * 2
)
def test_half_precision_cannot_overflow_even_when_every_term_adds_up(operator, precision, loud, heavy):
    x, weight = np.full((2, 8, 4, 4), 10.0**loud, np.float32), np.full((8, 8, 3, 3), 10.0**heavy, np.float32)
    x[1] = 0
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    node = helper.make_node(operator, ["x", "w"], ["y"], pads=[1] * 4, strides=[1, 1])
    model = helper.make_model(helper.make_graph([node], "one", *ends, [numpy_helper.from_array(weight, "w")]))
    halved = onnx.load_from_string(half.convert(model.SerializeToString(), precision))
    wanted, found = (ReferenceEvaluator(each).run(None, {"x": x})[0] for each in (model, halved))
    # The reference also accumulates in the half type, as no GPU does.
    np.testing.assert_allclose(found, wanted, rtol=0.1)


@needs_rtx
@pytest.mark.parametrize(
    ("name", "precision"),
    [*((name, "float32") for name in NETWORKS), *itertools.product(["synthesis", "unet"], ["bfloat16", "float16"])],
)
def test_every_graph_builds(name, precision):
    assert tensor_rt.plan(job(name), precision, GPU).nbytes > 1000


@needs_rtx
def test_plans_are_cached_by_graph_precision_version_and_gpu(monkeypatch):
    trt, ada, turing = tensor_rt.runtime()[0], cuda.Gpu("RTX 4090", (8, 9)), cuda.Gpu("T4", (7, 5))
    first = bytes(tensor_rt.plan(job("encoder"), "float32", None))
    monkeypatch.setattr(tensor_rt, "build", None)
    assert bytes(tensor_rt.plan(job("encoder"), "float32", ada)) == first
    with pytest.raises(Absent, match="T4"):
        tensor_rt.precisions(turing)

    monkeypatch.setattr(trt, "__name__", "tensorrt")
    assert (tensor_rt.precisions(ada)[0], tensor_rt.precisions(turing)[0]) == ("bfloat16", "float16")
    keys = list(itertools.product([job("encoder"), job("prior")], ["float32", "float16"], [ada, turing]))
    entries = {tensor_rt.entry(*key) for key in keys}
    monkeypatch.setattr(trt, "__version__", "99")
    assert len(entries | {tensor_rt.entry(*key) for key in keys}) == 16


@needs_rtx
def test_the_stage_builds_the_plans_that_the_engine_will_look_for(compiled, monkeypatch):
    monkeypatch.chdir(compiled)
    paths.GRAPHS.mkdir(parents=True)
    probes = {}
    for name in ("encoder", "prior"):
        model, probe, _ = exported(name)
        (paths.GRAPHS / f"{name}.onnx").write_bytes(model)
        probes |= {key.replace(".", ".onnx."): array for key, array in probe.items()}
    (paths.GRAPHS / PROBE).write_bytes(pack(**probes))
    plans.main(None, None)
    assert json.loads(paths.PLANS.read_text()) == {"encoder.onnx": "built in float32"}
    assert tensor_rt.entry(job("encoder"), "float32", cuda.Gpu("RTX 4090", (8, 9))).exists()

    monkeypatch.setattr(tensor_rt, "installed", lambda: None)
    plans.main(None, None)
    assert paths.PLANS.read_text() == "{}"


@pytest.mark.skipif(not GPU, reason="there is no NVIDIA GPU")
@pytest.mark.parametrize("name", ["synthesis", "unet"])
def test_plans_run_on_this_gpu(name):
    assert error(load(name, backend="tensorrt")(*inputs(name)), expected(name)) < 0.02


class Checked:
    """Offers only members that the real class has, and only with arguments that fit one of their signatures."""

    KINDS = {"str": str, "tuple": tuple, "SupportsInt": int, "Buffer": memoryview}

    def __init__(self, real, **members):
        self.real, self.members = real, members

    def __getattr__(self, name):
        real, member = getattr(self.real, name), self.members[name]
        if isinstance(real, property):
            return member()

        def call(*arguments):
            assert any(self.fits(arguments, text) for text in re.findall(rf"{name}\(self: (.*)\) ->", real.__doc__))
            return member(*arguments)

        return call

    def fits(self, arguments, signature):
        parameters = signature.split(", ")[1:]
        kinds = [re.split(r"[.: ]", text.split(" = ")[0])[-1] for text in parameters]
        return sum(" = " not in text for text in parameters) <= len(arguments) <= len(parameters) and all(
            x.real.__name__ == kind if isinstance(x, Checked) else isinstance(x, self.KINDS.get(kind, ()))
            for x, kind in zip(arguments, kinds, strict=False)
        )


class StandIn:
    """A GPU whose memory is the host's, and which runs the U-Net on ONNX Runtime."""

    def __init__(self, trt, monkeypatch):
        self.trt, self.memory, self.contexts, self.working, self.current = trt, {}, 0, True, threading.local()
        self.session = Session("unet", exported("unet")[0], 1)
        graph = onnx.load_from_string(exported("unet")[0]).graph
        self.names = [value.name for value in (*graph.input, *graph.output)]
        runtime = cuda.runtime()
        properties = SimpleNamespace(name=b"RTX", major=8, minor=9)
        for name, act in {
            "cudaGetDeviceProperties": lambda index: properties,
            "cudaSetDevice": lambda index: setattr(self.current, "device", index),
            "cudaStreamCreateWithFlags": lambda flags: runtime.cudaStream_t(7),
            "cudaMalloc": self.allocate,
            "cudaFree": self.memory.pop,
            "cudaMemcpyAsync": self.copy,
            "cudaStreamSynchronize": lambda stream: None,
            "cudaStreamDestroy": lambda stream: None,
        }.items():
            monkeypatch.setattr(runtime, name, self.after(getattr(runtime, name), act))
        checked = Checked(trt.Runtime, deserialize_cuda_engine=self.engine)
        monkeypatch.setattr(trt, "Runtime", lambda logger: checked)

    def after(self, real, act):
        """The real function checks its arguments' types, then fails for want of a driver."""
        return lambda *arguments: real(*arguments) and (cuda.runtime().cudaError_t.cudaSuccess, act(*arguments))

    def allocate(self, size):
        block = np.zeros(size, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def copy(self, target, source, size, kind, stream):
        assert size <= len(self.memory[target if kind.name.endswith("ToDevice") else source])
        ctypes.memmove(target, source, size)

    def engine(self, plan):
        trt, modes = self.trt, self.trt.TensorIOMode
        kernels = Checked(trt.IRuntimeCache, serialize=lambda: b"kernels", deserialize=lambda data: data == b"kernels")
        config = Checked(trt.IRuntimeConfig, create_runtime_cache=lambda: kernels, set_runtime_cache=lambda _: True)
        return Checked(
            trt.ICudaEngine,
            create_runtime_config=lambda: config,
            create_execution_context=self.context,
            num_io_tensors=lambda: len(self.names),
            get_tensor_name=self.names.__getitem__,
            get_tensor_mode=lambda name: modes.OUTPUT if name == self.names[-1] else modes.INPUT,
        )

    def context(self, config):
        self.contexts += 1
        shapes, addresses, profiles = {}, {}, [0]

        def execute(stream):
            assert self.current.device == 1
            time.sleep(0.005)  # long enough for another thread to spoil a shared buffer
            arrays = (
                self.memory[addresses[name]].view(x.dtype) for name, x in zip(shapes, inputs("unet"), strict=True)
            )
            output = self.session(*map(np.resize, arrays, shapes.values())).ravel()
            self.memory[addresses[self.names[-1]]].view(np.float32)[: len(output)] = output
            return self.working

        return Checked(
            self.trt.IExecutionContext,
            active_optimization_profile=lambda: profiles[-1],
            set_optimization_profile_async=lambda index, stream: not profiles.append(index),
            set_input_shape=lambda name, shape: not shapes.update({name: shape}) and shape[0] <= (1, 256)[profiles[-1]],
            set_tensor_address=lambda name, address: not addresses.update({name: address}),
            execute_async_v3=execute,
        )


@needs_rtx
@pytest.mark.skipif(bool(GPU), reason="the stand-in's addresses must not reach a real driver")
def test_running_reuses_buffers_and_gives_each_concurrent_call_a_context(monkeypatch, compiled):
    gpu, wanted = StandIn(tensor_rt.runtime()[0], monkeypatch), expected("unet", 300)
    graph = load("unet", device="cuda:1")
    assert (graph.placement.backend, graph.placement.precision) == ("tensorrt", "bfloat16")
    np.testing.assert_allclose(graph(*inputs("unet", 300)), wanted, atol=1e-4)
    assert (gpu.contexts, len(gpu.memory), len(list(compiled.iterdir()))) == (1, 4, 2)

    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(graph, *(np.split(x, 24) for x in inputs("unet", 24))))
    np.testing.assert_allclose(np.concatenate(parts), wanted[:24], atol=1e-4)
    assert 1 < gpu.contexts <= tensor_rt.MAX_CONTEXTS

    gpu.working = False
    with pytest.raises(LatentGuidanceError, match="unet failed with tensorrt on cuda:1.*could not run the plan"):
        graph(*inputs("unet"))
    with pytest.raises(InputError, match="could not run the plan"):
        load("unet", backend="tensorrt", device="cuda:1", precision="bfloat16")(*inputs("unet"))
    del graph
    gc.collect()
    assert not gpu.memory
