"""Work for the cluster tests. Run as a script, it is a stage that trains until it is stopped."""

import io
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from trainings import tiny, weights

from inference.errors import InputError
from pipeline import stage
from pipeline.cluster import connect
from pipeline.training.worker import Worker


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


def updates(worker, cases, steps):
    """How far each training moves its weights: together, then alone. In float32, so that rounding is small."""

    def moved(worker, name, batch_size):
        worker.autocast = lambda: torch.autocast("cpu", enabled=False)
        train, arguments = tiny(name, steps, batch_size)
        states = []
        worker.offer = lambda step, dump: states.append(torch.load(io.BytesIO(dump()))[1][0])
        train(worker, *arguments)
        return torch.cat([(states[-1][key] - states[0][key]).flatten() for key in states[0]])

    return [(moved(replace(worker), *case), moved(Worker(), *case)) for case in cases]


def killed_once(worker):
    """The generator's weights after the last worker was killed, and those of an unbroken training."""
    train, arguments = tiny("generator", steps=10)
    offer = worker.offer

    def after(step, dump):
        time.sleep(2.1 * (step == 4))  # by when a checkpoint is due
        offer(step, dump)
        if step == 7 and not worker.checkpoint and worker.rank:
            os.kill(os.getpid(), signal.SIGKILL)

    resumed = weights(train(replace(worker, offer=after), *arguments))
    return resumed, weights(train(Worker(worker.rank, worker.world_size), *arguments))


def last_checkpoint(worker, shards):
    for step in (1, 2):
        time.sleep(2.1 * (step == 2))
        worker.offer(step, shards[0].tobytes)
    return worker.checkpoint


def slow_at_first(item, offset):
    time.sleep(0.3 * (item == 0))
    return item + offset


def refuse(item):
    raise InputError(f"Item {item} is no good.")


def listeners(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # Ray ends idle workers
            found += process.net_connections()
    return {c.laddr.ip.removeprefix("::ffff:") for c in found if c.status == psutil.CONN_LISTEN}


def forever(worker):
    worker.average([torch.zeros(1)])
    Path("training").touch()
    time.sleep(600)


def main(params, log):
    with connect(params.cluster) as cluster:
        cluster.train(forever, name="forever", steps=1, log=log)


if __name__ == "__main__":
    stage.run("generator", main)
