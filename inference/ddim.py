"""Deterministic DDIM (Song et al., 2021) in both directions, on the Diffusion Autoencoder's schedule."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from inference.errors import InputError

Floats = NDArray[np.float32]
NoisePredictor = Callable[[Floats, NDArray[np.int64], Floats], Floats]
"""(noisy images [N, C, H, W], timesteps [N], latents [N, D]) to the noise in those images."""


def signal_shares(timesteps: int = 1000) -> NDArray[np.float64]:
    """ᾱ at each timestep, for linear betas: x_t = √ᾱ · image + √(1 − ᾱ) · noise."""
    return np.cumprod(1 - np.linspace(0.1, 20, timesteps) / timesteps, dtype=np.float64)


def schedule(steps: int, timesteps: int = 1000) -> NDArray[np.int64]:
    """Rising timesteps from 0: a whole stride where one gives `steps` of them, as the official code requires."""
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= timesteps:
        raise InputError(f"The number of DDIM steps is {steps!r}: give a whole number from 1 to {timesteps}.")
    strided = np.arange(0, timesteps, -(-timesteps // steps), dtype=np.int64)
    return strided if len(strided) == steps else np.arange(steps, dtype=np.int64) * timesteps // steps


def decode(eps: NoisePredictor, noise: Floats, z: Floats, steps: int = 20, timesteps: int = 1000) -> Floats:
    """Stochastic codes x_T [N, C, H, W] and latents [N, D] to images in −1…1."""
    times = schedule(steps, timesteps)[::-1]
    shares = signal_shares(timesteps)[times]
    return _walk(eps, noise, z, zip(times, shares, [*shares[1:], 1.0], strict=True))


def invert(eps: NoisePredictor, images: Floats, z: Floats, steps: int = 250, timesteps: int = 1000) -> Floats:
    """Images [N, C, H, W] in −1…1 and their latents to the stochastic codes x_T that `decode` turns back into them."""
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
