"""Fills the templates. Users' names appear only in HTML, never in a chart, so the browser's fonts draw them."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from inference.images import Pixels, grid
from pipeline.report import charts, wording

LARGEST, LARGEST_LOSSLESS = 128, 64  # pixels along the side of one picture


def strip(images: Pixels) -> str:
    """[N, H, W, C] side by side, as a data URI."""
    side = images.shape[1]
    if side > LARGEST:
        # Skipping down to twice the final size is several times quicker than averaging every pixel.
        step = max(1, side // (2 * LARGEST))
        sheet = grid(images[:, ::step, ::step], len(images)).resize((len(images) * LARGEST, LARGEST), reducing_gap=1)
    else:
        sheet = grid(images, len(images))
    kind, file = "png" if side <= LARGEST_LOSSLESS else "jpeg", io.BytesIO()
    sheet.save(file, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def write(figures: Mapping[str, Any], pictures: Mapping[str, Any], path: Path) -> None:
    """Write the page for the evaluation stage's figures and pictures. The same input gives the same bytes."""
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {f.__name__: f for f in (wording.number, wording.percent, wording.trust, strip)}
    templates.tests["near_oracle"] = wording.near_oracle
    templates.globals |= {"charts": charts, "wording": wording, "LARGEST_LOSSLESS": LARGEST_LOSSLESS}
    page = templates.get_template("index.html").render(figures, pictures=pictures)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(page.encode())
