"""Whatever a user gives `edit`, as the Result that the edit starts from."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from inference import faces
from inference.decoding import is_single
from inference.errors import InputError
from inference.generator import Generator
from inference.images import Source
from inference.result import Result


def original(
    generator: Generator,
    source: Result | Source | Iterable[Source],
    check: bool,
    align: bool,
    face: int | None,
    steps: int,
) -> tuple[Result, list[str]]:
    """What an edit starts from, and what errors call each image."""
    source = list(source) if isinstance(source, Iterator) and not is_single(source) else source
    if isinstance(source, list | tuple) and any(isinstance(item, Result) for item in source):
        raise InputError("Give one Result, not a list. To pick some of its images, index it: result[[0, 2]].")
    if isinstance(source, Result):
        if face is not None or (align and source.portraits is None):
            raise InputError("A Result cannot be aligned anew. Pass the photo itself, or the Result's full_size().")
        before = _own(generator, source)
    elif align:
        aligned, portraits = faces.align_all(source, generator.info.preprocessing, face)
        before = replace(_from_photos(generator, aligned, steps), portraits=portraits)
    elif (latents := generator.latents_in(source)) is not None:
        images = generator.decode(latents)
        before = Result(images, latents, [0] * len(images), {}, generator.info.id)
    else:
        before = _from_photos(generator, source, steps)
    if not len(before):
        raise InputError("There are no images to edit.")
    given = source if isinstance(source, list | tuple) else [source] * len(before)
    names = [os.fspath(x) if isinstance(x, str | os.PathLike) else f"Image {i}" for i, x in enumerate(given)]
    if before.photos is None or isinstance(source, Result):
        return before, names
    if check:
        generator.require_fit(before.images, before.latents, names)
    return replace(before, noise=generator.find_noise(before.images, before.latents)), names


def _own(generator: Generator, result: Result) -> Result:
    if result.generator != generator.info.id or result.images.shape[1:] != generator.shape:
        raise InputError("This Result comes from another generator. To edit its pictures here, pass its .images.")
    noise = generator.noise(result.noise, len(result))
    return replace(result, latents=generator.latents(result.latents), noise=noise)


def _from_photos(generator: Generator, source: Source | Iterable[Source], steps: int) -> Result:
    images = generator.info.preprocessing.load_all(source)
    latents = generator.encode(images, steps)
    return Result(images, latents, [0] * len(images), {}, generator.info.id, (), images, latents)
