"""What a training loop knows of the machines that run it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor

from inference.errors import InputError


def device() -> str:
    """Where a task's networks run. Ray shows each task only its own GPU."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Worker:
    """One of `world_size` processes that train together. The default trains alone, on the CPU, in silence."""

    rank: int = 0
    world_size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    report: Callable[[int, dict[str, float]], None] = lambda step, metrics: None
    checkpoint: bytes | None = None  # to resume from
    # Called after each step, with what makes a checkpoint of it, should one be due.
    offer: Callable[[int, Callable[[], bytes]], None] = lambda step, dump: None
    _weight: float = field(default=1.0, init=False)  # its share of the last batch, relative to an even one

    def part(self, batch: Tensor) -> Tensor:
        """This worker's rows of a global batch that every worker drew alike."""
        if len(batch) < self.world_size:
            raise InputError(
                f"A batch of {len(batch)} cannot be divided among {self.world_size} workers. "
                "Raise this stage's batch_size, or lower cluster.workers."
            )
        rows = self.rows(batch)
        self._weight = len(rows) * self.world_size / len(batch)
        return rows.to(self.device)

    def rows(self, batch: Tensor) -> Tensor:
        return batch.tensor_split(self.world_size)[self.rank]

    def whole(self, part: Tensor, size: int) -> Tensor:
        """The global batch of `size` rows, from each worker's part of it. No gradient passes."""
        batch = part.new_zeros(size, *part.shape[1:])
        self.rows(batch).copy_(part.detach())
        return self._summed(batch)

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over the workers, each weighted by its rows, in one exchange."""
        if self.world_size == 1:
            return
        tensors = list(tensors)
        flat = self._summed(torch.cat([tensor.flatten() for tensor in tensors]).mul_(self._weight / self.world_size))
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))

    def _summed(self, tensor: Tensor) -> Tensor:
        if self.world_size > 1:
            try:
                dist.all_reduce(tensor)
            except RuntimeError as error:  # told apart from a fault of the training, which a restart would repeat
                raise ConnectionError(f"Lost a peer: {error}") from error
        return tensor

    def autocast(self) -> torch.autocast:
        """bfloat16 where the hardware has it; emulated, it is slower than float32."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native)
