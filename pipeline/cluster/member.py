"""What each of Ray Train's workers runs."""

import os
import socket
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import psutil
import ray
import ray.train
from ray import cloudpickle
from ray.exceptions import RayError
from ray.train.collective import broadcast_from_rank_zero

from inference.errors import LatentGuidanceError
from pipeline.environment import prepare_worker

if TYPE_CHECKING:
    import torch


class _Schedule:
    """A checkpoint every 2 s at first, and every minute later on. They never take more than 2% of the time."""

    def __init__(self, save: Callable[[int, bytes], object]) -> None:
        self._save, self._started, self._due = save, 0.0, 0.0

    def __call__(self, step: int, dump: Callable[[], bytes]) -> None:
        now = time.monotonic()
        if not self._started:
            self._started, self._due = now, now + 2
        elif now >= self._due:
            self._save(step, dump())
            self._due = now + max(min(2 + (now - self._started) / 20, 60), 50 * (time.monotonic() - now))


def run(config: dict[str, Any]) -> None:
    import torch
    import torch.distributed as dist

    from pipeline.training.worker import Worker

    context, layout, post = ray.train.get_context(), config["layout"], config["mailbox"].post.remote
    rank, size = context.get_world_rank(), context.get_world_size()
    f, args = ray.get(config["job"])
    prepare_worker(layout.threads)
    device = torch.device("cpu")
    if layout.gpu:
        from ray.train.torch import get_device

        device = get_device()
        torch.cuda.set_device(device)
    host = ray.util.get_node_ip_address()
    hosts = _join_group(host, rank, size, device, config["meeting"]) if size > 1 else [host]
    worker = Worker(rank, size, device, checkpoint=ray.get(config["checkpoint"]))
    if rank == 0:
        post("started", sorted(set(hosts)))
        worker.report = lambda step, values: post("report", (int(step), {k: float(v) for k, v in values.items()}))
        worker.offer = _Schedule(lambda step, state: post("checkpoint", (step, state)))
    try:
        result = f(worker, *args)
    except (ConnectionError, RayError):  # a peer or a node was lost, and the stage starts the rest again
        raise
    except Exception as error:
        fault = RuntimeError(f"Worker {rank}, on {host}, failed:\n{traceback.format_exc()}")
        ray.get(post("error", cloudpickle.dumps(error if isinstance(error, LatentGuidanceError) else fault)))
        raise
    if rank == 0:  # as bytes, so that the mailbox need not import torch
        ray.get(post("result", cloudpickle.dumps(result)))
    if size > 1:
        dist.destroy_process_group()


def _join_group(host: str, rank: int, size: int, device: "torch.device", file: str | None) -> list[str]:
    """TorchTrainer would do this, but its rendezvous listens on every interface, and its controller imports torch."""
    import torch.distributed as dist

    # Gloo would take the address of the host's name, which many systems give as 127.0.1.1.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    # A TCP store asks the name server about its own address, even on loopback.
    store = dist.FileStore(file, size) if file else _tcp_store(host, rank, size)
    store.set(f"host {rank}", host)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    return [store.get(f"host {peer}").decode() for peer in range(size)]


def _tcp_store(host: str, rank: int, size: int) -> "torch.distributed.Store":
    import torch.distributed as dist

    address, listener = None, None
    if rank == 0:
        server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address, listener = server.getsockname()[:2], server.detach()
    leader, port = broadcast_from_rank_zero(address)
    return dist.TCPStore(leader, port, size, is_master=rank == 0, master_listen_fd=listener)
