"""A full-size photo, and the way back into it for an edit of its face."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from inference.classifier import Floats
from inference.detail import REDRAWN
from inference.images import Pixels
from inference.placement import Placement, ramp

# A neighbourhood that moves by less than this many grey levels is the generator's jitter and no part of the edit.
UNCHANGED = 2.0
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass(frozen=True, eq=False)
class Portrait:
    photo: Pixels = field(repr=False)  # upright [H, W, C]: grey or RGB, perhaps with alpha
    placement: Placement  # of the generator's image
    mask: Floats = field(repr=False)  # [S, S]: how much of an edit each of the generator's pixels passes on
    profile: bytes = field(default=b"", repr=False)  # ICC

    def edited(self, before: Pixels, after: Pixels) -> Image.Image:
        """The photo with the change between two of the generator's images [S, S, C] added."""
        from scipy.ndimage import gaussian_filter  # slow to import, and composing never needs it

        pixels = self.photo.copy()
        old, difference = before.astype(np.float32), after - before.astype(np.float32)
        change = gaussian_filter(np.square(difference).mean(2), len(before) / 64)
        weight = self.mask * ramp(np.sqrt(change) / UNCHANGED - 1)
        height, width, channels = pixels.shape
        left, top, right, bottom = self.placement.bounds(*weight.shape).clip(0, [width, height] * 2).tolist()
        if weight.any() and left < right and top < bottom:
            back = self.placement.inverse().part(complex(left, top))

            def placed(layer: NDArray[Any]) -> Floats:
                return np.asarray(back.cut(Image.fromarray(layer.astype(np.float32)), right - left, bottom - top))

            region = pixels[top:bottom, left:right, : 3 if channels > 2 else 1]
            if old.shape[2] > region.shape[2]:
                old, difference = np.asarray(old @ LUMA), np.asarray(difference @ LUMA)
            # Detail finer than the generator's stays, except where it would be the ghost of what the edit redrew.
            redrawn, share = placed(1 - np.exp(-change / REDRAWN**2)), placed(weight).clip(0, 1)
            for index in range(old.shape[2]):
                target = region if old.shape[2] == 1 else region[..., index : index + 1]
                own = (target @ LUMA)[..., 0] if target.shape[2] == 3 else target[..., 0]
                detail = own - placed(old[..., index])
                shift = share * (placed(difference[..., index]) - redrawn * detail)
                target[:] = np.rint(target + shift[..., None]).clip(0, 255)
        picture = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        if self.profile:
            picture.info["icc_profile"] = self.profile
        return picture

    def to_arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {
            f"{prefix}.photo": self.photo,
            f"{prefix}.placement": np.array([self.placement.origin, self.placement.step], complex),
            f"{prefix}.mask": self.mask,
            f"{prefix}.profile": np.frombuffer(self.profile, np.uint8),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str, size: int) -> Portrait:
        """The inverse of `to_arrays`, for a generator of this size. Raises ValueError, KeyError or TypeError."""
        photo, mask = arrays[f"{prefix}.photo"], arrays[f"{prefix}.mask"].astype(np.float32)
        origin, step = map(complex, arrays[f"{prefix}.placement"])
        if photo.dtype != np.uint8 or photo.ndim != 3 or not photo.size or photo.shape[2] > 4:
            raise ValueError("a full-size photo is not an 8-bit image")
        if mask.shape != (size, size) or not (abs(origin) < 1e9 and 1e-6 < abs(step) < 1e6 and np.isfinite(mask).all()):
            raise ValueError("a face has no valid place in its photo")
        return cls(photo, Placement(origin, step), mask, arrays[f"{prefix}.profile"].tobytes())
