"""The discriminator: patch critics on the pixels and, as in Projected GAN (Sauer et al., 2021), on frozen features."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from pipeline.models.autoencoder import convolution


def _patches(inputs: int, widths: Sequence[int], kernel: int, stride: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [spectral_norm(convolution(inputs, width, kernel, stride)), nn.LeakyReLU(0.2, inplace=True)]
        inputs = width
    return nn.Sequential(*layers, nn.Conv2d(inputs, 1, 1))


class Critic(nn.Module):
    """[images, *feature maps] to one map of scores for each: high where a patch looks real."""

    def __init__(self, channels: int, feature_widths: Sequence[int]) -> None:
        super().__init__()
        self.heads = nn.ModuleList([_patches(channels, (32, 64, 64), 4, 2)])
        self.heads.extend(_patches(width, (64, 64), 3, 1 + (width == 64)) for width in feature_widths)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [head(x).float() for head, x in zip(self.heads, maps, strict=True)]
