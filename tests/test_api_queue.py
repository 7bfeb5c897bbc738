import asyncio
import gc
import http.client
import itertools
import json
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
from serving import close, pixels, running, text
from waiting import PATIENCE, wait_until

from inference import Engine
from inference.server import Limits, create_app
from inference.server import worker as worker_module
from inference.server.worker import Job, Worker


class Gated(Engine):
    """Composes only once it is opened, and notes what it was asked and how that ended."""

    def __init__(self, source):
        super().__init__(source)
        self.opened, self.calls, self.errors = threading.Event(), [], []

    def compose(self, query, **options):
        self.calls.append((query, options["seed"]))
        assert self.opened.wait(PATIENCE)
        try:
            return super().compose(query, **options)
        except Exception as error:
            self.errors.append(error)
            raise


@pytest.fixture
def gated(toy_bundle):
    return Gated(toy_bundle)


@contextmanager
def busy(gated, **limits):
    """A server whose engine is stuck on a first request, with a pool of clients."""
    app = create_app(gated, limits=Limits(**limits), playground=False)
    with running(app) as client, ThreadPoolExecutor(3) as pool:
        try:
            while not gated.calls:  # on a stalled machine, even the first request can outlast a short wait
                first = pool.submit(client.post, "compose", seed=1000)
                wait_until(lambda sent=first: gated.calls or (sent.done() and sent.result().status_code in (408, 503)))
            yield client, pool, first
        finally:
            gated.opened.set()


@contextmanager
def begun(client, body, length=None):
    """The response to this much of a request. Sent in one piece, it has its body as soon as it has its place."""
    host, port = client.url.removeprefix("http://").split(":")
    head = f"POST /v1/compose HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\n"
    with socket.create_connection((host, port), PATIENCE) as line, closing(http.client.HTTPResponse(line)) as response:
        line.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
        yield response


def answer_to(response):
    response.begin()
    return response.status, json.load(response)


def test_waiting_requests_run_together_and_each_seed_gives_its_own_image(gated, engine):
    kinds = [{"query": "smile"}, {"query": "smile", "guidance_scale": 3}, {"query": "age > 50", "num_images": 2}]
    bodies = [kinds[seed % 3] | {"seed": seed} for seed in range(30)]
    with busy(gated) as (client, _, _), ExitStack() as stack:
        good = [stack.enter_context(begun(client, json.dumps(body).encode())) for body in bodies]
        bad = [stack.enter_context(begun(client, b'{"query": "smile & frown"}')) for _ in range(2)]
        client.wait_for_queue(33)
        gated.opened.set()
        for body, (status, answer) in zip(bodies, map(answer_to, good), strict=True):
            wanted = engine.compose(**body)
            assert status == 200 and close(pixels(answer), wanted.images) and answer["seeds"] == wanted.seeds
        assert [answer_to(each)[1]["error"] for each in bad] == ["UnsatisfiableError"] * 2
    assert len(gated.calls) == 1 + len(kinds) + 1


def test_a_worker_that_is_never_idle_does_not_grow(engine):
    images, used = engine.compose(num_images=16, seed=0), []
    worker, request = Worker(lambda: 16, Limits()), SimpleNamespace(receive=asyncio.Future)

    def run(seeds):
        wait_until(lambda: len(worker._waiting) >= 16 or len(used) >= 30)
        if len(used) in (9, 29):
            gc.collect()
        used.append(tracemalloc.get_traced_memory()[0])
        return images

    async def client():
        while len(used) < 30:
            await worker.do(Job(run, [0], "same"), request)

    async def clients():
        await asyncio.gather(*(client() for _ in range(32)))

    tracemalloc.start()
    try:
        asyncio.run(clients())
    finally:
        tracemalloc.stop()
    assert used[29] - used[9] < 20 * 16 * 500  # bytes a request


def test_a_full_queue_refuses_while_health_answers_and_then_recovers(gated):
    with busy(gated, queue=3) as (client, pool, first):
        waiting = [first, *(pool.submit(client.post, "compose") for _ in range(2))]
        client.wait_for_queue(3)
        for refused in (client.post("compose"), client.post("edit")):
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        gated.opened.set()
        assert [each.result().status_code for each in waiting] == [200] * 3
        assert client.post("compose").ok and client.get("/health").json()["queued"] == 0


def test_the_queue_holds_only_so_many_bytes(gated):
    with busy(gated, queue_bytes=1000) as (client, _, first):
        assert client.post("compose", query=" " * 2000).status_code == 429
        gated.opened.set()
        assert first.result().ok and client.post("compose", query=" " * 2000).ok  # alone, it always has room


def test_what_waits_too_long_is_refused_but_not_what_has_begun(gated):
    with busy(gated, wait_seconds=1) as (client, _, first):
        with begun(client, b"{}") as waiting, begun(client, b"{", 100) as stalled:
            assert (answer_to(waiting)[0], answer_to(stalled)[0]) == (503, 408)
        gated.opened.set()
        assert first.result().ok and len(gated.calls) == 1


def test_a_client_that_leaves_frees_its_place_and_costs_no_work(gated):
    with busy(gated) as (client, _, _):
        with begun(client, b'{"query": "smile"}'), begun(client, b"{", 100):
            client.wait_for_queue(3)
        client.wait_for_queue(1)
        gated.opened.set()
        client.ok("compose", query="glasses")
    assert [query for query, _ in gated.calls] == ["", "glasses"]


def test_work_stops_when_its_client_leaves(gated):
    with running(create_app(gated, playground=False)) as client:
        with begun(client, b'{"query": "smile", "seed": 0}'):
            wait_until(lambda: gated.calls)
        client.wait_for_queue(0)
        gated.opened.set()
        assert close(pixels(client.ok("compose", query="smile", seed=0)), gated.compose("smile", seed=0).images)
    assert len(gated.errors) == 1


def test_work_stops_at_the_time_limit(engine, monkeypatch):
    # A clock that ticks when it is read, so that a slow machine cannot stop the short requests too.
    monkeypatch.setattr(worker_module, "time", SimpleNamespace(monotonic=itertools.count(step=0.01).__next__))
    query = " & ".join(f"(age > {k % 50} | curl < {k % 70} | smile)" for k in range(110))  # minutes, if let run
    with running(create_app(engine, limits=Limits(run_seconds=1), playground=False)) as client:
        state = text(engine.compose("~smile & age < 20 & curl > 75", seed=0).to_bytes())
        stopped = client.post("edit", state=state, query=query, method="lcg-diffusion", keep=["age", "curl", "smile"])
        assert stopped.status_code == 422 and "limit of 1 s" in stopped.text
        assert client.post("compose").ok
