"""The app under real gunicorn and real Ray Serve."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
import requests
from serving import ROOT, Client, example, pixels
from waiting import PATIENCE, alive, wait_until

from inference import Engine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gunicorn and Ray are tested on Linux")
CHAIN = ["smile", "age > 60", "hair == blond", "glasses"]
# Without this capability, root obeys permission bits as others do.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@contextmanager
def started(command, log, **options):
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            yield process
        finally:
            family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE)
            for each in (process, *family):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
    assert process.returncode == 0, log.read_text()


class Pinned(Client):
    """Keeps a connection to one worker, which it made while the others were stopped."""

    def __init__(self, url, others):
        super().__init__(url)
        self.session = requests.Session()
        self.session.trust_env = False
        try:
            for other in others:
                other.send_signal(signal.SIGSTOP)
            wait_until(lambda: all(other.status() == psutil.STATUS_STOPPED for other in others))
            assert self.get("/health").ok
        finally:
            for other in others:
                other.send_signal(signal.SIGCONT)

    def send(self, method, path, **options):
        return self.session.request(method, self.url + path, timeout=PATIENCE, **options)


def chained(clients):
    """The pictures of a composed image after each edit, each made by the next client."""
    answers = [clients[-1].ok("compose", query="~smile & ~glasses", seed=0, include_states=True)]
    for client, query in zip(clients, CHAIN, strict=True):
        answers.append(client.ok("edit", state=answers[-1]["states"][0], query=query))
    return [pixels(answer) for answer in answers]


def in_one_process(engine):
    results = [engine.compose("~smile & ~glasses", seed=0)]
    for query in CHAIN:
        results.append(engine.edit(results[-1], query))
    return [result.images for result in results]


@pytest.mark.parametrize(
    "backend, start, cache",
    [
        ("openvino", "each worker", "cold"),
        ("openvino", "each worker", "read-only"),
        ("openvino", "preloaded", "read-only"),
        ("openvino", "preloaded and used", "cold"),
        ("openvino", "preloaded", "read-only and filled"),
        # ONNX Runtime keeps nothing in the cache.
        ("onnxruntime", "each worker", "read-only"),
        ("onnxruntime", "preloaded and used", "cold"),
    ],
)
def test_four_gunicorn_workers_give_one_chain_of_edits(toy_bundle, tmp_path, monkeypatch, backend, start, cache):
    prefix = UNPRIVILEGED if os.geteuid() == 0 and cache != "cold" else []
    if prefix and not shutil.which(prefix[0]):
        pytest.skip("root can write anywhere, and setpriv is not installed")
    (folder := tmp_path / "cache").mkdir()
    monkeypatch.setenv("LCG_CACHE_DIR", str(folder if "filled" in cache else tmp_path / "other"))
    engine = Engine(toy_bundle, backend=backend, threads=2)
    assert engine.placements["decoder.onnx"].backend == backend  # asking fills the cache
    wanted = in_one_process(engine)
    monkeypatch.setenv("LCG_CACHE_DIR", str(folder))
    folder.chmod(0o700 if cache == "cold" else 0o500)

    code = example("app = create_app").replace('"outputs/bundle"', f'"{toy_bundle}", backend="{backend}"')
    code = code.replace("create_app(engine", "create_app(engine, playground=False")  # it is slow to import
    used = 'engine.edit(engine.compose("smile").images, "glasses")' if "used" in start else ""
    (tmp_path / "app.py").write_text(code + used)
    options = [word for word in example("gunicorn ").split()[1:] if word != "--preload" or "preloaded" in start]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, log = f"http://127.0.0.1:{listener.getsockname()[1]}", tmp_path / "log"
        options += ["--bind", f"fd://{listener.fileno()}", "--keep-alive", "600", "--timeout", "600"]
        command = [*prefix, sys.executable, "-m", "gunicorn", *options, "--no-control-socket"]
        with started(command, log, cwd=tmp_path, pass_fds=[listener.fileno()]) as process:
            wait_until(lambda: process.poll() is not None or log.read_text().count("listening on") == 4)
            workers = psutil.Process(process.pid).children()
            clients = [Pinned(url, [other for other in workers if other != worker]) for worker in workers]
            with ThreadPoolExecutor(4) as pool:  # so that they all compile at once
                firsts = list(pool.map(lambda client: client.ok("compose", query="smile", seed=0), clients))
            assert firsts == firsts[:1] * 4
            for first in range(4):
                assert np.array_equal(chained(clients[first:] + clients[:first]), wanted)
            assert psutil.Process(process.pid).children() == workers
            for client in clients:
                client.session.close()
    assert "Traceback" not in log.read_text() and not list(folder.glob("*.part"))
    assert any(folder.iterdir()) == (backend == "openvino" and cache != "read-only")
    assert ("Cannot keep a compiled graph" in log.read_text()) == (backend == "openvino" and cache == "read-only")


def test_the_ray_serve_example_answers_from_two_replicas(toy_bundle, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = example("ray_serve.py").replace("outputs/bundle", str(toy_bundle)).split()[1:]
    log, client = tmp_path / "log", Client(f"http://127.0.0.1:{port}")
    with started([sys.executable, *arguments, "--port", str(port)], log, cwd=ROOT) as process:
        wait_until(lambda: process.poll() is not None or "Serving at" in log.read_text())
        wanted = in_one_process(Engine(toy_bundle, threads=1))
        for _ in range(4):
            assert np.array_equal(chained([client] * 4), wanted)
        # Dash gives the page of each process its own random id.
        pages = set()
        wait_until(lambda: pages.add(client.get("/").text) or len(pages) == 2)
        assert client.post("compose", query="glases").json()["error"] == "QueryError"
        assert client.get("/v1/attributes", headers={"Host": "rebound.example"}).status_code == 403
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        process.wait(PATIENCE)
        wait_until(lambda: not any(map(alive, family)))
