"""How many threads the Engine's libraries may use."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from pathlib import Path

from threadpoolctl import OpenBLASController, ThreadpoolController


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


class _Calls:
    """The calls in flight. The first sets the limit, which is the whole process's, and the last lifts it."""

    def __init__(self) -> None:
        self.lock, self.count, self.before = threading.Lock(), 0, list[int]()


_calls = _Calls()


@cache
def _pools() -> list[OpenBLASController]:
    """Those of numpy's and scipy's wheels."""
    return ThreadpoolController().select(threading_layer="pthreads").lib_controllers


def _resize(sizes: Iterable[int]) -> list[int]:
    """Returns the sizes that the pools had."""
    before = [pool.num_threads for pool in _pools()]
    for pool, size in zip(_pools(), sizes, strict=False):
        pool.set_num_threads(size)
    OpenBLASController.clear_controlling_thread()  # or no other thread could lift the limit
    return before


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """numpy's threads ignore a container's limit, and spin after each product on the cores that decoding needs."""
    calls = _calls
    with calls.lock:
        if not calls.count:
            calls.before = _resize(repeat(1))
        calls.count += 1
    try:
        yield
    finally:
        with calls.lock:
            calls.count -= 1
            if not calls.count:
                _resize(calls.before)


def _forget() -> None:
    global _calls
    _calls = _Calls()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
