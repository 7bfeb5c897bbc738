"""One seed, and one random stream, for each image."""

import hashlib
import itertools
import operator
import secrets
from collections.abc import Iterator, Sequence
from typing import TypeGuard

import numpy as np

from inference.classifier import Floats
from inference.errors import InputError

Seed = int | Sequence[int] | None
# An image's seed, and which attempt at that image this is.
Key = tuple[int, int]
MAX_IMAGES = 10_000_000


def whole_number(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r:.60}.")
    return operator.index(value)


def _is_sequence(seed: object) -> TypeGuard[Sequence[int]]:
    if isinstance(seed, np.ndarray):
        return seed.ndim > 0
    return isinstance(seed, Sequence) and not isinstance(seed, str | bytes)


def count(num_images: object, seed: Seed = None) -> int:
    """How many images are asked for. A sequence of seeds asks for one each."""
    wanted = whole_number("num_images", num_images, 1, MAX_IMAGES)
    if not _is_sequence(seed):
        return wanted
    if not len(seed) or wanted not in (1, len(seed)):
        raise InputError(f"There are {len(seed)} seeds for {wanted} images. Give one seed, or one for each image.")
    return whole_number("The number of seeds", len(seed), 1, MAX_IMAGES)


def stream(seed: int | None) -> Iterator[int]:
    """`seed`, then 48-bit hashes of it, which JavaScript and spreadsheets hold exactly."""
    first = secrets.randbits(48) if seed is None else whole_number("seed", seed, 0, 2**63 - 1)
    hashes = (hashlib.blake2b(f"{first}/{index}".encode(), digest_size=6).digest() for index in itertools.count(1))
    return itertools.chain([first], map(int.from_bytes, hashes))


def expand(seed: Seed, num_images: int) -> list[int]:
    """One seed for each image. A sequence is kept as it is."""
    wanted = count(num_images, seed)
    if not _is_sequence(seed):
        return list(itertools.islice(stream(seed), wanted))  # type: ignore[arg-type]
    return [whole_number("A seed", one, 0, 2**63 - 1) for one in seed]


def normal(keys: Sequence[Key], steps: int, dim: int) -> Floats:
    """[steps, N, dim] standard normal numbers. Each image's depend on its key alone."""
    noise = np.empty((len(keys), steps, dim), np.float32)
    for row, (seed, attempt) in zip(noise, keys, strict=True):
        np.random.Generator(np.random.PCG64(seed + (attempt << 64))).standard_normal(dtype=np.float32, out=row)
    return noise.transpose(1, 0, 2)


def stochastic_codes(image_seeds: Sequence[int], shape: tuple[int, int, int]) -> Floats:
    """A Diffusion Autoencoder's x_T [N, C, H, W], from a stream of each seed that no attempt at a latent reaches."""
    return normal([(seed, 2**32) for seed in image_seeds], 1, int(np.prod(shape))).reshape(-1, *shape)
