"""What the `checkpoint` stage tells the others of a pretrained generator, without their loading it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from inference.errors import InputError
from pipeline.params import EncodeParams, Params

SHAPE, WEIGHTS = "shape.json", "weights"


@dataclass(frozen=True)
class Shape:
    kind: str
    size: int
    channels: int
    latent_dim: int

    def __str__(self) -> str:
        name = {"stylegan2": "StyleGAN2", "diffae": "Diffusion Autoencoder"}.get(self.kind, self.kind)
        colour = "greyscale" if self.channels == 1 else "colour"
        return f"a {name} that draws {self.size}x{self.size} {colour} images from {self.latent_dim}-dimensional latents"

    @classmethod
    def read(cls, folder: Path) -> Shape | None:
        """None for the built-in generator."""
        values = (folder / SHAPE).exists() and json.loads((folder / SHAPE).read_bytes())
        return cls(**values) if values else None


def samples(shape: Shape | None, params: EncodeParams) -> bool:
    """Whether the route is to sample and label."""
    return params.route == "sample" or (params.route == "auto" and shape is not None and shape.kind == "stylegan2")


def check_route(shape: Shape | None, params: Params) -> None:
    """Refuse, before any training, what this generator cannot do."""
    asked = params.encode
    if shape and shape.size < 8:
        raise InputError(f"The checkpoint is {shape}. The pipeline needs 8x8 or more.")
    if params.data.latents and shape is None:
        raise InputError("Latents need the generator that drew them. Give --checkpoint, or set generator.checkpoint.")
    if params.data.latents and (asked.route != "auto" or asked.refine_steps):
        raise InputError("With latents for data, nothing is encoded. Give the section `encode` its defaults.")
    if (shape is None or shape.kind != "stylegan2") and (asked.route == "sample" or asked.refine_steps):
        key = "encode.route: sample" if asked.route == "sample" else "encode.refine_steps"
        raise InputError(f"`{key}` needs a StyleGAN2 in generator.checkpoint. Set one, or take the default.")
    if samples(shape, asked) and asked.refine_steps:
        raise InputError("encode.refine_steps refines the dataset's latents, which only `encode.route: invert` uses.")
