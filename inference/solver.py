"""From a noisy latent to a clean one, given a denoiser."""

from itertools import pairwise

import numpy as np

from inference.classifier import Floats
from inference.prior import Denoiser

# On the prior's scale, where latents have a mean variance of 1.
SIGMA_MAX, SIGMA_MIN = 30.0, 0.05
STEPS_FROM_ANCHORS, STEPS_FROM_NOISE = 8, 16


def noise_levels(start: float, steps: int) -> list[float]:
    """Falling from `start`, closer together at the low end (Karras et al., 2022)."""
    return [float(root**7) for root in np.linspace(start ** (1 / 7), SIGMA_MIN ** (1 / 7), steps)]


def solve(denoise: Denoiser, variances: Floats, x: Floats, sigmas: list[float], noise: Floats) -> Floats:
    """Follow the reverse diffusion from x [N, D] at `sigmas[0]`. `noise` is [len(sigmas) − 1, N, D].

    Along each axis, with tan θ = σ/√λ and y = x/√(λ + σ²), a Gaussian prior makes the process linear, and that part is
    integrated exactly. Only the denoiser's departure from it is extrapolated, to second order.
    """
    before = None
    for (sigma, target), fresh in zip(pairwise(sigmas), noise, strict=True):
        total, next_total = variances + sigma**2, variances + target**2
        angle, next_angle = np.arctan(sigma / np.sqrt(variances)), np.arctan(target / np.sqrt(variances))
        departure = (denoise(x, sigma) - variances / total * x) * (np.sqrt(total / variances) / sigma)
        drift = departure
        if before is not None:
            drift = departure + (departure - before[0]) * ((next_angle - angle) / (angle - before[1]) / 2)
        before = departure, angle
        kept = np.sqrt(next_total / total)
        weight = 2 * (np.sin(angle) - np.sin(next_angle)) / np.cos(next_angle)
        y = x * (kept / np.sqrt(total)) + weight * drift + np.sqrt((sigma**2 - target**2) / total) * fresh
        x = y * np.sqrt(next_total)
    return denoise(x, sigmas[-1])
