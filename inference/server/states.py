"""What a client keeps between two edits, so that no server has to: a saved Result of one image."""

from dataclasses import replace

import numpy as np

from inference.bundle import GeneratorInfo
from inference.errors import InputError
from inference.images import Pixels
from inference.result import Result
from inference.seeds import expand

# Far beyond any real latent or noise, and far below where their squares overflow.
LARGEST_VALUE = 1e4
ADVICE = "Send one of an answer's `states` unchanged."


def largest(generator: GeneratorInfo) -> int:
    """Bytes of the image, the photo, float32 noise, two W+ codes, and the attributes."""
    picture = generator.preprocessing
    return 6 * picture.size**2 * picture.channels + 8 * max(1, generator.layers) * generator.latent_dim + (1 << 20)


def write(result: Result) -> bytes:
    """Without a full-size photo, which the client has already."""
    return replace(result, portraits=None).to_bytes()


def read(data: bytes) -> Result:
    """A client can make up any state, so nothing in it is trusted."""
    result = Result.load(data)
    if len(result) != 1 or result.portraits is not None:
        raise InputError(f"A state holds one image, and no full-size photo. {ADVICE}")
    for array in (result.latents, result.photo_latents, result.noise):
        if array is not None and not (array.dtype == np.float32 and (abs(array) <= LARGEST_VALUE).all()):
            raise InputError(f"The state holds numbers that no image has. {ADVICE}")
    expand(result.seeds, 1)
    return result


def require_from(state: Result, aligned: Pixels) -> None:
    """Pasted into another photo, an edit would leave a ghost of its own face. Machines may round differently."""
    photos = state.photos
    if photos is None or photos.shape != aligned.shape or abs(photos - aligned.astype(float)).mean() > 1:
        raise InputError("The state did not begin from this face. Send the same `image` and `face` as at first.")
