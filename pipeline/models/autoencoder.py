"""The built-in generator: a convolutional encoder in front of StyleGAN2's synthesis network."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.models.stylegan2 import Synthesis

LARGEST_INPUT = 256  # of the networks that only read images


def to_float(images: Tensor) -> Tensor:
    """uint8 [N, H, W, C] to float [N, C, H, W] in −1…1."""
    return images.permute(0, 3, 1, 2).float() / 127.5 - 1


def to_bytes(images: Tensor) -> Tensor:
    """The inverse of `to_float`."""
    return (images * 127.5 + 127.5).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)


def shrunk(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, images.shape[2] // LARGEST_INPUT) if images.shape[2] > LARGEST_INPUT else images


def widths_for(size: int, finest: int, widest: int) -> list[int]:
    """Channels at 4², 8², … size²: `finest` at full size, doubling at each halving up to `widest`."""
    return [min(widest, finest << level) for level in reversed(range(size.bit_length() - 2))]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=1)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer


class Encoder(nn.Sequential):
    """Images [N, C, H, W] in −1…1 to vectors. Nothing runs at full size, where it would cost the most."""

    def __init__(self, channels: int, widths: Sequence[int], outputs: int) -> None:
        layers: list[nn.Module] = []
        for inputs, width in pairwise([channels, *reversed(widths[:-1])]):
            layers += [convolution(inputs, width, 4, stride=2), nn.LeakyReLU(0.2)]
            if inputs != channels:
                layers.append(Residual(convolution(width, width), nn.LeakyReLU(0.2)))
        super().__init__(*layers, nn.Flatten(), nn.Linear(widths[0] * 16, outputs))


class Autoencoder(nn.Module):
    def __init__(self, channels: int, latent_dim: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.config = {"channels": channels, "latent_dim": latent_dim, "widths": list(widths)}
        self.encoder = Encoder(channels, widths, latent_dim)
        self.synthesis = Synthesis(latent_dim, widths, channels)
