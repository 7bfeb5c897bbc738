"""A bundle's generator: images to latents and back, in batches that bound the memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inference import photos
from inference.backends import Graph
from inference.bundle import DECODER, ENCODER, MANIFEST, GeneratorInfo
from inference.classifier import Floats
from inference.errors import BundleError, ImageError, InputError
from inference.images import Pixels

# Pixels in one run of a network. Larger batches fall out of the CPU's cache, and gain nothing.
BATCH_PIXELS = 1 << 15


class Generator:
    def __init__(self, info: GeneratorInfo, load: Callable[[str], Graph]) -> None:
        self.info = info
        self.shape = info.preprocessing.size, info.preprocessing.size, info.preprocessing.channels
        self._decoder, self._encoder = load(DECODER), load(ENCODER)

    def latents(self, given: ArrayLike) -> Floats:
        """What a user gave as latents, as float32 [N, D]."""
        try:
            with np.errstate(over="ignore"):
                latents = np.array(given, np.float32, ndmin=2, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"Latents are an array of numbers, not {type(given).__name__}.") from error
        if latents.shape[1:] != (self.info.latent_dim,):
            raise InputError(
                f"The latents have the shape {latents.shape}. This generator takes [N, {self.info.latent_dim}]."
            )
        if not np.isfinite(latents).all():
            raise InputError("The latents hold NaN or infinity.")
        return latents

    def decode(self, latents: Floats) -> Pixels:
        images = np.empty((len(latents), *self.shape), np.uint8)
        return self._batched(lambda batch: photos.as_pixels(self._decoder(batch)), latents, images)

    def encode(self, images: Pixels) -> Floats:
        latents = np.empty((len(images), self.info.latent_dim), np.float32)
        return self._batched(lambda batch: self._encoder(photos.as_floats(batch)), images, latents)

    def require_fit(self, images: Pixels, reconstructions: Pixels, names: list[str]) -> None:
        misfit = photos.misfit(images, reconstructions)
        if len(strangers := np.flatnonzero(misfit > self.info.largest_misfit)):
            first, more = strangers[0], f" The same goes for {len(strangers) - 1} more." if len(strangers) > 1 else ""
            raise ImageError(
                f"{names[first]} is unlike the generator's training images. It probably shows another subject, or is "
                f"cropped, aligned or coloured differently: its reconstruction has a misfit of {misfit[first]:.2f}, "
                f"held-out images' {self.info.typical_misfit:.2f}, and the limit is {self.info.largest_misfit:.2f}."
                + more
            )

    def _batched(self, run: Callable[[Any], NDArray[Any]], inputs: NDArray[Any], outputs: NDArray[Any]) -> NDArray[Any]:
        size = max(1, BATCH_PIXELS // (self.shape[0] * self.shape[1]))
        for start in range(0, len(inputs), size):
            batch = run(inputs[start : start + size])
            if batch.shape[1:] != outputs.shape[1:]:
                raise BundleError(
                    f"The bundle's {MANIFEST} is damaged: it expects {outputs.shape[1:]} of the generator, "
                    f"not {batch.shape[1:]}."
                )
            outputs[start : start + size] = batch
        return outputs
