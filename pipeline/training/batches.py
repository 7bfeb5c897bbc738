"""Endless batches of images, in bounded memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

Shards = Sequence[NDArray[np.uint8]]
WINDOW_BYTES = 64 << 20


def batches(shards: Shards, size: int, random: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields (uint8 images, their rows in the dataset), shuffling within a window of shards that moves on."""
    starts = np.cumsum([0, *map(len, shards)])
    per_window = max(1, WINDOW_BYTES // shards[0].nbytes)
    while True:
        for window in torch.randperm(len(shards), generator=random).tensor_split(-(-len(shards) // per_window)):
            images = torch.from_numpy(np.concatenate([shards[i] for i in window.tolist()]))
            rows = torch.cat([torch.arange(starts[i], starts[i + 1]) for i in window.tolist()])
            count = -(-len(rows) // size)
            order = torch.randperm(len(rows), generator=random)[torch.arange(count * size) % len(rows)]
            for chosen in order.split(size):
                yield images[chosen], rows[chosen]


def jitter(images: Tensor, draws: Tensor, amount: float, *, mirror: bool = False) -> Tensor:
    """Move, stretch and tint float images a little. `draws` is [N, 10], uniform in −1…1."""
    matrix = torch.eye(2, 3, device=images.device) + draws[:, :6].view(-1, 2, 3) * amount
    if mirror:
        matrix[:, 0] *= draws[:, 6:7].sign()
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=False)
    if images.shape[1] == 3:
        images = (images + 1) * (1 + draws[:, 7:, None, None] * amount) - 1
    return images.clamp(-1, 1).contiguous(memory_format=torch.channels_last)
