"""Carries what the generator missed of a photo over to its edit. Inside, pictures are float32 [N, C, H, W]."""

from functools import cache

import numpy as np

from inference.classifier import Floats
from inference.images import Pixels

# An edit that changes a neighbourhood by this many grey levels has redrawn it, so its old detail no longer belongs.
REDRAWN = 23.0
# The sides at which motion is found, and at which pictures are compared. Anything finer comes from one picture or
# the other, since a generator's finest texture stays in place when its shapes move.
MOTION_SIZE, COMPARED_SIZE = 64, 256
# Blurs for each round of the search for motion, and its window, as shares of the side.
ROUNDS, WINDOW = (3 / 64, 2 / 64, 2 / 64, 1 / 64, 1 / 64), 4 / 64
# Squared grey levels a pixel. Slopes fainter than this say nothing of motion.
FAINT = 0.5
BATCH_PIXELS = 1 << 16


@cache
def _weights(old: int, new: int, blur: float) -> Floats:
    """[new, old]: a Gaussian of deviation `blur`, as a share of the side, or else bilinear resizing."""
    gaps = np.abs((np.arange(new)[:, None] + 0.5) / new - (np.arange(old) + 0.5) / old)
    weights = np.exp(-0.5 * (gaps / blur) ** 2) * (gaps < 4 * blur) if blur else np.maximum(1 - gaps * min(old, new), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _filtered(pictures: Floats, size: int = 0, blur: float = 0.0) -> Floats:
    old = pictures.shape[-1]
    if size == old and not blur:
        return pictures
    weights = _weights(old, size or old, blur)
    return weights @ (pictures @ weights.T)


def _places(motion: Floats, size: int) -> Floats:
    """[N, 2, size, size]: each pixel's row and column plus its motion, which is in shares of the side."""
    return np.clip(np.indices((size, size), np.float32) + _filtered(motion * size, size), 0, size - 1)


def _read(pictures: Floats, places: Floats) -> Floats:
    """At the nearest pixels, since interpolating would blur the detail."""
    count, channels, size, _ = pictures.shape
    rows, columns = np.rint(places).astype(np.intp).swapaxes(0, 1)
    planes = np.arange(count * channels).reshape(count, channels, 1, 1) * size**2
    return pictures.take(planes + (rows * size + columns)[:, None])


def _interpolated(pictures: Floats, places: Floats) -> Floats:
    corners = np.minimum(np.floor(places), pictures.shape[-1] - 2)
    down, right = np.split(places - corners, 2, axis=1)
    a, b, c, d = (_read(pictures, corners + np.reshape(step, (2, 1, 1))) for step in np.ndindex(2, 2))
    return (a + right * (b - a)) * (1 - down) + (c + right * (d - c)) * down


def motion_between(after: Floats, before: Floats) -> Floats:
    """Where in `before` each part of `after` came from, by Lucas and Kanade's method from coarse to fine."""
    size = min(MOTION_SIZE, after.shape[-1])
    after, before = (_filtered(x.mean(1, keepdims=True), size) for x in (after, before))
    after, before = (x - _filtered(x, blur=0.1) for x in (after, before))  # a change of lighting is no motion
    motion = np.zeros((len(after), 2, size, size), np.float32)
    for blur in ROUNDS:
        a, b = (_filtered(x[:, 0], blur=blur) for x in (after, _interpolated(before, _places(motion, size))))
        (y, x), change = np.gradient((a + b) / 2, axis=(1, 2)), a - b
        yy, xx, xy, by_y, by_x = _filtered(np.stack([y * y, x * x, x * y, y * change, x * change]), blur=WINDOW + blur)
        yy, xx = yy + FAINT, xx + FAINT
        step = np.stack([xx * by_y - xy * by_x, yy * by_x - xy * by_y], 1) / (yy * xx - xy**2)[:, None]
        motion = _filtered(motion + step / size, blur=1 / 32)
    return motion


def with_detail(edited: Pixels, reconstructions: Pixels, photos: Pixels) -> Pixels:
    """Each photo, moved and changed as its reconstruction was, except where the edit redrew the picture."""
    size, results = edited.shape[1], np.empty_like(edited)
    batch = max(1, BATCH_PIXELS // size**2)
    for start in range(0, len(edited), batch):
        after, before, photo = (
            np.ascontiguousarray(x[start : start + batch].transpose(0, 3, 1, 2), np.float32)
            for x in (edited, reconstructions, photos)
        )
        places = _places(motion_between(after, before), size)
        change = _filtered(after - _read(before, places), min(size, COMPARED_SIZE))
        kept = np.exp(-_filtered(np.square(change).mean(1, keepdims=True), blur=1 / 48) / REDRAWN**2)
        blend = after + _filtered(kept, size) * (_read(photo, places) + _filtered(change, size) - after)
        for channel, plane in enumerate(np.clip(blend + 0.5, 0, 255).swapaxes(0, 1)):
            results[start : start + batch, ..., channel] = plane
    return results
