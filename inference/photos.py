"""Pictures as the networks take them, and a test that a photo fits the generator."""

import numpy as np

from inference.classifier import Floats
from inference.images import Pixels

# A reconstruction this close is good enough to edit, however much closer held-out ones are.
SMALL_MISFIT = 0.25
# The edges that are compared are 1/64 of the side wide, so more pixels than this would only cost time.
MISFIT_SIZE = 128


def as_floats(images: Pixels) -> Floats:
    """uint8 [N, H, W, C] to the networks' [N, C, H, W] in −1…1."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / np.float32(127.5) - 1


def as_pixels(images: Floats) -> Pixels:
    """The inverse of `as_floats`."""
    pixels = np.empty((len(images), *images.shape[2:], images.shape[1]), np.uint8)
    for channel in range(images.shape[1]):  # several times quicker than transposing them all
        plane = images[:, channel] * 127.5
        plane += 128
        pixels[..., channel] = plane.clip(0, 255, out=plane)
    return pixels


def _blurred(images: Floats, share: float) -> Floats:
    from scipy.ndimage import gaussian_filter  # slow to import, and composing never needs it

    return np.asarray(gaussian_filter(images, share * images.shape[1], axes=(1, 2)))


def _small_grey(images: Pixels) -> Floats:
    count, size = len(images), min(images.shape[1], MISFIT_SIZE)
    rows = images.reshape(count, size, images.shape[1] // size, size, -1).mean(2, dtype=np.float32)
    return np.asarray(rows.mean(3))


def misfit(images: Pixels, reconstructions: Pixels) -> Floats:
    """[N]: how little of its edges each reconstruction has, from 0 (all) to about 1 (unrelated).

    The plain pixel error would let a smooth landscape through, because any generator can match its colours. The middle
    counts most, since backgrounds reconstruct badly in any photo.
    """
    a, b = (_blurred(x, 1 / 64) - _blurred(x, 1 / 16) for x in map(_small_grey, (images, reconstructions)))
    missed, edges = np.square(a - b), np.square(a) + np.square(b)
    line = np.exp(-3 * np.linspace(-1, 1, a.shape[1], dtype=np.float32) ** 2)
    line /= line.sum()
    overall = (missed @ line @ line) / (edges @ line @ line + 1e-6)
    # Taken patch by patch too, or one strong outline would hide a face drawn where there is none.
    return np.asarray((overall + (_blurred(missed, 1 / 24) / (_blurred(edges, 1 / 24) + 4)) @ line @ line) / 2)


def misfit_limits(held_out: Floats) -> tuple[float, float]:
    """The typical misfit, and the largest to accept: the worst held-out image's, unless that is itself a stray."""
    typical, high, worst = np.quantile(held_out, [0.5, 0.99, 1]).tolist()
    return typical, max(min(1.02 * worst, high + (high - typical) / 4), 1.5 * typical, SMALL_MISFIT)
