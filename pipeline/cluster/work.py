"""Divide a cluster among workers, and give them work."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from inference.errors import InputError, LatentGuidanceError
from pipeline.cluster import session
from pipeline.environment import tune_allocator
from pipeline.params import ClusterParams
from pipeline.tracking import Tracker

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    """`workers` processes, each with `threads` cores, and a GPU if `gpu`."""

    workers: int
    threads: int
    gpu: bool

    def train(self, f: Callable[..., T], *args: Any, name: str, steps: int, log: Tracker | None = None) -> T:
        """Run `f(worker, *args)` on every worker, with Ray Train. Returns rank 0's result, which must be on the CPU."""
        from pipeline.cluster.train import fit

        with _bar(name, steps, "step") as bar:

            def show(step: int, metrics: dict[str, float]) -> None:
                bar.set_postfix(dict(list(metrics.items())[:3]), refresh=False)
                bar.update(min(step, steps) - bar.n)
                if log is not None:
                    log.metrics(metrics, step)

            result: T = fit(f, args, show, name=name, workers=self.workers, threads=self.threads, gpu=self.gpu)
            bar.update(steps - bar.n)
        return result

    def map(
        self, f: Callable[..., T], items: Iterable[Any], *shared: Any, name: str, total: int | None = None
    ) -> Iterator[T]:
        """`f(item, *shared)` for each item, in order, with few items in memory. Arrays arrive read-only."""
        import ray

        # By default Ray starts a new process for each task that uses a GPU.
        task = ray.remote(num_cpus=self.threads, num_gpus=int(self.gpu), max_calls=0)(_call)
        common = ray.put((f, shared))
        pending: deque[Any] = deque()
        with _bar(name, len(items) if total is None and isinstance(items, Sized) else total, "task") as bar:

            def oldest() -> T:
                result = ray.get(pending.popleft())
                if isinstance(result, LatentGuidanceError):
                    raise result
                bar.update()
                return result

            for item in items:
                pending.append(task.remote(common, item, self.threads))
                if len(pending) >= 3 * self.workers:
                    yield oldest()
            while pending:
                yield oldest()

    def share(self, shards: Iterable[np.ndarray]) -> Sequence[np.ndarray]:
        """The shards in Ray's object store, which spills to disk, so that workers need no shared folder."""
        import ray

        return _Shared([ray.put(shard) for shard in shards])


@contextmanager
def connect(params: ClusterParams) -> Iterator[Cluster]:
    """Join the cluster at `params.address` or RAY_ADDRESS. With neither, run a private one for this block."""
    address = params.address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        with session.private_settings():
            import torch

            # torch's count, not Ray's: a GPU is of no use to a CPU-only build.
            cpus, gpus = session.cores(), torch.cuda.device_count()
            cluster = divide(params.workers, [(cpus, gpus)])
            with session.private(cpus, gpus, cluster.threads):
                yield cluster
    else:
        with session.joined(address):
            import ray

            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            yield divide(params.workers, [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes])


def divide(workers: int | str, nodes: Sequence[tuple[int, int]]) -> Cluster:
    """Give each worker as many cores as fit on `nodes`, which are (cores, GPUs). Ray would wait for ever for more."""
    gpu = any(gpus for _, gpus in nodes)

    def room(threads: int) -> int:
        return sum(min(cpus // threads, gpus) if gpu else cpus // threads for cpus, gpus in nodes)

    count = workers if isinstance(workers, int) else max(1, room(1) if gpu else min(2, room(1)))
    if count > room(1):
        needs = "a GPU and a core" if gpu else "a core"
        advice = "Lower it, or set it to auto." if room(1) else "Add a node to the cluster."
        raise InputError(f"cluster.workers is {workers}, but each needs {needs}: there is room for {room(1)}. {advice}")
    threads = max(n for n in range(1, max(cpus for cpus, _ in nodes) + 1) if room(n) >= count)
    return Cluster(count, threads, gpu)


def prepare_worker(threads: int) -> None:
    tune_allocator()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


def _call(common: tuple[Callable[..., Any], tuple[Any, ...]], item: Any, threads: int) -> Any:
    f, shared = common
    prepare_worker(threads)
    try:
        return f(item, *shared)
    except LatentGuidanceError as error:  # raised, it would come back wrapped in Ray's traceback
        return error


def _bar(name: str, total: int | None, unit: str) -> "tqdm[Any]":
    return tqdm(desc=name, total=total, unit=unit, dynamic_ncols=True, mininterval=0.2 if sys.stderr.isatty() else 15)


class _Shared(Sequence[np.ndarray]):
    def __init__(self, refs: list[Any]) -> None:
        self._refs = refs

    def __len__(self) -> int:
        return len(self._refs)

    def __getitem__(self, index: Any) -> Any:
        import ray

        return _Shared(self._refs[index]) if isinstance(index, slice) else ray.get(self._refs[index])
