"""The one way from a user's picture to the generator's pixels, shared by training and editing."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import ExifTags, Image

from inference.decoding import Pixels, Source, is_single, opaque, opened, to_uint8, upright, upright_size
from inference.errors import ImageError, InputError

__all__ = ["Pixels", "Preprocessing", "Source", "grid", "to_pil"]

Box = tuple[float, float, float, float]

SOFTWARE = "latent-guidance"
# With this many decoded pixels per output pixel, the shortcuts for large images move a result by a few levels.
OVERSAMPLING = 4


@dataclass(frozen=True)
class Preprocessing:
    """Turn upright, cut out `crop`, make square by `fit`, and resize to `size`.

    `frame` is the (width, height) of the images that `crop` was measured on. On an image of another size the box
    scales along, so that it frames the same part. Without a frame the box is in each image's own pixels.
    """

    size: int
    channels: int = 3
    crop: tuple[int, int, int, int] | None = None
    fit: Literal["crop", "pad"] = "crop"
    frame: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for field in ("crop", "frame"):  # JSON gives lists
            if (value := getattr(self, field)) is not None:
                object.__setattr__(self, field, tuple(value))
        if self.size < 1 or self.channels not in (1, 3) or self.fit not in ("crop", "pad"):
            raise InputError(f"{self} needs a positive size, 1 or 3 channels, and the fit 'crop' or 'pad'.")
        if self.crop is not None:
            if len(self.crop) != 4 or not (0 <= self.crop[0] < self.crop[2] and 0 <= self.crop[1] < self.crop[3]):
                raise InputError(f"The crop {self.crop} is not a box. Give (left, top, right, bottom) in pixels.")
            if self.frame and (self.crop[2] > self.frame[0] or self.crop[3] > self.frame[1]):
                raise InputError(
                    f"The crop {self.crop} reaches outside the images, which are {self.frame[0]}x{self.frame[1]}. "
                    "Give (left, top, right, bottom) in pixels of the original images."
                )

    def load(self, source: Source, *, original: bool = False) -> Pixels:
        """One image as uint8 [H, W, C].

        An image at the generator's size counts as already cropped, unless `original` says that it is not.
        """
        with opened(source) as image:
            width, height = upright_size(image)
            ready = not original and self._is_ready(image, is_array=hasattr(source, "__array__"))
            left, top, right, bottom = self.box(width, height, None if ready else self.crop)
            scale = self.size / max(right - left, bottom - top)
            shape = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
            # Decoding at a reduced scale changes the image object, which must not happen to the caller's.
            picture = upright(image if image is source else _drafted(image, scale * OVERSAMPLING))
            x, y = picture.width / width, picture.height / height
            picture = _resized(picture, (left * x, top * y, right * x, bottom * y), shape)
            pixels = np.atleast_3d(np.array(picture.convert("L" if self.channels == 1 else "RGB")))
        return _padded(pixels, self.size)

    def load_all(self, sources: Source | Iterable[Source]) -> Pixels:
        """One image, several, or a 4-D array, as uint8 [N, H, W, C]."""
        if getattr(sources, "ndim", None) == 4:
            # The range of floats is told from the whole batch: a bright image in -1..1 has no negative value.
            sources = list(to_uint8(sources))
        if is_single(sources) or isinstance(sources, Mapping) or not isinstance(sources, Iterable):
            return self.load(sources)[None]  # type: ignore[arg-type]
        images = []
        for index, source in enumerate(sources):
            try:
                images.append(self.load(source))  # type: ignore[arg-type]
            except ImageError as error:
                raise ImageError(f"Image {index}: {error}") from error
        return np.stack(images) if images else np.empty((0, self.size, self.size, self.channels), np.uint8)

    def _is_ready(self, image: Image.Image, is_array: bool) -> bool:
        if self.crop is None or image.size != (self.size, self.size):
            return False
        # When the originals have the generator's size too, only its form tells an output from an original.
        return self.frame != image.size or is_array or image.getexif().get(ExifTags.Base.Software) == SOFTWARE

    def box(self, width: int, height: int, crop: Box | None) -> Box:
        """The part of an upright image that is kept."""
        if crop and self.frame:
            scale = min(width / self.frame[0], height / self.frame[1])
            x, y = (width - scale * self.frame[0]) / 2, (height - scale * self.frame[1]) / 2
            crop = x + scale * crop[0], y + scale * crop[1], x + scale * crop[2], y + scale * crop[3]
        elif crop and (crop[2] > width or crop[3] > height):
            raise ImageError(f"it is {width}x{height}, too small for the crop {crop}. Use an uncropped original.")
        left, top, right, bottom = crop or (0, 0, width, height)
        if self.fit == "pad":
            return left, top, right, bottom
        side = min(right - left, bottom - top)
        left, top = left + (right - left - side) // 2, top + (bottom - top - side) // 2
        return left, top, left + side, top + side


def _drafted(image: Image.Image, scale: float) -> Image.Image:
    """Let a JPEG decode at as little as an eighth of its size, but no less than `scale`."""
    draft = image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    if draft is None or draft[1][2:] == image.size:
        return image
    # The last row and column hold only part of a block, which would shift the picture.
    return image.resize(image.size, Image.Resampling.BICUBIC, box=draft[1])


def _resized(image: Image.Image, box: Box, shape: tuple[int, int]) -> Image.Image:
    # Cutting first keeps what lies outside the box from bleeding in through the filter.
    left, top = max(0, math.floor(box[0])), max(0, math.floor(box[1]))
    right, bottom = min(image.width, math.ceil(box[2])), min(image.height, math.ceil(box[3]))
    inner = max(0, box[0] - left), max(0, box[1] - top), min(box[2], right) - left, min(box[3], bottom) - top
    part = opaque(image).crop((left, top, right, bottom))
    return part.resize(shape, Image.Resampling.LANCZOS, box=inner, reducing_gap=OVERSAMPLING)


def _padded(pixels: Pixels, size: int) -> Pixels:
    """Centre on a square of the border's usual colour, so that a plain background simply continues."""
    height, width, channels = pixels.shape
    if height == width == size:
        return pixels
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = np.full((size, size, channels), np.median(border, axis=0), np.uint8)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square


def to_pil(image: Pixels) -> Image.Image:
    """A uint8 [H, W, C] output as a PIL image. It and the files saved from it name this software in their EXIF."""
    picture = Image.fromarray(image[..., 0] if image.ndim == 3 and image.shape[-1] == 1 else image)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE
    picture.info["exif"] = exif.tobytes()
    picture.encoderinfo = {"exif": picture.info["exif"]}
    return picture


def grid(images: Iterable[Pixels], columns: int | None = None) -> Image.Image:
    """Images of one shape side by side, row by row; near to square unless `columns` is given."""
    tiles = [np.atleast_3d(image) for image in images]
    if not tiles or (columns is not None and columns < 1):
        raise InputError(f"A grid needs at least one image and one column; got {len(tiles)} and {columns}.")
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    height, width, channels = tiles[0].shape
    sheet = np.zeros((math.ceil(len(tiles) / columns) * height, columns * width, channels), np.uint8)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        sheet[row * height : (row + 1) * height, column * width : (column + 1) * width] = tile
    return to_pil(sheet)
