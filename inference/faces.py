"""An ordinary photo as a face model expects it: aligned as FFHQ is, then preprocessed as in training."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from inference import landmarks
from inference.decoding import Pixels, Source, is_single, opaque, opened, upright
from inference.errors import ImageError, InputError
from inference.images import Preprocessing
from inference.placement import MIDDLE, Placement, centres, depth, mirrored, ramp
from inference.portrait import Portrait

# A face, from cheek to cheek, as a share of FFHQ's square.
FACE_WIDTH = 0.55
SMALLEST_FACE = 32
# The head in FFHQ's square, as an ellipse's radii, and the shares of it and of the generator's image that fade out.
HEAD = 0.44, 0.52
HEAD_FEATHER, BORDER_FEATHER = 0.25, 0.14

_log = logging.getLogger(__name__)


def align_all(
    sources: Source | Iterable[Source], preprocessing: Preprocessing, face: int | None
) -> tuple[Pixels, tuple[Portrait, ...]]:
    """`align` for one photo or several."""
    several = isinstance(sources, Iterable) and (not is_single(sources) or getattr(sources, "ndim", None) == 4)
    given: list[Any] = list(sources) if several else [sources]  # type: ignore[arg-type]
    names = [os.fspath(x) if isinstance(x, str | os.PathLike) else f"Image {i}" for i, x in enumerate(given)]
    aligned = [align(source, preprocessing, face, name) for source, name in zip(given, names, strict=True)]
    return preprocessing.load_all(pixels for pixels, _ in aligned), tuple(portrait for _, portrait in aligned)


def align(
    source: Source, preprocessing: Preprocessing, face: int | None = None, name: str = "The photo"
) -> tuple[Pixels, Portrait]:
    """The generator's image [S, S, C] of one face, and the way back. `face` counts from 1 on the left."""
    finder = landmarks.finder(landmarks.model_path())
    with opened(source) as image:
        photo = _eight_bit(upright(image))
        profile = image.info.get("icc_profile") if image.mode not in ("CMYK", "LAB") else None
    square = _choose(finder.find(opaque(photo).convert("L")), face, name)
    if _width(square) < SMALLEST_FACE:
        raise ImageError(
            f"{name}: the face is {_width(square)} pixels wide, and the least that can be edited is {SMALLEST_FACE}. "
            "Use a larger or closer photo."
        )
    pixels, portrait = cut_out(photo, square, preprocessing)
    if (zoom := 1 / abs(portrait.placement.step)) > 2:
        _log.warning(
            f"{name}: the face is only {_width(square)} pixels wide, so the generator sees it enlarged "
            f"{zoom:.1f} times and blurred. A larger or closer photo edits better."
        )
    return pixels, replace(portrait, profile=profile or b"")


def cut_out(photo: Image.Image, square: Placement, preprocessing: Preprocessing) -> tuple[Pixels, Portrait]:
    """What training would have made of the FFHQ image that lies at this unit square, and the way back."""
    size = preprocessing.size
    side, other_side = preprocessing.frame or (size, size)
    if side != other_side or (preprocessing.crop and not preprocessing.frame):
        raise InputError(
            f"This generator's crop {preprocessing.crop} was not measured on square images, so they were not "
            "aligned as FFHQ is. Frame the photo like them yourself, and edit it without `align`."
        )
    left, top, right, bottom = preprocessing.box(side, side, preprocessing.crop)
    scale = size / max(right - left, bottom - top)
    width, height = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    in_square = Placement(complex(left, top) / side, 1 / (scale * side))
    window = square.part(in_square.origin, in_square.step)
    # At twice the size, so that the last filter is training's own.
    picture = mirrored(opaque(photo), window.part(0, 1 / 2), 2 * width, 2 * height)
    pixels = replace(preprocessing, crop=None, frame=None).load(picture)

    padding = complex((size - width) // 2, (size - height) // 2)
    points = centres(size, size) - padding
    offset = in_square(points) - MIDDLE
    mask = ramp((1 - np.hypot(offset.real / HEAD[0], offset.imag / HEAD[1])) / HEAD_FEATHER)
    mask *= ramp((depth(points, width, height) - 0.5) / (BORDER_FEATHER * size))
    return pixels, Portrait(np.atleast_3d(np.array(photo)), window.part(-padding), mask)


def _eight_bit(image: Image.Image) -> Image.Image:
    """As L, LA, RGB or RGBA, which an edit can be added to."""
    if image.mode.startswith(("I", "F")) or not image.has_transparency_data:
        return opaque(image).copy()
    return image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")


def _width(square: Placement) -> int:
    return round(FACE_WIDTH * abs(square.step))


def _choose(squares: list[Placement], face: int | None, name: str) -> Placement:
    if not squares:
        raise ImageError(
            f"{name} shows no face that can be found. A face must show both eyes, and be at least 40 pixels and 2% of "
            "the photo's long side wide. Crop closer to it, or use another photo."
        )
    listed = "; ".join(
        f"{number}: {_width(square)} pixels wide at ({square(MIDDLE).real:.0f}, {square(MIDDLE).imag:.0f})"
        for number, square in enumerate(squares, 1)
    )
    if face is None:
        face = 1 + int(np.argmax([abs(square.step) for square in squares]))
        if len(squares) > 1:
            _log.warning(
                f"{name} shows {len(squares)} faces ({listed}). Editing the largest, number {face}. "
                "Choose another with face=N or --face N."
            )
    if not 1 <= face <= len(squares):
        raise ImageError(f"{name} has no face number {face}. Choose one of these, counted from the left ({listed}).")
    return squares[face - 1]
