import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from tiny_graphs import error, expected, exported, inputs, load

from inference import BundleError, Engine, InputError, backends, cli
from inference.backends import cache, choice, open_vino
from inference.backends.job import Probe

HAS_BF16 = "bfloat16" in open_vino.BACKEND.precisions("cpu")
FASTEST = "bfloat16" if HAS_BF16 else "float32"
needs_bf16 = pytest.mark.skipif(not HAS_BF16, reason="this CPU has no bfloat16")


@pytest.fixture(autouse=True)
def compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("LCG_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(choice, "SMALL", 0)


def start(script, *graphs):
    """Another process, which has the graphs as `graphs`, and their inputs as `x`."""
    head = "import os, pickle, sys, numpy as np; graphs, x = pickle.load(sys.stdin.buffer)\n"
    process = subprocess.Popen([sys.executable, "-c", head + script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write(pickle.dumps((graphs, inputs("synthesis"))))
    process.stdin.flush()
    return process


def finish(process):
    try:
        output = process.communicate(timeout=60)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.decode()


@pytest.mark.parametrize(
    ("name", "precision", "limit"),
    [
        *((name, "float32", 1e-4) for name in ("synthesis", "encoder", "unet", "semantic encoder", "refiner")),
        *(pytest.param(name, "bfloat16", 0.02, marks=needs_bf16) for name in ("synthesis", "encoder", "unet")),
    ],
)
def test_openvino_agrees_with_onnx_runtime(name, precision, limit):
    graph = load(name, backend="openvino", precision=precision)
    assert limit / 1000 < error(graph(*inputs(name)), expected(name)) < limit
    assert (graph.placement.backend, graph.placement.precision) == ("openvino", precision)


def test_an_image_does_not_depend_on_its_batch_or_on_threads():
    graph, (w,) = load("synthesis", backend="openvino"), inputs("synthesis", 300)
    together = graph(w)
    assert graph.batch_size < len(w)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(np.concatenate(list(pool.map(graph, np.split(w, 100)))), together)
    assert error(load("synthesis", backend="openvino", threads=1)(w[:5]), together[:5]) < 0.01


def test_a_small_graph_stays_on_onnx_runtime_and_never_imports_another(compiled):
    script = (
        "graphs[0](*x); print(graphs[0].placement, {'openvino', 'onnx', 'tensorrt_rtx', 'torch'} & set(sys.modules))"
    )
    assert finish(start(script, load("synthesis"))) == "onnxruntime on cpu in float32 set()\n"
    assert not compiled.exists()


def test_auto_draws_at_the_fastest_precision_and_encodes_in_float32(large):
    drawing, encoding = (load(name, device="cpu").placement for name in ("synthesis", "encoder"))
    assert (drawing.backend, drawing.precision) == ("openvino", FASTEST) and drawing.decibels >= 40
    assert (encoding.backend, encoding.precision) == ("openvino", "float32")


def test_a_graph_has_a_float32_twin_unless_its_precision_was_named(large):
    assert load("unet").precise.placement.precision == "float32"
    assert error(load("unet").precise(*inputs("unet")), expected("unet")) < 1e-4
    named = load("unet", precision=open_vino.BACKEND.precisions("cpu")[0])
    assert named.precise is named


def test_a_graph_without_a_probe_stays_in_float32_on_the_cpu():
    graph = backends.load("prior", exported("prior")[0], backend="openvino", device="cpu", precision=FASTEST, threads=1)
    assert graph(*inputs("prior"), np.ones((1, 1), np.float32)).shape == (5, 16)
    assert str(graph.placement) == "onnxruntime on cpu in float32"


def test_auto_passes_over_a_backend_that_misses_the_probe_and_says_so(large, caplog):
    graph = load("synthesis", offset=0.5, device="cpu")
    np.testing.assert_array_equal(graph(*inputs("synthesis")), expected("synthesis"))
    assert "openvino on cpu in float32: it reaches" in graph.placement.notes[-1] and "probe" in caplog.text


@pytest.mark.parametrize("named", [{"backend": "openvino"}, pytest.param({"precision": "bfloat16"}, marks=needs_bf16)])
def test_what_is_named_runs_or_raises(named):
    with pytest.raises(InputError, match="(?s)synthesis cannot run with .* dB on the bundle's probe"):
        load("synthesis", offset=0.5, device="cpu", **named)(*inputs("synthesis"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "torch"}, "no backend 'torch'.*tensorrt, openvino, onnxruntime"),
        ({"device": "cuda:x"}, "no device 'cuda:x'"),
        ({"device": "cpu:1"}, "no device"),
        ({"device": 0}, "no device 0"),
        ({"precision": "fp16"}, "no precision 'fp16'"),
        ({"backend": "openvino", "device": "cuda"}, "openvino does not run on cuda"),
        ({"backend": "onnxruntime", "device": "cpu", "precision": "bfloat16"}, "only float32"),
        ({"device": "directml:1"}, "install onnxruntime-directml"),
        ({"backend": "tensorrt", "device": "cuda:99"}, "no usable NVIDIA GPU 99|install"),
    ],
)
def test_options_that_cannot_be_met_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        load("encoder", **options)


def test_without_openvino_auto_goes_on_in_silence():
    script = """
import logging
from inference.backends import choice
choice.SMALL, sys.modules["openvino"] = 0, None
logging.basicConfig(stream=sys.stdout)
print(graphs[0].placement.backend, graphs[0].placement.notes[-1])"""
    output = finish(start(script, load("synthesis", device="cpu")))
    assert output.startswith("onnxruntime openvino on cpu") and "`openvino` extra" in output


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA could start here")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_provider_that_gives_way_to_the_cpu_is_noticed(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(InputError, match="CUDAExecutionProvider did not start"):
        load("encoder", backend="onnxruntime", device="cuda")(*inputs("encoder"))


def test_the_engine_samples_the_same_latents_on_any_backend_and_says_what_runs_where(toy_bundle, engine, capsys):
    fast = pickle.loads(pickle.dumps(Engine(toy_bundle, backend="openvino")))
    ours, theirs = (each.compose("smile", num_images=3, seed=0) for each in (fast, engine))
    np.testing.assert_array_equal(ours.latents, theirs.latents)
    assert np.abs(ours.images - theirs.images.astype(int)).max() <= 2
    assert cli.main(["info", str(toy_bundle), "--backend", "openvino"]) == 0
    printed = capsys.readouterr().out
    assert "decoder.onnx: openvino on cpu" in printed and "prior.onnx: onnxruntime on cpu in float32" in printed


def test_a_damaged_probe_is_a_bundle_error():
    with pytest.raises(BundleError, match="probe.npz is damaged"):
        Probe.read("decoder.onnx", b"PK nonsense")
    assert Probe((), np.zeros((1, 2), np.float32)).decibels(np.full((1, 2), np.nan)) == -np.inf


@pytest.mark.parametrize("name", ["synthesis", "refiner"])
def test_a_second_start_compiles_nothing(compiled, monkeypatch, name):
    first = load(name, backend="openvino", precision="float32")(*inputs(name))
    monkeypatch.setattr(open_vino.runtime()[0].Core, "compile_model", None)
    np.testing.assert_array_equal(load(name, backend="openvino", precision="float32")(*inputs(name)), first)
    assert len(list(compiled.iterdir())) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-99], lambda data: data[::-1]])
def test_a_damaged_entry_is_compiled_again(compiled, damage):
    first = load("encoder", backend="openvino")(*inputs("encoder"))
    (entry,) = compiled.iterdir()
    damaged = damage(entry.read_bytes())
    entry.unlink()  # the first graph may still have it mapped
    entry.write_bytes(damaged)
    np.testing.assert_array_equal(load("encoder", backend="openvino")(*inputs("encoder")), first)
    assert cache.read(entry) is not None


def test_a_cache_that_cannot_be_written_only_warns(compiled, caplog):
    compiled.write_text("a file, which stops even root")
    assert load("encoder", backend="openvino").placement.backend == "openvino"
    assert "LCG_CACHE_DIR" in caplog.text


def test_readers_see_whole_entries_while_others_write(compiled):
    entry, versions = cache.entry("key"), [bytes([n]) * 300_000 for n in range(4)]

    def rewrite(data):
        cache.write(entry, data)
        return bytes(cache.read(entry))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(rewrite, versions * 10)) <= set(versions)
    assert list(compiled.iterdir()) == [entry]


def test_the_cache_drops_what_was_used_longest_ago_and_nothing_foreign(compiled, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    used, unused, new = map(cache.entry, "abc")
    for age, entry in enumerate((used, unused)):
        cache.write(entry, bytes(1000))
        os.utime(entry, (age, age))
    (compiled / "notes.txt").write_bytes(bytes(9000))
    cache.read(used)
    cache.write(new, bytes(1000))
    assert set(compiled.iterdir()) == {used, new, compiled / "notes.txt"}


def test_processes_share_a_cold_cache_and_openvino_reports_nothing(compiled):
    script = """
def forbid(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo", "urllib", "subprocess", "os.fork")):
        os._exit(3)
sys.addaudithook(forbid)
print(graphs[0](*x).sum(), [name for name in sys.modules if name.startswith("openvino_telemetry")])"""
    processes = [start(script, load("synthesis", backend="openvino")) for _ in range(2)]
    (output,) = set(map(finish, processes))
    assert output.endswith(" []\n") and len(list(compiled.iterdir())) == 1


def test_forked_children_draw_the_same_and_exit_while_the_parent_is_busy():
    script = """
import signal, threading
wanted, stop = [graph(*x) for graph in graphs], threading.Event()
pickle.loads(pickle.dumps(graphs[0]))(*x)  # one that is destroyed leaves idle threads behind
def work():
    while not stop.is_set():
        graphs[0](*x)
(worker := threading.Thread(target=work)).start()
for _ in range(3):
    if not (child := os.fork()):
        signal.alarm(20)
        sys.exit(not all(np.array_equal(graph(*x), y) for graph, y in zip(graphs, wanted)))
    print(os.waitpid(child, 0)[1], flush=True)
stop.set()"""
    graphs = (load("synthesis", backend=backend, device="cpu") for backend in ("openvino", "onnxruntime"))
    assert finish(start(script, *graphs)).split() == ["0"] * 3


def test_a_fork_waits_for_the_run_in_flight_and_holds_back_the_next():
    script = """
import threading, time
(graph,), runs, entered = graphs, [], threading.Event()
graph(*x)
def run(*inputs):
    runs.append("began")
    entered.set()
    time.sleep(0.2)
    runs.append("ended")
graph._chosen = run, graph.placement
threading.Thread(target=lambda: [graph(*x) for _ in range(3)]).start()
entered.wait()
if not os.fork():
    print(runs[-1], flush=True)
    os._exit(0)
os.wait()"""
    assert finish(start(script, load("synthesis", backend="onnxruntime", device="cpu"))) == "ended\n"
