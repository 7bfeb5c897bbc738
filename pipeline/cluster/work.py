"""Give a cluster's workers work."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from inference.errors import LatentGuidanceError
from inference.threads import available_cores
from pipeline import services
from pipeline.cluster import nodes, session
from pipeline.cluster.fingerprint import fingerprint
from pipeline.cluster.nodes import Layout
from pipeline.cluster.shards import SharedShards
from pipeline.cluster.storage import Checkpoints, Storage
from pipeline.environment import prepare_worker
from pipeline.params import ClusterParams
from pipeline.tracking import Tracker

T = TypeVar("T")
SECONDS_BETWEEN_CHECKS = 5


class Cluster:
    """`workers` processes, each with `threads` cores, and a GPU if `gpu`. Fewer, once nodes are lost."""

    def __init__(self, layout: Layout, storage: str | None) -> None:
        self.workers, self.threads, self.gpu = self._wanted = layout
        self._storage = storage
        self.trained: list[Checkpoints] = []

    def train(
        self, f: Callable[..., T], *args: Any, name: str, steps: int, log: Tracker | None = None, alone: bool = False
    ) -> T:
        """Run `f(worker, *args)` on every worker, or `alone` on one. Returns rank 0's result, which must be on the CPU.

        It resumes from the last checkpoint of the same code with the same arguments.
        """
        from pipeline.cluster.train import fit

        checkpoints = Checkpoints(Storage(self._storage), name, fingerprint(f, args))
        layout = nodes.replan(self._wanted._replace(workers=1) if alone else self._wanted)
        with _bar(name, steps, "step") as bar:

            def show(step: int, metrics: dict[str, float]) -> None:
                bar.set_postfix(dict(list(metrics.items())[:3]), refresh=False)
                bar.update(min(step, steps) - bar.n)
                if log is not None:
                    log.metrics(metrics, step)

            result: T = fit(f, args, show, name=name, layout=layout, checkpoints=checkpoints)
            bar.update(steps - bar.n)
        self.trained.append(checkpoints)
        return result

    def map(
        self, f: Callable[..., T], items: Iterable[Any], *shared: Any, name: str, total: int | None = None
    ) -> Iterator[T]:
        """`f(item, *shared)` for each item, in order, with few items in memory. Arrays arrive read-only.

        Ray repeats the tasks of a lost node.
        """
        import ray

        self.workers, self.threads, _ = nodes.when_free(self._wanted)
        # By default Ray starts a new process for each task that uses a GPU.
        task = ray.remote(num_gpus=int(self.gpu), max_calls=0)(_call)
        common = ray.put((f, shared))
        pending: deque[tuple[Any, Any]] = deque()

        def submit(item: Any) -> None:
            pending.append((item, task.options(num_cpus=self.threads).remote(common, item, self.threads)))

        def oldest() -> T:
            while not ray.wait([pending[0][1]], timeout=SECONDS_BETWEEN_CHECKS)[0]:
                if not nodes.has_room(Layout(self.workers, self.threads, self.gpu)):
                    self.workers, self.threads, _ = nodes.replan(self._wanted)
                    for item, stuck in [pending.popleft() for _ in range(len(pending))]:
                        ray.cancel(stuck)
                        submit(item)
            result = ray.get(pending.popleft()[1])
            if isinstance(result, LatentGuidanceError):
                raise result
            bar.update()
            return result

        with _bar(name, len(items) if total is None and isinstance(items, Sized) else total, "task") as bar:
            for item in items:
                submit(item)
                if len(pending) >= 3 * self.workers:
                    yield oldest()
            while pending:
                yield oldest()

    def share(self, shards: Iterable[np.ndarray]) -> Sequence[np.ndarray]:
        """The shards, for `train`, which reads each from Ray's object store when it needs it."""
        return SharedShards(shards)


@contextmanager
def connect(params: ClusterParams) -> Iterator[Cluster]:
    """Join the cluster at `params.address` or RAY_ADDRESS. With neither, run a private one for this block.

    A block that ends well drops its trainings' checkpoints, so it should save their results.
    """
    with ExitStack() as stack:
        if address := services.cluster_address(params):
            stack.enter_context(session.joined(address))
            layout = nodes.plan(params.workers)
        else:
            stack.enter_context(session.private_settings())
            import torch

            # torch's count, not Ray's: a GPU is of no use to a CPU-only build.
            cpus, gpus = available_cores(), torch.cuda.device_count()
            layout = nodes.divide(params.workers, [(cpus, gpus)])
            stack.enter_context(session.private(cpus, gpus, layout.threads))
        yield (cluster := Cluster(layout, params.storage))
    for checkpoints in cluster.trained:
        checkpoints.discard()


def check(params: ClusterParams) -> None:
    """Refuse a storage or a number of workers now, rather than after the stages that need neither."""
    if params.storage:
        Storage(params.storage)
    if address := services.cluster_address(params):
        with session.joined(address):
            nodes.plan(params.workers)
    elif params.workers != "auto":
        nodes.divide(params.workers, [(available_cores(), 0)])


def _call(common: tuple[Callable[..., Any], tuple[Any, ...]], item: Any, threads: int) -> Any:
    f, shared = common
    prepare_worker(threads)
    try:
        return f(item, *shared)
    except LatentGuidanceError as error:  # raised, it would come back wrapped in Ray's traceback
        return error


def _bar(name: str, total: int | None, unit: str) -> "tqdm[Any]":
    return tqdm(desc=name, total=total, unit=unit, dynamic_ncols=True, mininterval=0.2 if sys.stderr.isatty() else 15)
