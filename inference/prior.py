"""The latent diffusion prior, as the sampler sees it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from inference.classifier import Floats

Denoiser = Callable[[Floats, float], Floats]


@dataclass(frozen=True, eq=False)
class Space:
    """Where the prior lives: the latents' principal axes, scaled by one number. z = origin + u·basis."""

    origin: Floats  # [D]
    basis: Floats  # [D, D]
    variances: Floats  # [D], of u
    sigmas: Floats  # [G] noise levels, rising
    residuals: Floats  # [G, D]: at each, the variance of a clean held-out u about its denoised estimate
    radius: Floats  # []: no real latent is further from the origin, in standard deviations

    @property
    def unit(self) -> float:
        """The length of one unit of u among the latents."""
        return float(np.linalg.norm(self.basis[0]))

    def to_latents(self, u: Floats) -> Floats:
        return self.origin + u @ self.basis

    def from_latents(self, latents: Floats) -> Floats:
        return np.asarray((latents - self.origin) @ self.basis.T / self.unit**2)

    def distance(self, u: Floats) -> Floats:
        """From the origin, in standard deviations along each axis."""
        return np.sqrt(np.square(u) @ (1 / self.variances))

    def residual(self, sigma: float) -> Floats:
        """C(σ), [D]. It is interpolated as a share of what a Gaussian would leave, which varies slowly."""
        place = float(np.interp(np.log(sigma), np.log(self.sigmas), np.arange(len(self.sigmas))))
        below = min(int(place), len(self.sigmas) - 2)
        shares = self.residuals[below : below + 2] * (
            1 / self.variances + 1 / self.sigmas[below : below + 2, None] ** 2
        )
        share = shares[0] + (place - below) * (shares[1] - shares[0])
        return np.asarray(share / (1 / self.variances + 1 / sigma**2), np.float32)


@dataclass(frozen=True, eq=False)
class Prior:
    space: Space
    denoise: Denoiser  # D(x, σ): the mean of the clean u, given x = u + σ·noise
    anchors: Floats  # [M, D] samples of u, drawn once from the prior itself; a bundle has them in float16
