"""Divide a cluster's nodes among workers, and again when some are lost or busy."""

import socket
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from inference.errors import InputError

Node = tuple[int, int]  # cores, GPUs
MOST_ON_CPUS = 8  # that `auto` takes; beyond, the default batches leave each worker too little
SECONDS_FOR_CORES, SECONDS_FOR_A_NODE = 30, 600


class Layout(NamedTuple):
    """`workers` processes, each with `threads` cores, and a GPU if `gpu`."""

    workers: int
    threads: int
    gpu: bool


def room(nodes: Sequence[Node], gpu: bool, threads: int = 1) -> int:
    return sum(min(cpus // threads, gpus) if gpu else cpus // threads for cpus, gpus in nodes)


def divide(workers: int | str, nodes: Sequence[Node]) -> Layout:
    """Give each worker as many cores as fit. Ray would wait for ever for more than there are."""
    gpu = any(gpus for _, gpus in nodes)
    most = room(nodes, gpu)
    automatic = most if gpu else min(most, MOST_ON_CPUS, max(2, sum(cpus > 0 for cpus, _ in nodes)))
    count = workers if isinstance(workers, int) else max(1, automatic)
    if count > most:
        needs = "a GPU and a core" if gpu else "a core"
        advice = "Lower it, or set it to auto." if most else "Add a node to the cluster."
        raise InputError(f"cluster.workers is {workers}, but each needs {needs}: there is room for {most}. {advice}")
    return _fitted(count, nodes, gpu)


def plan(workers: int | str) -> Layout:
    """For the cluster that is joined. A node lost during this `dvc repro` does not make its request a wrong one."""
    import ray

    up, listed, lost = _up(), ray.nodes(), _lost_since(_run_started())
    counted = _sizes(node["Resources"] for node in listed if node["Alive"]) + lost
    if len(counted) == len(up):
        return divide(workers, up)
    layout = replan(divide(workers, counted))
    print(f"The cluster has lost a node. Going on with {describe(layout)}.", file=sys.stderr)
    return layout


def replan(wanted: Layout, busy: bool = False) -> Layout:
    """As much of `wanted` as the nodes that are left can hold, or with `busy`, their free part, if there is any."""
    deadline, said = time.monotonic() + SECONDS_FOR_A_NODE, False
    while not room(nodes := _up(), wanted.gpu):
        if time.monotonic() > deadline:
            raise InputError("No worker node is left. Add one, and `dvc repro` goes on from the last checkpoint.")
        if not said:
            print(f"No worker node is left. Waiting {SECONDS_FOR_A_NODE // 60} minutes for one.", file=sys.stderr)
        said = True
        time.sleep(2)
    if busy and room(free := _free(), wanted.gpu):
        nodes = free
    return _fitted(min(wanted.workers, room(nodes, wanted.gpu)), nodes, wanted.gpu)


def when_free(wanted: Layout) -> Layout:
    """For tasks, which would wait for ever behind other work that holds a part of every node."""
    layout, deadline = replan(wanted), time.monotonic() + SECONDS_FOR_CORES
    while not room(_free(), layout.gpu, layout.threads):
        if time.monotonic() > deadline:
            print("Other work holds the cluster's cores. Taking what is free, when any is.", file=sys.stderr)
            while not room(_free(), layout.gpu):
                time.sleep(2)
            return replan(wanted, busy=True)
        time.sleep(0.1)
    return layout


def has_room(layout: Layout) -> bool:
    """Whether any node is large enough for one worker."""
    return room(_up(), layout.gpu, layout.threads) > 0


def describe(layout: Layout) -> str:
    workers, cores = "s" * (layout.workers > 1), "s" * (layout.threads > 1)
    return f"{layout.workers} worker{workers} of {layout.threads} core{cores}{' and a GPU' * layout.gpu}"


def _fitted(count: int, nodes: Sequence[Node], gpu: bool) -> Layout:
    threads = max(n for n in range(1, max(cpus for cpus, _ in nodes) + 1) if room(nodes, gpu, n) >= count)
    return Layout(count, threads, gpu)


def _sizes(resources: Iterable[Mapping[str, float]]) -> list[Node]:
    return [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]


def _free() -> list[Node]:
    from ray._private.state import available_resources_per_node

    return _sizes(available_resources_per_node().values())


def _up() -> list[Node]:
    import ray

    return _sizes(node["Resources"] for node in ray.nodes() if node["Alive"] and _answers(node))


def _answers(node: Mapping[str, Any]) -> bool:
    """Ray lists a lost node as alive for up to a minute."""
    with suppress(OSError), socket.create_connection((node["NodeManagerAddress"], node["NodeManagerPort"]), 5):
        return True
    return False


def _lost_since(moment: float) -> list[Node]:
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    nodes = internal_kv_get_gcs_client().get_all_node_info().values()  # ray.nodes() leaves out when one ended
    return _sizes(node.resources_total for node in nodes if node.end_time_ms > 1000 * moment)


def _run_started() -> float:
    """When the DVC that runs this stage started. Elsewhere, this process."""
    process = psutil.Process()
    with suppress(psutil.Error):
        while "DVC_STAGE" in process.environ() and (parent := process.parent()):
            process = parent
    return float(process.create_time())
