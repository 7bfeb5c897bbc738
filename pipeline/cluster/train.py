"""Wrap a plain training function in Ray Train."""

import socket
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray import cloudpickle
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from inference.errors import LatentGuidanceError
from pipeline.cluster.mailbox import Mailbox
from pipeline.cluster.work import prepare_worker

if TYPE_CHECKING:
    import torch

SECONDS_BETWEEN_POLLS = 0.5


class _Backend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see its peers


class _BackendConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Trainer(DataParallelTrainer):
    """Without two helper processes that take seconds to start. We use no Ray Data, and resources end with the job."""

    def _create_default_callbacks(self) -> list[Any]:
        unused = (DatasetsCallback, PlacementGroupCleanerCallback)
        return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, unused)]


def fit(
    f: Callable[..., Any],
    args: tuple[Any, ...],
    show: Callable[[int, dict[str, float]], None],
    *,
    name: str,
    workers: int,
    threads: int,
    gpu: bool,
) -> Any:
    mailbox: Any = ray.remote(num_cpus=0)(Mailbox).remote()
    letters: dict[str, Any] = {}
    # Ray Train resumes any run of the same name that it finds in its storage, so each run gets an empty one.
    with tempfile.TemporaryDirectory(prefix="lcg-train-", ignore_cleanup_errors=True) as storage:
        trainer = _Trainer(
            _loop,
            train_loop_config={"job": ray.put((f, args)), "mailbox": mailbox, "threads": threads, "gpu": gpu},
            backend_config=_BackendConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu=gpu, resources_per_worker={"CPU": threads}
            ),
            run_config=ray.train.RunConfig(name=name, storage_path=storage),
        )
        fitted = _in_background(trainer.fit)
        done = False
        while not done:
            done = bool(wait([fitted], SECONDS_BETWEEN_POLLS).done)
            for kind, content in ray.get(mailbox.take.remote()):
                if kind == "report":
                    show(*content)
                else:
                    letters.setdefault(kind, content)
    if "error" in letters:
        raise cloudpickle.loads(letters["error"])
    fitted.result()
    return cloudpickle.loads(letters["result"])


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    """On the main thread, `fit` turns Ctrl-C into exit code 0. An executor's thread would hold up the exit."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _loop(config: dict[str, Any]) -> None:
    import torch
    import torch.distributed as dist

    from pipeline.training.worker import Worker

    context, mailbox = ray.train.get_context(), config["mailbox"]
    rank, size = context.get_world_rank(), context.get_world_size()
    f, args = ray.get(config["job"])
    prepare_worker(config["threads"])
    device = torch.device("cpu")
    if config["gpu"]:
        from ray.train.torch import get_device

        device = get_device()
        torch.cuda.set_device(device)
    if size > 1:
        _join_group(rank, size, device)

    def report(step: int, metrics: dict[str, float]) -> None:
        if rank == 0:
            mailbox.post.remote("report", (int(step), {key: float(value) for key, value in metrics.items()}))

    try:
        result = f(Worker(rank, size, device, report), *args)
    except LatentGuidanceError as error:
        ray.get(mailbox.post.remote("error", cloudpickle.dumps(error)))
        raise
    if rank == 0:  # as bytes, so that the mailbox need not import torch
        ray.get(mailbox.post.remote("result", cloudpickle.dumps(result)))
    if size > 1:
        dist.destroy_process_group()


def _join_group(rank: int, size: int, device: "torch.device") -> None:
    """TorchTrainer would do this, but its rendezvous listens on every interface, and its controller imports torch."""
    import torch.distributed as dist

    address, listener = None, None
    if rank == 0:
        host = ray.util.get_node_ip_address()
        server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address, listener = server.getsockname()[:2], server.detach()
    host, port = broadcast_from_rank_zero(address)
    store = dist.TCPStore(host, port, size, is_master=rank == 0, master_listen_fd=listener)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
