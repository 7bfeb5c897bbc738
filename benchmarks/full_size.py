"""Full-size networks with seeded random weights, and bundles of them. Each bundle is built once, and kept."""

import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from inference import bundle
from inference.attribute import Attribute
from inference.classifier import Classifier
from inference.images import Preprocessing
from inference.model import with_readings
from inference.prior import Space
from pipeline import generators, paths
from pipeline.graphs import export_all
from pipeline.models.autoencoder import LARGEST_INPUT, widths_for
from pipeline.models.denoiser import Denoiser
from pipeline.models.diffae import DiffusionAutoencoder
from pipeline.models.inverter import Inverter
from pipeline.models.stylegan2 import StyleGAN2
from pipeline.params import Params

FOLDER = paths.CACHE / "benchmarks"
DIM, ATTRIBUTES, PRIOR_WIDTH = 512, 40, 512
CONTRAST = 0.5  # the standard deviation of photographs in −1…1
QUERY = "a0 & ~a1 & a2 & a3 & ~a4"
VARIANCES = np.geomspace(1, 0.01, DIM) / np.geomspace(1, 0.01, DIM).mean()
# The official FFHQ configurations: channels times resolution, up to 512 channels. The smallest is the built-in size.
CHANNEL_BASE = {1024: 32768, 256: 16384, 64: 1024}


def stylegan2(size: int) -> generators.StyleGAN:
    torch.manual_seed(0)
    widths = [min(512, CHANNEL_BASE[size] >> level) for level in range(2, size.bit_length())]
    synthesis = {"latent_dim": DIM, "widths": widths, "channels": 3, "clamp": 256}
    network = StyleGAN2({"noise_dim": DIM, "widths": [DIM]}, synthesis).eval().requires_grad_(False)
    for layer in (*network.synthesis.ups, *network.synthesis.layers):  # left at zero, a compiler would drop these
        layer.noise_strength.fill_(0.1)
        layer.bias.normal_(std=0.1)
    deviation = network.synthesis(torch.randn(1, DIM)).std()
    for layer in network.synthesis.to_image:  # a flat or a clipped picture would flatter the PSNR
        layer.weight.mul_(CONTRAST / deviation)
    inverter = Inverter(3, DIM, widths_for(min(size, LARGEST_INPUT), 16, 256), network.synthesis.num_ws)
    return generators.StyleGAN(network, inverter.eval().requires_grad_(False))


def checkpoint(size: int) -> bytes:
    """The StyleGAN2 as NVIDIA's .pkl, written by the tests' code."""
    files = runpy.run_path(str(Path(__file__).parents[1] / "tests/checkpoint_files.py"))
    return files["pickled"]({"G_ema": files["nvidia"](stylegan2(size).network)})


def diffusion_autoencoder() -> generators.Diffusion:
    torch.manual_seed(0)
    widths = [128, 128, 256, 256, 512, 512]
    unet = {"stem": 128, "time_dim": 512, "widths": widths, "blocks": 2, "attention": [16]}
    encoder = {"encoder_widths": [*widths, 512], "encoder_blocks": 2, "encoder_attention": [16]}
    network = DiffusionAutoencoder(size=256, channels=3, latent_dim=DIM, **unet, **encoder)
    return generators.Diffusion(network.eval().requires_grad_(False))


def _attribute(name: str, random: np.random.Generator, width: int) -> tuple[Attribute, bytes]:
    """An MLP, the costlier kind, that says yes to about half of the latents."""
    direction = 4 * random.standard_normal(DIM) / DIM**0.5
    linear = Classifier.linear(np.stack([0 * direction, direction], 1), np.zeros(2))
    hidden = random.standard_normal((DIM, width)) / DIM**0.5, np.zeros(width), random.normal(0, 0.03, (width, 2))
    best = Classifier(linear.weight, linear.bias, *(array.astype(np.float32) for array in hidden))
    kind = {"kind": "binary", "classes": ("no", "yes"), "margins": (1.0, 1.0), "model": "mlp", "metric": "accuracy"}
    attribute = Attribute(name=name, labelled=0, score=1, constant_score=0.5, usable=True, **kind)
    return attribute, bundle.pack(best=best, linear=linear)


def built(name: str, make: Callable[[], generators.Generator]) -> Path:
    """A bundle of the generator, with a prior of Gaussian latents and 40 attributes."""
    if (FOLDER / name).exists():
        return FOLDER / name
    generator, defaults, random = make(), Params(), np.random.default_rng(0)
    denoiser = Denoiser(DIM, PRIOR_WIDTH, defaults.prior.depth).requires_grad_(False)
    denoiser.variances.copy_(torch.from_numpy(VARIANCES))
    denoiser.last.weight.normal_(std=1e-3)
    denoiser.last.bias.normal_(std=1e-3)
    sigmas = np.geomspace(0.01, 100, 25)
    arrays = np.zeros(DIM), np.eye(DIM), VARIANCES, sigmas, 1 / (1 / VARIANCES + 1 / sigmas[:, None] ** 2), DIM**0.5 + 4
    anchors = (VARIANCES**0.5 * random.standard_normal((defaults.prior.anchors, DIM))).astype(np.float16)
    latents = torch.from_numpy(anchors[:2]).float()
    prior = {bundle.DENOISER: generators.Graph(denoiser, [latents], [torch.ones(1, 1)])}
    files = export_all(generator.graphs(latents) | prior)
    files[bundle.PRIOR] = bundle.pack(space=Space(*(np.array(x, np.float32) for x in arrays)), anchors=anchors)
    attributes = [_attribute(f"a{index}", random, defaults.classifiers.width) for index in range(ATTRIBUTES)]
    files |= {bundle.attribute_file(attribute.name): data for attribute, data in attributes}
    # Limits that any photo passes, so that an edit's time includes the test for strangers.
    info = generator.describe(Preprocessing(generator.size, generator.channels), typical_misfit=1.0, largest_misfit=9.0)
    manifest = bundle.Manifest(generator=info, attributes=tuple(a for a, _ in attributes))
    with_readings(bundle.Bundle(manifest, files)).write(FOLDER / name)
    return FOLDER / name
