"""The latent diffusion prior's network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Denoiser(nn.Module):
    """D(x, σ) for latents on their principal axes. Untrained, it is already the best Gaussian."""

    variances: Tensor

    def __init__(self, dim: int, width: int, depth: int) -> None:
        super().__init__()
        self.config = {"dim": dim, "width": width, "depth": depth}
        self.register_buffer("variances", torch.ones(dim))
        self.levels = nn.Sequential(nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, (2 * depth + 1) * width))
        self.first = nn.Linear(dim, width)
        self.inner = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.outer = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.last = nn.Linear(width, dim)
        # With the usual small weights every unit starts in its linear range, where training stalls at the Gaussian.
        for name, weight in self.named_parameters():
            if name.startswith(("first", "inner")) and weight.ndim == 2:
                nn.init.kaiming_normal_(weight, nonlinearity="linear")
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        """x is [N, D]; sigma is [N, 1], or [1, 1] for all."""
        total = self.variances + sigma.square()
        start, *levels = self.levels(sigma.log() / 2).chunk(2 * len(self.inner) + 1, dim=1)
        h = self.first(x * total.rsqrt()) + start
        for inner, outer, gain, bias in zip(self.inner, self.outer, levels[::2], levels[1::2], strict=True):
            h = h + outer(F.silu(inner(h) * (1 + gain) + bias))
        return x * (self.variances / total) + self.scale(sigma) * self.last(h)

    def scale(self, sigma: Tensor) -> Tensor:
        """The deviation of the best Gaussian's error."""
        return torch.rsqrt(1 / self.variances + 1 / sigma.square())
