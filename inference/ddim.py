"""The Diffusion Autoencoder's ODE in both directions: by DDIM (Song et al., 2021), or in far fewer steps by Adams."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from inference.errors import InputError

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
NoisePredictor = Callable[[Floats, NDArray[np.int64], Floats], Floats]
"""(noisy images [N, C, H, W], timesteps [N], latents [N, D]) to the noise in those images."""

# Passes of the U-Net in the default solver.
DECODING_PASSES, INVERSION_PASSES = 10, 40
# It is exact for Gaussian noise of this deviation. That is more than a pixel's, as a picture's coarse structure has.
DEVIATION = 2.0


def signal_shares(timesteps: int = 1000) -> Doubles:
    """ᾱ at each timestep, for linear betas: x_t = √ᾱ · image + √(1 − ᾱ) · noise."""
    return np.cumprod(1 - np.linspace(0.1, 20, timesteps) / timesteps, dtype=np.float64)


def schedule(steps: int, timesteps: int = 1000) -> NDArray[np.int64]:
    """Rising timesteps from 0: a whole stride where one gives `steps` of them, as the official code requires."""
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= timesteps:
        raise InputError(f"The number of DDIM steps is {steps!r}: give a whole number from 1 to {timesteps}.")
    strided = np.arange(0, timesteps, -(-timesteps // steps), dtype=np.int64)
    return strided if len(strided) == steps else np.arange(steps, dtype=np.int64) * timesteps // steps


def decode(eps: NoisePredictor, noise: Floats, z: Floats, steps: int | None = None, timesteps: int = 1000) -> Floats:
    """Stochastic codes x_T [N, C, H, W] and latents [N, D] to images in −1…1. Given `steps`, by that many of DDIM."""
    if steps is None:
        times = _crowded(DECODING_PASSES, timesteps)[:0:-1]
        return np.clip(_adams(eps, noise, z, times, signal_shares(timesteps), 0.0), -1, 1)
    times = schedule(steps, timesteps)[::-1]
    shares = signal_shares(timesteps)[times]
    return _walk(eps, noise, z, zip(times, shares, [*shares[1:], 1.0], strict=True))


def invert(eps: NoisePredictor, images: Floats, z: Floats, steps: int | None = None, timesteps: int = 1000) -> Floats:
    """Images [N, C, H, W] in −1…1 and their latents to the stochastic codes x_T that `decode` turns back into them."""
    if steps is None:
        times = _crowded(INVERSION_PASSES - 1, timesteps)
        return _adams(eps, images, z, times, signal_shares(timesteps), np.pi / 2)
    times = schedule(steps, timesteps)
    shares = signal_shares(timesteps)[times]
    return _walk(eps, images, z, zip(times, shares, [*shares[1:], 0.0], strict=True))


def _walk(eps: NoisePredictor, x: Floats, z: Floats, moves: Iterable[tuple[int, float, float]]) -> Floats:
    """Each move splits x into image and noise at (timestep, ᾱ), and mixes them again at the next ᾱ."""
    x = np.asarray(x, np.float32)
    for t, share, target in moves:
        signal, spread = float(share) ** 0.5, float(1 - share) ** 0.5
        image = np.clip((x - spread * eps(x, np.full(len(x), t, np.int64), z)) / signal, -1, 1)
        noise = (x - signal * image) / spread
        x = (float(target) ** 0.5 * image + float(1 - target) ** 0.5 * noise).astype(np.float32, copy=False)
    return x


def _crowded(steps: int, timesteps: int) -> NDArray[np.int64]:
    """Rising timesteps from the first to the last, closer together at low noise."""
    return np.unique(np.rint((timesteps - 1) * np.linspace(0, 1, steps + 1) ** 2).astype(np.int64))


def _adams(eps: NoisePredictor, x: Floats, z: Floats, times: NDArray[np.int64], shares: Doubles, end: float) -> Floats:
    """DDIM's limit from `times[0]` to the angle `end`, by a predictor and a corrector that share one pass a step.

    With σ = √((1 − ᾱ)/ᾱ), tan θ = σ/DEVIATION and y = x/√(ᾱ·(DEVIATION² + σ²)), the slope dy/dθ is bounded and smooth
    from the image (θ = 0) to pure noise (θ = π/2), so polynomials through the last few slopes follow it well.
    """
    sigmas = np.sqrt(1 / shares[times] - 1)
    angles = [*np.arctan(sigmas / DEVIATION).tolist(), end]
    y = np.asarray(x, np.float32) / float(np.sqrt(shares[times[0]]) * np.hypot(DEVIATION, sigmas[0]))
    start, slopes = y, list[tuple[float, Floats]]()
    for t, sigma, (angle, target) in zip(times, sigmas.tolist(), pairwise(angles), strict=True):
        noisy = y * math.hypot(DEVIATION, sigma)
        noise = eps(np.asarray(noisy * math.sqrt(shares[t]), np.float32), np.full(len(y), t, np.int64), z)
        image = np.clip(noisy - sigma * noise, -1, 1)
        slope = ((y * math.cos(angle) - image / DEVIATION) / math.sin(angle)).astype(np.float32, copy=False)
        slopes = [*slopes[-2:], (angle, slope)]
        start = start + _integral(slopes, slopes[-2][0], angle) if len(slopes) > 1 else y
        # Extrapolating a parabola would do better on a Gaussian, and is unstable on a trained network.
        y = start + _integral(slopes[-2:], angle, target)
    return y * (math.sin(end) + DEVIATION * math.cos(end))


def _integral(points: Sequence[tuple[float, Floats]], start: float, stop: float) -> Floats:
    """Of the polynomial through the points."""
    powers = np.arange(1, len(points) + 1)
    basis = np.vander([angle - start for angle, _ in points], increasing=True)
    weights = np.linalg.solve(basis.T, (stop - start) ** powers / powers).tolist()
    return np.asarray(sum(weight * slope for weight, (_, slope) in zip(weights, points, strict=True)))
