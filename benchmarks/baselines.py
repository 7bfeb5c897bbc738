"""StyleGAN2's synthesis in eager PyTorch, in the order of operations that the official code takes on a CPU.

Each image gets its own modulated weights, in one grouped convolution, and resampling inserts zeros, pads and filters.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.models.stylegan2 import ModulatedConv, StyledLayer, Synthesis

TAPS = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 4


def _filtered(x: Tensor, up: int, before: int, after: int) -> Tensor:
    count, channels, height, width = x.shape
    x = F.pad(x[:, :, :, None, :, None], (0, up - 1, 0, 0, 0, up - 1)).reshape(count, channels, up * height, up * width)
    return F.conv2d(F.pad(x, (before, after) * 2), torch.outer(TAPS, TAPS).repeat(channels, 1, 1, 1), groups=channels)


def _layer(layer: ModulatedConv, x: Tensor, w: Tensor) -> Tensor:
    count, styled = len(w), isinstance(layer, StyledLayer)
    weight = layer.weight * layer.affine(w)[:, None, :, None, None]
    if styled:
        weight = weight * (weight.square().sum((2, 3, 4), keepdim=True) + 1e-8).rsqrt()
    x = x.reshape(1, -1, *x.shape[2:])
    if styled and layer.up:
        x = _filtered(F.conv_transpose2d(x, weight.transpose(1, 2).flatten(0, 1), stride=2, groups=count), 1, 1, 1)
    else:
        x = F.conv2d(x, weight.flatten(0, 1), padding=weight.shape[-1] // 2, groups=count)
    x = x.reshape(count, -1, *x.shape[2:])
    if styled:
        x = math.sqrt(2) * F.leaky_relu(x.add_(layer.noise * layer.noise_strength) + layer.bias[:, None, None], 0.2)
    else:
        x = x + layer.bias[:, None, None]
    return x if layer.clamp is None else x.clamp(-layer.clamp, layer.clamp)


@torch.inference_mode()
def synthesis(network: Synthesis, w: Tensor) -> Tensor:
    """Latents [N, D] to images [N, C, H, W]."""
    x = _layer(network.layers[0], network.constant.repeat(len(w), 1, 1, 1), w)
    image = _layer(network.to_image[0], x, w)
    for up, layer, to_image in zip(network.ups, network.layers[1:], network.to_image[1:], strict=True):
        x = _layer(layer, _layer(up, x, w), w)
        image = _filtered(image, 2, 2, 1).add_(_layer(to_image, x, w))
    return image
