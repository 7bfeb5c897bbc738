"""`lcg serve` under many clients that each ask for one image at a time, beside batched `compose` in this process.

python -m benchmarks.serving                                     # a 256² StyleGAN2
python -m benchmarks.serving --bundle outputs/bundle --query loop
"""

import argparse
import base64
import http.client
import io
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from inference import Engine

BATCH, SEEDS = 32, 128
LCG = "import sys; from inference.cli import main; sys.exit(main())"


def batched_rate(engine: Engine, query: str) -> float:
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < 4:
        count += len(engine.compose(query, num_images=BATCH, seed=count))
    return count / (time.perf_counter() - start)


class Load:
    def __init__(self, address: str, query: str, seconds: float) -> None:
        self.address, self.query, self.end = address, query, time.perf_counter() + seconds
        self.seeds = itertools.cycle(range(SEEDS))
        self.answers: list[tuple[int | str, float]] = []  # status and seconds
        self.pictures: set[tuple[int, str]] = set()  # every distinct file that a seed gave

    def ask(self, connection: http.client.HTTPConnection, path: str, body: object = None) -> tuple[int, bytes, float]:
        start, data = time.perf_counter(), json.dumps(body).encode() if body else None
        connection.request("POST" if body else "GET", path, data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read(), time.perf_counter() - start

    def client(self) -> None:
        with closing(http.client.HTTPConnection(self.address, timeout=120)) as connection:
            while time.perf_counter() < self.end:
                seed = next(self.seeds)
                try:
                    status, data, seconds = self.ask(connection, "/v1/compose", {"query": self.query, "seed": seed})
                except (OSError, http.client.HTTPException) as error:
                    self.answers.append((type(error).__name__, 0))
                    connection.close()
                    continue
                self.answers.append((status, seconds))
                if status == 200:
                    self.pictures.add((seed, json.loads(data)["images"][0]))
                else:
                    time.sleep(1)  # as Retry-After asks

    def watch(self, server: psutil.Process) -> list[tuple[int, float, float]]:
        """Ten times a second: the status and seconds of /health, and the server's MiB."""
        samples = []
        with closing(http.client.HTTPConnection(self.address, timeout=120)) as connection:
            while time.perf_counter() < self.end:
                status, _, seconds = self.ask(connection, "/health")
                samples.append((status, seconds, server.memory_info().rss / 2**20))
                time.sleep(0.1)
        return samples


def measure(bundle: Path, query: str, clients: int, seconds: float) -> dict[str, object]:
    engine = Engine(bundle)
    alone = [engine.compose(query, seed=seed).images[0].astype(int) for seed in range(SEEDS)]
    command = [sys.executable, "-c", LCG, "serve", str(bundle), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = server.stdout.readline().split()[2].split("/")[2]
            before = batched_rate(engine, query)
            load, start = Load(address, query, seconds), time.perf_counter()
            with ThreadPoolExecutor(clients) as pool:
                running = [pool.submit(load.client) for _ in range(clients)]
                health = load.watch(psutil.Process(server.pid))
                for client in running:
                    client.result()
            elapsed = time.perf_counter() - start
        finally:
            server.terminate()
    batched = max(before, batched_rate(engine, query))
    served = [seconds for status, seconds in load.answers if status == 200]
    found = ((seed, Image.open(io.BytesIO(base64.b64decode(file)))) for seed, file in load.pictures)
    return {
        "placement": str(engine.placements["decoder.onnx"]),
        "answers": dict(Counter(status for status, _ in load.answers)),
        "images a second, served": round(len(served) / elapsed, 1),
        "images a second, batched": round(batched, 1),
        "ratio": round(len(served) / elapsed / batched, 2),
        "median and longest seconds": [round(statistics.median(served), 3), round(max(served), 3)],
        "largest difference from alone": max(int(abs(np.atleast_3d(x) - alone[seed]).max()) for seed, x in found),
        "health answers": dict(Counter(status for status, _, _ in health)),
        "health, longest ms": round(1e3 * max(seconds for _, seconds, _ in health)),
        "most MiB in each sixth": [round(part.max()) for part in np.array_split([m for *_, m in health], 6)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--query", default="")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    if args.bundle is None:
        from benchmarks import full_size  # which imports torch

        args.bundle = full_size.built("stylegan2-256", lambda: full_size.stylegan2(256))
        args.query = args.query or full_size.QUERY
    for name, value in measure(args.bundle, args.query, args.clients, args.seconds).items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    main()
