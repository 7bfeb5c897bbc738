"""Times the Engine in this process, as a user has it, beside PyTorch in another, whose allocator is tuned."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import torch

from benchmarks import baselines, full_size
from inference.threads import available_cores
from pipeline.environment import tune_allocator

Timer = Callable[[], float]
# `lcg`, which then prints its peak memory. The figure that the parent could ask for includes the parent's own.
CLI = """
import re, sys
from inference.cli import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def timer(work: Callable[..., object], *arguments: object, **options: object) -> Timer:
    return partial(seconds, work, *arguments, **options)


def medians(*timers: Timer, repeats: int = 3, warm: bool = True) -> list[float]:
    """They take turns, so that a busy moment slows all alike."""
    rounds = [[each() for each in timers] for _ in range(repeats + warm)]
    return [statistics.median(times) for times in zip(*rounds[warm:], strict=True)]


def shown(duration: float) -> str:
    return f"{duration * 1e3:.3g} ms" if duration < 0.9995 else f"{duration:.3g} s"


def cli_megabytes(*arguments: object) -> float:
    return int(subprocess.check_output([sys.executable, "-c", CLI, *map(str, arguments)]).split()[-1]) / 1024


@cache
def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tune_allocator)


def baseline(kind: str, size: int, rows: int = 1) -> Timer:
    return lambda: _worker().submit(_in_pytorch, kind, size, rows).result()


@cache
def _network(kind: str, size: int) -> Callable[[int], object]:
    torch.set_num_threads(available_cores())
    if kind == "synthesis":
        synthesis = full_size.stylegan2(size).network.synthesis
        return lambda rows: baselines.synthesis(synthesis, torch.randn(rows, full_size.DIM))
    if kind == "encoder":
        encoder = full_size.diffusion_autoencoder().network.encoder
        return lambda rows: encoder(torch.randn(rows, 3, size, size))
    unet = full_size.diffusion_autoencoder().network
    return lambda rows: unet(torch.randn(rows, 3, size, size), torch.full((rows,), 500), torch.randn(rows, 512))


@torch.inference_mode()
def _in_pytorch(kind: str, size: int, rows: int) -> float:
    return seconds(_network(kind, size), rows)
