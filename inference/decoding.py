"""Files, bytes and arrays as upright, opaque, 8-bit PIL images."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from inference.errors import ImageError, needs

Pixels = NDArray[np.uint8]
Source = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]

MAX_PIXELS = 150_000_000
# Raster formats only: Pillow would hand an EPS file, whatever its name, to Ghostscript, which runs it.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
# Resampling and networks overshoot their range a little.
FLOAT_SLACK = 0.05

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."


def is_single(source: object) -> bool:
    """Whether this stands for one image, although it may be iterable."""
    if isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype.kind in "OU":
        return False
    if hasattr(source, "__array__"):
        return getattr(source, "ndim", None) != 1
    return isinstance(source, str | bytes | bytearray | memoryview) or hasattr(source, "read")


@contextmanager
def opened(source: Source) -> Iterator[Image.Image]:
    """The source as a PIL image, not yet decoded. A failure, here or in the block, is an ImageError that names it."""
    image = None
    try:
        image = _open(source)
        _check_size(*image.size)
        yield image
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise a dozen unrelated types on damaged files
        raise ImageError(f"Cannot use {_name(source)}: {_reason(error)}") from error
    finally:
        if image is not None and image is not source:
            image.__exit__(None, None, None)  # unlike close(), this leaves a caller's stream open


@cache
def _formats() -> tuple[str, ...]:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return FORMATS
    register_heif_opener()
    return *FORMATS, "HEIF"


def _open(source: Source) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser() if str(source).startswith("~/") else Path(source)
        if not path.is_file():  # also keeps a pipe from blocking for ever
            raise ImageError("it is not a file." if path.exists() else "there is no such file.")
        return Image.open(path, formats=_formats())
    if isinstance(source, bytes | bytearray | memoryview):
        return Image.open(io.BytesIO(source), formats=_formats())
    if hasattr(source, "__array__"):
        return _from_array(np.asarray(source))
    if hasattr(source, "read"):
        return Image.open(source, formats=_formats())
    raise ImageError("an image is a path, bytes, a PIL image or an array.")


def _name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        path = str(source)
        return path if len(path) <= 1000 else f"{path[:100]}..."
    if hasattr(source, "shape"):
        return f"the array of shape {tuple(source.shape)}"
    return str(getattr(source, "filename", "") or getattr(source, "name", "") or f"the {type(source).__name__} given")


def _reason(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        heic = "" if "HEIF" in _formats() else f" HEIC needs {needs('faces')}."
        return f"it is damaged or in none of the formats {', '.join(_formats())}. Convert it to PNG or JPEG.{heic}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror.lower()}."
    return f"its pixels cannot be read ({error})."


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError(_TOO_LARGE)
    if width * height == 0:
        raise ImageError("it has no pixels.")


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and not (array.ndim == 3 and 2 <= array.shape[2] <= 4):
        raise ImageError(
            "one image is [H, W], [H, W, C] with 1 to 4 channels, or [C, H, W] with 1 or 3. "
            "A batch is [N, H, W, C], also in greyscale."
        )
    _check_size(*array.shape[:2])
    return Image.fromarray(to_uint8(array))


def to_uint8(values: object) -> Pixels:
    """Scale an array to 0..255 from the range that its type and values imply."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise ImageError(f"pixels must be integers, floats or booleans, not {array.dtype}.")
    if array.dtype == np.uint8 or array.size == 0:
        return array.astype(np.uint8, copy=False)
    if array.dtype.kind == "b":
        return np.where(array, np.uint8(255), np.uint8(0))
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind == "f":
        # A float image that peaks just above 1 is an overshoot or a standardised tensor, not a black one in 0..255.
        for black, white, least in ((0, 1, -1), (-1, 1, -1), (0, 255, 8)):
            slack = FLOAT_SLACK * white
            if black - slack <= low and least <= high <= white + slack:
                scaled = (array.astype(np.float32) - black) * (255 / (white - black))
                return np.rint(scaled).clip(0, 255).astype(np.uint8)
    elif low >= 0 and high <= 65535:
        return (array >> 8 if high > 255 else array).astype(np.uint8)
    raise ImageError(
        f"the {array.dtype} pixel values run from {low:g} to {high:g}, which is no known range. "
        "Give uint8, uint16, or finite floats in 0..1, -1..1 or 0..255."
    )


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height as a viewer shows them."""
    # Pillow turns a TIFF by itself.
    turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if turned else image.size


def upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation. `ImageOps.exif_transpose` also rewrites the EXIF, and fails where that is odd."""
    image.load()
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def opaque(image: Image.Image) -> Image.Image:
    """Any mode as L or RGB. Transparent parts become white, or black where white would hide the whole drawing."""
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        values = np.asarray(image)
        grey = (values >> 8).astype(np.uint8) if image.mode.startswith("I;16") else to_uint8(values)
        if "transparency" in image.info:
            grey = np.dstack([grey, to_uint8(values != image.info["transparency"])])
        image = Image.fromarray(grey)
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    for background in ("white", "black"):
        flat = Image.new("RGB", layer.size, background)
        flat.paste(layer, mask=layer)
        if flat.getextrema() != ((255, 255),) * 3:
            break
    return flat
