"""Each kind of generator behind the one interface that the stages use. Images are [N, C, H, W] in −1…1."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from inference import bundle, ddim, seeds
from inference.bundle import GeneratorInfo, GeneratorKind
from inference.classifier import Floats
from inference.images import Preprocessing
from inference.inversion import TOGETHER, descend
from pipeline.data.shape import Shape
from pipeline.models import saving
from pipeline.models.autoencoder import Autoencoder
from pipeline.models.diffae import DiffusionAutoencoder
from pipeline.models.inverter import Inverter, Refiner
from pipeline.models.stylegan2 import StyleGAN2


class Graph(NamedTuple):
    """A network to export, and example inputs: those with a row for each image, then the rest."""

    network: nn.Module
    batched: Sequence[Tensor]
    fixed: Sequence[Tensor] = ()


Graphs = dict[str, Graph]


class Generator(ABC):
    kind: ClassVar[GeneratorKind]
    network: nn.Module
    size: int
    channels: int
    latent_dim: int
    passes: ClassVar[int] = 1  # of the network, to decode an image

    @property
    def shape(self) -> Shape:
        return Shape(self.kind, self.size, self.channels, self.latent_dim)

    @abstractmethod
    def encode(self, images: Tensor) -> Tensor:
        """Latents [N, D]."""

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor:
        """What the latents [N, D] alone say of their images."""

    @abstractmethod
    def graphs(self, latents: Tensor) -> Graphs:
        """The image networks that a bundle needs, with inputs made from `latents`."""

    def to(self, device: str) -> None:
        self.network.to(device)

    def save(self, folder: Path) -> None:
        saving.save(self.network, folder / self.kind)

    def describe(self, preprocessing: Preprocessing, **more: Any) -> GeneratorInfo:
        digest = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return GeneratorInfo(
            id=digest.hexdigest(), kind=self.kind, latent_dim=self.latent_dim, preprocessing=preprocessing, **more
        )


class BuiltIn(Generator):
    kind = "built-in"
    network: Autoencoder

    def __init__(self, network: Autoencoder) -> None:
        self.network, drawn = network, network.synthesis
        self.size, self.channels, self.latent_dim = drawn.size, drawn.channels, drawn.latent_dim

    def encode(self, images: Tensor) -> Tensor:
        return self.network.encoder(images)

    def decode(self, latents: Tensor) -> Tensor:
        return self.network.synthesis(latents)

    def graphs(self, latents: Tensor) -> Graphs:
        return {
            bundle.DECODER: Graph(self.network.synthesis, [latents]),
            bundle.ENCODER: Graph(self.network.encoder, [self.decode(latents).clamp(-1, 1)]),
        }

    def save(self, folder: Path) -> None:
        saving.save(self.network, folder)


class StyleGAN(Generator):
    """Its checkpoint has no encoder, so `inverter` is None until one is trained."""

    kind = "stylegan2"
    network: StyleGAN2

    def __init__(self, network: StyleGAN2, inverter: Inverter | None = None) -> None:
        self.network, self.inverter = network, inverter
        self.size, self.channels, self.latent_dim = network.size, network.channels, network.latent_dim

    def encode(self, images: Tensor) -> Tensor:
        return self.codes(images).mean(1)

    def codes(self, images: Tensor) -> Tensor:
        """W+ codes [N, L, D]."""
        assert self.inverter
        return self.inverter(images)

    def refine(self, images: Tensor, latents: Tensor, steps: int) -> Tensor:
        """Better latents [N, D], by optimisation."""
        assert self.inverter
        refiner = Refiner(self.network.synthesis, self.inverter)

        def uphill(codes: Floats) -> Floats:
            return refiner(images, torch.from_numpy(codes).to(images.device)).cpu().numpy()

        codes = descend(uphill, self._layered(latents).cpu().numpy(), steps, TOGETHER)
        return torch.from_numpy(codes[:, 0])

    def decode(self, latents: Tensor) -> Tensor:
        return self.network.synthesis(latents)

    def _layered(self, latents: Tensor) -> Tensor:
        return latents[:, None].expand(-1, self.network.synthesis.num_ws, -1)

    def graphs(self, latents: Tensor) -> Graphs:
        codes = self._layered(latents)
        graphs: Graphs = {bundle.DECODER: Graph(self.network.synthesis, [codes])}
        if self.inverter:
            images = self.decode(latents).clamp(-1, 1)
            graphs[bundle.ENCODER] = Graph(self.inverter, [images])
            graphs[bundle.REFINER] = Graph(Refiner(self.network.synthesis, self.inverter), [images.roll(1, 0), codes])
        return graphs

    def to(self, device: str) -> None:
        nn.ModuleList(filter(None, [self.network, self.inverter])).to(device)

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.inverter:
            saving.save(self.inverter, folder / "inverter")

    def describe(self, preprocessing: Preprocessing, **more: Any) -> GeneratorInfo:
        return super().describe(preprocessing, layers=self.network.synthesis.num_ws, **more)


class Diffusion(Generator):
    kind = "diffae"
    passes = ddim.DECODING_PASSES
    network: DiffusionAutoencoder

    def __init__(self, network: DiffusionAutoencoder) -> None:
        self.network = network
        self.size, self.channels, self.latent_dim = network.size, network.channels, network.latent_dim

    def encode(self, images: Tensor) -> Tensor:
        return self.network.encoder(images)

    def decode(self, latents: Tensor) -> Tensor:
        def eps(*arrays: Any) -> Any:
            return self.network(*(torch.tensor(array, device=latents.device) for array in arrays)).float().cpu().numpy()

        noise = seeds.stochastic_codes([0] * len(latents), (self.channels, self.size, self.size))
        return torch.from_numpy(ddim.decode(eps, noise, latents.cpu().numpy(), timesteps=self.network.timesteps))

    def graphs(self, latents: Tensor) -> Graphs:
        noise = torch.from_numpy(seeds.stochastic_codes(range(len(latents)), (self.channels, self.size, self.size)))
        times = torch.linspace(0.5, 0.95, len(latents)).mul(self.network.timesteps).long()
        return {
            bundle.DECODER: Graph(self.network, [noise, times, latents]),
            bundle.ENCODER: Graph(self.network.encoder, [noise.clamp(-1, 1)]),
        }

    def describe(self, preprocessing: Preprocessing, **more: Any) -> GeneratorInfo:
        return super().describe(preprocessing, timesteps=self.network.timesteps, **more)


def pretrained(network: StyleGAN2 | DiffusionAutoencoder) -> StyleGAN | Diffusion:
    return StyleGAN(network) if isinstance(network, StyleGAN2) else Diffusion(network)


def load(folder: Path) -> Generator:
    if (folder / StyleGAN.kind).exists():
        return StyleGAN(saving.load(StyleGAN2, folder / StyleGAN.kind), saving.load(Inverter, folder / "inverter"))
    if (folder / Diffusion.kind).exists():
        return Diffusion(saving.load(DiffusionAutoencoder, folder / Diffusion.kind))
    return BuiltIn(saving.load(Autoencoder, folder))
