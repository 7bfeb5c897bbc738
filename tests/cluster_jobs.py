"""Work for the cluster tests. Run as a script, it is a stage that trains until it is stopped."""

import time
from pathlib import Path

import psutil
import torch

from inference.errors import InputError
from pipeline import stage
from pipeline.cluster import connect


def average_own_shard(worker, shards):
    value = torch.tensor([float(shards[worker.rank].sum())])
    worker.average([value])
    for step in (1, 2, 3):
        worker.report(step, {"loss": 1 / step + worker.rank})
    return value, worker.world_size, torch.get_num_threads(), Path.cwd()


def refuse_on_last_rank(worker):
    if worker.rank == worker.world_size - 1:
        raise InputError("The latents are empty.")
    worker.average([torch.zeros(1)])


def slow_at_first(item, offset):
    time.sleep(0.3 * (item == 0))
    return item + offset


def refuse(item):
    raise InputError(f"Item {item} is no good.")


def listeners(processes):
    found = [c for process in processes for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    return {c.laddr.ip.removeprefix("::ffff:") for c in found}


def forever(worker):
    worker.average([torch.zeros(1)])
    Path("training").touch()
    time.sleep(600)


def main(params, log):
    with connect(params.cluster) as cluster:
        cluster.train(forever, name="forever", steps=1, log=log)


if __name__ == "__main__":
    stage.run("generator", main)
