"""Requests as calls of the engine, and its results as answers. The engine is only ever given bytes, never a path."""

import base64
import io
from dataclasses import replace
from functools import partial

from starlette.exceptions import HTTPException

from inference import faces, seeds
from inference.backends.job import GPU_PIXELS
from inference.bundle import DECODER
from inference.decoding import opened
from inference.engine import Engine
from inference.errors import InputError, QueryError
from inference.result import Result, png
from inference.server import states
from inference.server.limits import Limits
from inference.server.schemas import ComposeRequest, EditRequest, Pictures
from inference.server.worker import Job
from inference.syntax import as_text

# From this many pixels up, decoding is most of the work on a CPU. A batch gains little, and rounds differently.
BATCH_PIXELS = 1 << 16


def batch_size(engine: Engine) -> int:
    pixels = BATCH_PIXELS if engine.placements[DECODER].device == "cpu" else GPU_PIXELS
    return pixels // engine.manifest.generator.preprocessing.size**2


def compose(engine: Engine, limits: Limits, body: ComposeRequest) -> Job:
    query, options = _query(body, limits), body.options("num_images")
    chosen = seeds.expand(body.seed, body.num_images)
    if len(chosen) > (most := limits.images_of(engine.manifest.generator.preprocessing.size)):
        raise InputError(f"There are {len(chosen):,} seeds, and one request may have {most} images.")
    return Job(lambda together: engine.compose(query, seed=together, **options), chosen, (query, repr(options)))


def edit(engine: Engine, limits: Limits, body: EditRequest) -> Job:
    is_aligned = body.align or body.face is not None
    if body.image is None and body.state is None:
        raise InputError("Give `image`, a picture's file in base64, or `state`, from an earlier answer.")
    if body.full_size and not (is_aligned and body.image is not None):
        raise InputError("`full_size` needs the photo as `image`, with `align` or `face`.")
    if body.image is not None and body.state is not None and not body.full_size:
        raise InputError("Give `image` or `state`. Both together are only for `full_size`.")
    if len(body.image or b"") > limits.upload_bytes:
        raise HTTPException(413, f"The image is over the limit of {limits.upload_bytes:,} bytes. Scale it down.")
    return Job(partial(_edited, engine, limits, body, _query(body, limits)))


def _query(body: ComposeRequest | EditRequest, limits: Limits) -> str:
    if len(text := as_text(body.query)) > limits.query_length:
        raise QueryError(f"The query has {len(text):,} characters, and the limit is {limits.query_length:,}.")
    return text


def _edited(engine: Engine, limits: Limits, body: EditRequest, query: str, _: list[int]) -> Result:
    options = body.options("image", "state", "full_size", "align", "face")
    upload = io.BytesIO(body.image or b"")
    upload.name = "the image"  # for errors
    if body.image is not None:
        with opened(upload) as header:
            pixels = header.width * header.height
        if pixels > limits.upload_pixels:
            raise HTTPException(413, f"The image is over the limit of {limits.upload_pixels:,} pixels. Scale it down.")
    if body.state is None:
        result = engine.edit(upload, query, align=body.align, face=body.face, seed=body.seed, **options)
        return result if body.full_size else replace(result, portraits=None)
    before = states.read(body.state)
    if body.full_size:
        aligned, portraits = faces.align_all(upload, engine.manifest.generator.preprocessing, body.face)
        states.require_from(before, aligned)
        before = replace(before, portraits=portraits)
    return engine.edit(before, query, seed=body.seed, **options)


def answer(result: Result, include_states: bool) -> str:
    """As JSON."""
    return Pictures(
        images=[_text(png(picture)) for picture in result.full_size()],
        seeds=result.seeds,
        attributes={name: values.tolist() for name, values in result.attributes.items()},
        states=[_text(states.write(one)) for one in result] if include_states else None,
    ).model_dump_json(exclude_none=True)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
