"""`lcg convert`: a pretrained generator alone as a bundle."""

from pathlib import Path

import torch
from torch import Tensor, nn

from inference import bundle
from inference.errors import InputError
from inference.images import Preprocessing
from pipeline import checkpoints, generators
from pipeline.data.shape import Shape
from pipeline.graphs import example_count, export_all
from pipeline.models.stylegan2 import Mapping


class _Truncated(nn.Module):
    """(normal noise, ψ) to latents. Each class has one more column of noise, and the largest of those chooses."""

    def __init__(self, mapping: Mapping) -> None:
        super().__init__()
        self.mapping = mapping

    def forward(self, noise: Tensor, truncation: Tensor) -> Tensor:
        mapping = self.mapping
        labels = noise[:, mapping.noise_dim :].argmax(1) if mapping.classes else None
        return mapping.w_avg + truncation * (mapping(noise[:, : mapping.noise_dim], labels) - mapping.w_avg)


def convert(checkpoint: str | Path, destination: str | Path) -> Shape:
    folder = Path(destination).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{destination} already exists. Give a new or empty folder, so that nothing is lost.")
    generator = generators.pretrained(checkpoints.load(checkpoint))
    random, count, noise_dim = torch.Generator().manual_seed(0), example_count(generator), 0
    graphs: generators.Graphs = {}
    if isinstance(generator, generators.StyleGAN):
        mapping = generator.network.mapping
        latents, noise_dim = mapping.sample(count, random), mapping.noise_dim + mapping.classes
        noise = torch.randn(count, noise_dim, generator=random)
        graphs[bundle.MAPPING] = generators.Graph(_Truncated(mapping), [noise], [torch.full((1, 1), 0.7)])
    else:
        latents = torch.randn(count, generator.latent_dim, generator=random) / 4
    info = generator.describe(Preprocessing(generator.size, generator.channels), noise_dim=noise_dim)
    bundle.Bundle(bundle.Manifest(generator=info), export_all(graphs | generator.graphs(latents))).write(folder)
    return generator.shape
