"""Runs a generator over a shard of images or latents, on a GPU where the task has one."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from inference.classifier import Floats
from inference.images import Pixels
from pipeline.generators import Generator, StyleGAN
from pipeline.models.autoencoder import to_bytes, to_float
from pipeline.training.worker import Worker, device

BATCH_PIXELS = {"cpu": 1 << 17, "cuda": 1 << 22}
TASK_PIXELS = 1 << 22


@torch.no_grad()
def batched(run: Callable[[Tensor], Tensor], rows: NDArray[Any], generator: Generator) -> NDArray[Any]:
    generator.to(device())
    batches = torch.from_numpy(rows.copy()).split(max(1, BATCH_PIXELS[device()] // generator.size**2))
    results = torch.cat([run(batch.to(device())).cpu() for batch in batches]).numpy()
    generator.to("cpu")
    return results


def encode(images: Pixels, generator: Generator, refine_steps: int = 0) -> Floats:
    def run(batch: Tensor) -> Tensor:
        latents = generator.encode(wanted := to_float(batch))
        if refine_steps:
            assert isinstance(generator, StyleGAN)
            return generator.refine(wanted, latents, refine_steps)
        return latents

    return batched(run, images, generator)


def decode(latents: Floats, generator: Generator) -> Pixels:
    """In half precision where the hardware has it, as the Engine will."""

    def run(batch: Tensor) -> Tensor:
        with Worker(device=batch.device).autocast():
            return to_bytes(generator.decode(batch))

    return batched(run, latents, generator)


def reconstruct(images: Pixels, generator: Generator) -> Pixels:
    return decode(encode(images, generator), generator)


def in_tasks(rows: NDArray[Any], generator: Generator) -> list[NDArray[Any]]:
    """Latents or images, in parts that each take a worker a few seconds to decode."""
    size = max(1, TASK_PIXELS // (generator.size**2 * generator.passes))
    return [rows[start : start + size] for start in range(0, len(rows), size)]
