"""Refines a StyleGAN2's latents toward the images that they stand for."""

from collections.abc import Callable

import numpy as np

from inference.classifier import Floats

Uphill = Callable[[Floats], Floats]
"""W+ codes [N, L, D] to steps that raise their images' error, [N, 1 + L, D]: one for all layers, then one for each."""
TOGETHER, APART = slice(0, 1), slice(1, None)
RATE, MOMENTUM = 0.3, 0.85


def default_steps(size: int) -> int:
    """A step costs over twice a decoding, which for the largest generators is seconds on a CPU."""
    return 60 if size <= 256 else 20


def descend(uphill: Uphill, codes: Floats, steps: int, moving: slice) -> Floats:
    """Move the layers TOGETHER, which changes their mean alone, or APART, which keeps it."""
    velocity = np.zeros_like(codes)
    for step in range(steps):
        velocity += (1 - MOMENTUM) * (uphill(codes)[:, moving] - velocity)
        codes = codes - RATE * min(1, 1.5 * (1 - step / steps)) * velocity
    return codes
