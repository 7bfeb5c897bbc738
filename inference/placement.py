"""Pictures that lie turned and scaled within a photo.

A point is the complex number x + iy, with y down and pixel edges at whole numbers, so a product turns and scales.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from inference.classifier import Floats

Points = NDArray[np.complex128]
MIDDLE = 0.5 + 0.5j


@dataclass(frozen=True)
class Placement:
    """Where a picture lies in a photo: its point p is the photo's `origin + step * p`."""

    origin: complex
    step: complex

    def __call__(self, point: Any) -> Any:
        return self.origin + self.step * point

    def part(self, origin: complex, step: complex = 1) -> Placement:
        """The placement of a picture that lies at `origin`, `step` within this one."""
        return Placement(self(origin), self.step * step)

    def inverse(self) -> Placement:
        return Placement(-self.origin / self.step, 1 / self.step)

    def bounds(self, width: float, height: float, margin: float = 0) -> NDArray[np.int_]:
        """The photo's (left, top, right, bottom) around a picture of this size."""
        corners = self(np.array([0, width, 1j * height, width + 1j * height]))
        points = np.stack([corners.real, corners.imag], 1)
        return np.concatenate([np.floor(points.min(0) - margin), np.ceil(points.max(0) + margin)]).astype(int)

    def cut(self, photo: Image.Image, width: int, height: int) -> Image.Image:
        """The picture that lies here, without aliasing. It is black beyond the photo."""
        x, y, origin = self.step, self.step * 1j, self.origin
        if (shrink := abs(self.step)) > 1:  # `transform` does not filter
            size = max(1, round(photo.width / shrink)), max(1, round(photo.height / shrink))
            across, down = size[0] / photo.width, size[1] / photo.height
            x, y, origin = (complex(z.real * across, z.imag * down) for z in (x, y, origin))
            photo = photo.resize(size, Image.Resampling.LANCZOS)
        matrix = x.real, y.real, origin.real, x.imag, y.imag, origin.imag
        return photo.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)


def ramp(values: NDArray[Any]) -> Floats:
    """Exactly 0 up to 0, exactly 1 from 1, and smooth between."""
    t = np.clip(values, 0, 1).astype(np.float32)
    return np.asarray(t * t * (3 - 2 * t))


def centres(width: int, height: int) -> Points:
    return np.arange(width) + 0.5 + 1j * (np.arange(height)[:, None] + 0.5)


def depth(points: Points, width: float, height: float) -> Floats:
    """How far inside a picture of this size each point lies."""
    return np.asarray(np.min([points.real, width - points.real, points.imag, height - points.imag], 0), np.float32)


def mirrored(photo: Image.Image, place: Placement, width: int, height: int) -> Image.Image:
    """`place.cut`, with the photo continued beyond its edges as in FFHQ: mirrored and blurred."""
    # Whole-number shrinking first bounds the padded copy, however large the photo.
    shrink = max(1, math.floor(abs(place.step) / 2))
    wanted = place.bounds(width, height, margin=4 * max(1, abs(place.step)))
    near = wanted[:2].clip(0, np.subtract(photo.size, 1))
    far = wanted[2:].clip(near + 1, photo.size)
    inside = np.asarray(photo.reduce(shrink, (*near.tolist(), *far.tolist())))
    before, after = (np.ceil(gap.clip(0) / shrink).astype(int) for gap in (near - wanted[:2], wanted[2:] - far))
    padded = np.pad(inside, [(before[1], after[1]), (before[0], after[0]), (0, 0)][: inside.ndim], "symmetric")
    within = Placement((place.origin - complex(*near)) / shrink + complex(*before), place.step / shrink)
    picture = within.cut(Image.fromarray(padded), width, height)
    if not (before.any() or after.any()):
        return picture
    radius = 0.02 * max(width, height)
    outside = ramp(-depth(place(centres(width, height)), *photo.size) / (2 * radius * abs(place.step)))
    blurred = picture.filter(ImageFilter.GaussianBlur(radius))
    return Image.composite(blurred, picture, Image.fromarray(np.uint8(255 * outside)))
