"""Runs a bundle's ONNX graphs."""

import os
from collections.abc import Callable
from pathlib import Path

from inference.backends.onnx_runtime import Session
from inference.classifier import Floats
from inference.errors import InputError

Graph = Callable[..., Floats]
"""Arrays in the order of the graph's inputs, to its one output."""


def available_cores() -> int:
    """The cores that this process may use, within a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups 2 and 1
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return max(1, min(cores, quota // period))
    return cores


def load(name: str, model: bytes, *, backend: str, device: str, precision: str, threads: int) -> Graph:
    for option, value, known in (
        ("backend", backend, "onnxruntime"),
        ("device", device, "cpu"),
        ("precision", precision, "float32"),
    ):
        if value not in ("auto", known):
            raise InputError(f"The {option} {value!r} is not available. Use 'auto' or {known!r}.")
    return Session(name, model, threads)
