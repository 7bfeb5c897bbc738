"""Endless batches of images, in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

Shards = Sequence[NDArray[np.uint8]]
WINDOW_BYTES = 64 << 20


class Batches(Iterator[tuple[Tensor, Tensor]]):
    """Yields (uint8 images, their rows in the dataset), shuffling within a window of shards that moves on."""

    def __init__(self, shards: Shards, size: int, random: torch.Generator) -> None:
        self._shards, self._size, self._random = shards, size, random
        self._starts = np.cumsum([0, *map(len, shards)])
        # A window of fewer images than a batch would fill it with repeats.
        self._window_count = -(-len(shards) // max(-(-2 * size // len(shards[0])), WINDOW_BYTES // shards[0].nbytes))
        self._windows: list[list[int]] = []  # the present one, and those still to come in this epoch
        self._order = torch.empty(0, dtype=torch.long)  # what is left of the present one
        self.drawn = 0

    def __next__(self) -> tuple[Tensor, Tensor]:
        if not len(self._order):
            self._windows = self._windows[1:] or self._epoch()
            self._load_window()
            count = len(self._rows)
            padded = -(-count // self._size) * self._size
            self._order = torch.randperm(count, generator=self._random)[torch.arange(padded) % count]
        chosen, self._order = self._order[: self._size], self._order[self._size :]
        self.drawn += 1
        return self._images[chosen], self._rows[chosen]

    def state_dict(self) -> dict[str, Any]:
        return {"windows": self._windows, "order": self._order, "drawn": self.drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._windows, self._order, self.drawn = state["windows"], state["order"], state["drawn"]
        self._load_window()

    def _epoch(self) -> list[list[int]]:
        shuffled = torch.randperm(len(self._shards), generator=self._random)
        return [window.tolist() for window in shuffled.tensor_split(self._window_count)]

    def _load_window(self) -> None:
        self._images = torch.from_numpy(np.concatenate([self._shards[i] for i in self._windows[0]]))
        self._rows = torch.cat([torch.arange(self._starts[i], self._starts[i + 1]) for i in self._windows[0]])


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
