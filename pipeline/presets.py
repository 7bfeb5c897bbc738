"""The starting points that `lcg init` chooses between."""

from dataclasses import dataclass, field
from typing import Any

from pipeline.data.shape import Shape


@dataclass(frozen=True)
class Preset:
    """`minutes` is a whole run on two cores at `size`. `params` are what differs from the repository's params.yaml."""

    name: str
    size: int
    minutes: float
    params: dict[str, Any] = field(default_factory=dict)  # as in {"generator.steps": 6000}


SMALL = Preset("small greyscale, 32 px", size=32, minutes=6)
PHOTOS = Preset(
    "photos, 64 px",
    size=64,
    minutes=27,
    params={
        "generator.steps": 7500,
        "generator.batch_size": 32,
        "generator.latent_dim": 128,
        "generator.max_width": 128,
        "generator.jitter": 0.04,
        "generator.mirror": True,
        "generator.focus": 1.5,
        "generator.perceptual_network": "timm/resnet18.a1_in1k",
        "generator.adversarial": 0.1,
        "prior.steps": 1500,
        "prior.width": 256,
        "classifiers.steps": 500,
        "judge.jitter": 0.06,
        "evaluate.samples": 100,
        "evaluate.edits": 60,
    },
)

STYLEGAN_SMALL = Preset(
    "StyleGAN2, 32 px",
    size=32,
    minutes=9,
    params={
        "generator.steps": 4200,
        "generator.batch_size": 128,
        "generator.learning_rate": 0.006,
        "generator.width": 24,
        "generator.max_width": 96,
        "generator.jitter": 0.06,
        "encode.labelled": 50_000,
        "prior.width": 256,
        "classifiers.width": 256,
    },
)
STYLEGAN = Preset(
    "StyleGAN2, 64 px",
    size=64,
    minutes=12,
    params={
        "generator.steps": 2700,
        "generator.learning_rate": 0.006,
        "generator.max_width": 128,
        "generator.jitter": 0.03,
        "generator.mirror": True,
        "generator.perceptual_network": "timm/resnet18.a1_in1k",
        "encode.labelled": 24_000,
        "prior.steps": 1400,
        "prior.width": 256,
        "classifiers.steps": 800,
        "judge.jitter": 0.06,
        "evaluate.samples": 100,
        "evaluate.edits": 60,
    },
)
# Each picture takes a dozen passes of the U-Net, so the evaluation is small.
DIFFUSION = Preset(
    "Diffusion Autoencoder, 32 px",
    size=32,
    minutes=6,
    params={"evaluate.queries": 4, "evaluate.samples": 40, "evaluate.edits": 24},
)

# The part of a run that does not depend on the size of the images.
FIXED_MINUTES = 3
WITHOUT_BFLOAT16 = 2.5  # times as long, on a Zen 3 against a Zen 5


def choose(side: int, grey: bool, size: int | None = None) -> tuple[Preset, int]:
    """The preset and the size for images whose shorter side is usually `side`. Little is gained by enlarging them."""
    fitting = size or min(PHOTOS.size, max(8, 1 << (side * 3 // 4).bit_length()))
    return SMALL if grey and fitting <= SMALL.size else PHOTOS, fitting


def for_checkpoint(shape: Shape) -> Preset:
    return DIFFUSION if shape.kind == "diffae" else STYLEGAN_SMALL if shape.size <= STYLEGAN_SMALL.size else STYLEGAN


def minutes(preset: Preset, size: int) -> int:
    return round(FIXED_MINUTES + (preset.minutes - FIXED_MINUTES) * (size / preset.size) ** 2)
