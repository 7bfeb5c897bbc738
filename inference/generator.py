"""A bundle's generator, a class for each kind: images to latents and back, in batches that bound the memory."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inference import ddim, inversion, photos, seeds
from inference.arrays import as_finite, read_array
from inference.backends import Graph
from inference.bundle import DECODER, ENCODER, MANIFEST, REFINER, GeneratorInfo
from inference.classifier import Floats
from inference.errors import BundleError, ImageError, InputError
from inference.images import Pixels

# The move, in deviations of the latents, that halves the differences between a photo's layers.
HALF_FADED = 0.55


def single(latents: Floats) -> Floats:
    """[N, D]: what the prior and the classifiers read. Of W+ codes [N, L, D], that is the mean of the layers."""
    return latents if latents.ndim == 2 else latents.mean(1)


def moved_to(latents: Floats, targets: Floats) -> Floats:
    """The latents, changed so that `single` gives `targets`. Every layer of a W+ code makes the same move."""
    return targets if latents.ndim == 2 else latents + (targets - single(latents))[:, None]


def faded(latents: Floats, photo_latents: Floats, unit: float) -> Floats:
    """Edited latents of photos. How a W+ code's layers differ suits the old picture, so it fades as they leave it."""
    if latents.ndim == 2:
        return latents
    now, start = single(latents)[:, None], single(photo_latents)[:, None]
    distance = np.square(now - start).mean(2, keepdims=True) / (HALF_FADED * unit) ** 2
    return np.asarray(now + (photo_latents - start) / (1 + distance))


class Generator:
    """The built-in one, for which a latent [D] says everything."""

    def __init__(self, info: GeneratorInfo, load: Callable[[str], Graph]) -> None:
        self.info = info
        self.shape = info.preprocessing.size, info.preprocessing.size, info.preprocessing.channels
        self.latent_shapes: list[tuple[int, ...]] = [(info.latent_dim,)]
        self.image_bytes = math.prod(self.shape)  # that each image adds to a Result
        self.graphs = {name: load(name) for name in self._files()}

    @staticmethod
    def of(info: GeneratorInfo, load: Callable[[str], Graph]) -> Generator:
        return {"built-in": Generator, "stylegan2": StyleGAN2, "diffae": DiffusionAutoencoder}[info.kind](info, load)

    def _files(self) -> Sequence[str]:
        return DECODER, ENCODER

    def latents(self, given: ArrayLike) -> Floats:
        """What a user gave as latents, as float32 with a row for each image."""
        latents = as_finite(given, "latents", 2)
        if latents.shape[1:] not in self.latent_shapes:
            taken = " or ".join(f"[N, {', '.join(map(str, shape))}]" for shape in self.latent_shapes)
            raise InputError(f"The latents have the shape {latents.shape}. This generator takes {taken}.")
        return latents

    def latents_in(self, source: Any) -> Floats | None:
        """The latents that something to edit stands for, or None for pictures. An array [N, D] could be either."""
        if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".npy"):
            return self.latents(read_array(source))
        is_codes = getattr(source, "ndim", 0) == 3 and tuple(source.shape[1:]) in self.latent_shapes
        return self.latents(source) if is_codes and np.asarray(source).dtype.kind == "f" else None

    def noise(self, given: ArrayLike | None, count: int) -> Floats | None:
        """What a user gave as the stochastic codes of `count` images."""
        if given is not None:
            raise InputError("Only a Diffusion Autoencoder takes noise. This generator needs the latents alone.")
        return None

    def draw_noise(self, image_seeds: Sequence[int]) -> Floats | None:
        return None

    def find_noise(self, images: Pixels, latents: Floats) -> Floats | None:
        return None

    def decode(self, latents: Floats, noise: Floats | None = None, steps: int | None = None) -> Pixels:
        images = np.empty((len(latents), *self.shape), np.uint8)
        return self._batched(
            DECODER,
            lambda rows: photos.as_pixels(self._draw(latents[rows], None if noise is None else noise[rows], steps)),
            images,
        )

    def _draw(self, latents: Floats, noise: Floats | None, steps: int | None) -> Floats:
        if steps is not None:
            raise InputError("Only a Diffusion Autoencoder takes num_inference_steps. This generator decodes in one.")
        return self.graphs[DECODER](latents)

    def encode(self, images: Pixels, steps: int | None = None) -> Floats:
        steps = steps if steps is None else seeds.whole_number("refine_steps", steps, 0, 10_000)
        latents = np.empty((len(images), *self.latent_shapes[-1]), np.float32)
        return self._batched(ENCODER, lambda rows: self._read(photos.as_floats(images[rows]), steps), latents)

    def _read(self, images: Floats, steps: int | None) -> Floats:
        if steps:
            raise InputError("Only a pretrained StyleGAN2 takes refine_steps. This generator encodes in one pass.")
        return self.graphs[ENCODER](images)

    def require_fit(self, images: Pixels, latents: Floats, names: list[str]) -> None:
        """Judged by one latent alone, since W+ and a stochastic code can rebuild almost any picture."""
        if self.info.largest_misfit is None:
            return
        misfit = photos.misfit(images, self.decode(single(latents)))
        if len(strangers := np.flatnonzero(misfit > self.info.largest_misfit)):
            first, more = strangers[0], f" The same goes for {len(strangers) - 1} more." if len(strangers) > 1 else ""
            raise ImageError(
                f"{names[first]} is unlike the generator's training images. It probably shows another subject, or is "
                f"cropped, aligned or coloured differently: its reconstruction has a misfit of {misfit[first]:.2f}, "
                f"held-out images' {self.info.typical_misfit:.2f}, and the limit is {self.info.largest_misfit:.2f}."
                + more
                + (" For a face in an ordinary photo, use align=True or --align." if self.shape[2] == 3 else "")
            )

    def _batched(self, graph: str, run: Callable[[slice], NDArray[Any]], outputs: NDArray[Any]) -> NDArray[Any]:
        size = self.graphs[graph].batch_size if graph in self.graphs else 1
        for start in range(0, len(outputs), size):
            batch = run(slice(start, start + size))
            if batch.shape[1:] != outputs.shape[1:]:
                raise BundleError(
                    f"The bundle's {MANIFEST} is damaged: it expects {outputs.shape[1:]} of the generator, "
                    f"not {batch.shape[1:]}."
                )
            outputs[start : start + size] = batch
        return outputs


class StyleGAN2(Generator):
    """It also takes a latent for each layer (W+), and photos encode to those."""

    def __init__(self, info: GeneratorInfo, load: Callable[[str], Graph]) -> None:
        super().__init__(info, load)
        self.latent_shapes.append((info.layers, info.latent_dim))

    def _files(self) -> Sequence[str]:
        return [DECODER] if self.info.noise_dim else [DECODER, ENCODER, REFINER]

    def _codes(self, latents: Floats) -> Floats:
        return latents if latents.ndim == 3 else latents[:, None].repeat(self.info.layers, 1)

    def _draw(self, latents: Floats, noise: Floats | None, steps: int | None) -> Floats:
        return super()._draw(self._codes(latents), noise, steps)

    def _read(self, images: Floats, steps: int | None) -> Floats:
        if ENCODER not in self.graphs:
            raise BundleError(
                "This bundle has no encoder, since a StyleGAN2 checkpoint holds none. `lcg init --checkpoint` makes "
                "a project that trains one."
            )
        steps = inversion.default_steps(self.shape[0]) if steps is None else steps
        codes = self._codes(self.graphs[ENCODER](images))
        return inversion.descend(partial(self.graphs[REFINER], images), codes, steps, inversion.APART)


class DiffusionAutoencoder(Generator):
    """The latent says what an image shows, and its stochastic code x_T [C, H, W] holds the rest."""

    def __init__(self, info: GeneratorInfo, load: Callable[[str], Graph]) -> None:
        super().__init__(info, load)
        self.image_bytes *= 5
        self._noise_shape = self.shape[2], self.shape[0], self.shape[1]

    def noise(self, given: ArrayLike | None, count: int) -> Floats | None:
        noise = None if given is None else as_finite(given, "stochastic codes", 4)
        if noise is not None and noise.shape != (count, *self._noise_shape):
            raise InputError(f"The noise is {noise.shape}, and these latents take {(count, *self._noise_shape)}.")
        return noise

    def draw_noise(self, image_seeds: Sequence[int]) -> Floats:
        return seeds.stochastic_codes(image_seeds, self._noise_shape)

    def find_noise(self, images: Pixels, latents: Floats) -> Floats:
        """Inversion amplifies the U-Net's rounding, which in half precision would outweigh the solver's error."""

        def invert(rows: slice) -> Floats:
            pictures = photos.as_floats(images[rows])
            return ddim.invert(self.graphs[DECODER].precise, pictures, latents[rows], timesteps=self.info.timesteps)

        return self._batched(DECODER, invert, np.empty((len(images), *self._noise_shape), np.float32))

    def _draw(self, latents: Floats, noise: Floats | None, steps: int | None) -> Floats:
        noise = self.draw_noise([0] * len(latents)) if noise is None else noise
        return ddim.decode(self.graphs[DECODER], noise, latents, steps, self.info.timesteps)
