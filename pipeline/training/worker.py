"""What a training loop knows of the machines that run it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor


def device() -> str:
    """Where a task's networks run. Ray shows each task only its own GPU."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class Worker:
    """One of `world_size` processes that train together. The default trains alone, on the CPU, in silence."""

    rank: int = 0
    world_size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    report: Callable[[int, dict[str, float]], None] = lambda step, metrics: None

    def part(self, batch: Tensor) -> Tensor:
        """This worker's rows of a global batch that every worker drew alike."""
        return batch.tensor_split(self.world_size)[self.rank].to(self.device)

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over the workers, in one exchange."""
        if self.world_size == 1:
            return
        tensors = list(tensors)
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        flat /= self.world_size
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))

    def autocast(self) -> torch.autocast:
        """bfloat16 where the hardware has it; emulated, it is slower than float32."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native)
