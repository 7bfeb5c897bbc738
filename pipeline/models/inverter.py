"""What inverts a pretrained StyleGAN2: an encoder that finds a W+ code, and the directions in which to refine it."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.models.autoencoder import Encoder, shrunk
from pipeline.models.stylegan2 import StyledLayer, Synthesis, ToImage

DIFFERENCES = 192  # numbers from which the layers' differences are made
# Pixels alone would lead a latent out of W, to where the classifiers know nothing and edits have no effect.
LATENT_PENALTY = 0.01


class _Gated(nn.Module):
    """A residual block that multiplies features, as a style multiplies the generator's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.inner, self.outer = nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.inner(self.norm(x)).chunk(2, 1)
        return x + self.outer(F.silu(gate) * value)


class Inverter(nn.Module):
    """Images [N, C, H, W] in −1…1 to W+ codes [N, L, D]: a w, and how each layer differs from it.

    The w is found in standard deviations along W's principal axes.
    """

    origin: Tensor
    basis: Tensor

    def __init__(self, channels: int, latent_dim: int, widths: Sequence[int], layers: int) -> None:
        super().__init__()
        self.config = {"channels": channels, "latent_dim": latent_dim, "widths": list(widths), "layers": layers}
        self.network = Encoder(channels, widths, latent_dim + DIFFERENCES)
        self.head = nn.Sequential(*(_Gated(latent_dim + DIFFERENCES) for _ in range(2)))
        self.feature_count = 16 * widths[0]
        self.apart = nn.Linear(DIFFERENCES, layers * latent_dim)
        nn.init.zeros_(self.apart.weight)
        nn.init.zeros_(self.apart.bias)
        self.register_buffer("origin", torch.zeros(latent_dim))
        self.register_buffer("basis", torch.eye(latent_dim))

    @property
    def spread(self) -> Tensor:
        """The typical deviation of one coordinate of W."""
        return self.basis.square().sum(0).mean().sqrt()

    def span(self, samples: Tensor) -> None:
        """Take W's mean and axes from samples [N, D] of the mapping network."""
        variances, axes = torch.linalg.eigh(samples.double().T.cov())
        self.origin.copy_(samples.mean(0))
        self.basis.copy_((axes * variances.clamp(min=1e-6 * variances.max() + 1e-12).sqrt()).T)

    def deviations(self, latents: Tensor) -> Tensor:
        return (latents - self.origin) @ self.basis.T / self.basis.square().sum(1)

    def features(self, images: Tensor) -> Tensor:
        """[N, F]: the last maps, which hold more of an image than its w does."""
        x = shrunk(images)
        for layer in list(self.network)[:-1]:
            x = layer(x)
        return x

    def forward(self, images: Tensor) -> Tensor:
        found = self.head(self.network[-1](self.features(images))).float()
        with torch.autocast(images.device.type, enabled=False):
            deviations, differences = found.split([len(self.origin), DIFFERENCES], 1)
            apart = self.apart(differences).unflatten(1, (-1, len(self.origin))) * self.spread
            return (self.origin + deviations @ self.basis)[:, None] + apart - apart.mean(1, keepdim=True)


def _layer_gradients(layer: StyledLayer, x: Tensor, w: Tensor, output: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """From the gradient of `output = layer(x, w)`, those of x and w."""
    styles, energy = layer.affine(w), layer.weight.square().sum((2, 3))
    norm = styles.square() @ energy.T + 1e-8
    # The activation's corner is rounded off, or runtimes would disagree on the units that lie on it.
    grad = grad * (0.6 + 0.4 * (output * 1000).clamp(-1, 1))
    # The bias comes off after the sum, or a runtime would fold it with the noise into a constant as large as `output`.
    quiet = torch.minimum(output, 5 * output) - math.sqrt(2) * layer.noise_strength * layer.noise
    of_norm = ((grad * quiet).sum((2, 3)) - math.sqrt(2) * layer.bias * grad.sum((2, 3))) / norm
    grad = grad * torch.sqrt(2 / norm)[:, :, None, None]
    if layer.up:
        grad = F.conv2d(grad, layer.fir, padding=2, groups=len(layer.fir))
        grad = F.conv2d(grad, layer.weight.transpose(0, 1), stride=2)
    else:
        grad = F.conv2d(grad, layer.weight.transpose(0, 1).flip(2, 3), padding=1)
    of_styles = (grad * x).sum((2, 3)) - styles * (of_norm @ energy)
    return grad * styles[:, :, None, None], of_styles @ layer.affine.weight


def gradient(synthesis: Synthesis, images: Tensor, codes: Tensor) -> Tensor:
    """Of each image's mean squared error, by its W+ code, ignoring `clamp`. Autograd does not export to ONNX."""
    pairs = zip(synthesis.ups, synthesis.layers[1:], strict=True)
    layers = cast(list[StyledLayer], [synthesis.layers[0], *chain.from_iterable(pairs)])
    ws, maps = codes.unbind(1), [synthesis.constant]
    for layer, w in zip(layers, ws, strict=False):
        maps.append(layer(maps[-1], w))
    fir = layers[0].fir[:1].expand(synthesis.channels, -1, -1, -1)
    drawn = synthesis.to_image[0](maps[1], ws[1])
    for level, to_image in enumerate(synthesis.to_image[1:], 1):
        drawn = F.conv_transpose2d(drawn, fir, stride=2, padding=1, groups=len(fir))
        drawn = drawn + to_image(maps[2 * level + 1], ws[2 * level + 1])

    error = (drawn - images) * (2 / images.shape[1:].numel())
    grad, found = error.new_zeros(()), [torch.zeros_like(ws[0])] * len(ws)
    for i in reversed(range(len(layers))):
        if i % 2 == 0:
            to_image = cast(ToImage, synthesis.to_image[i // 2])
            spread = F.conv2d(error, to_image.weight.transpose(0, 1))
            found[i + 1] = found[i + 1] + (spread * maps[i + 1]).sum((2, 3)) @ to_image.affine.weight
            grad = grad + spread * to_image.affine(ws[i + 1])[:, :, None, None]
            error = F.conv2d(error, fir, stride=2, padding=1, groups=len(fir))
        grad, found[i] = _layer_gradients(layers[i], maps[i], ws[i], maps[i + 1], grad)
    return torch.stack(found, 1)


def _unit(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True).clamp(min=1e-20))  # the exporter drops so small a sum


class Refiner(nn.Module):
    """(images, W+ codes [N, L, D]) to steps uphill [N, 1 + L, D], one standard deviation long.

    The first is for all layers at once. The others leave the layers' mean as it is.
    """

    def __init__(self, synthesis: Synthesis, inverter: Inverter) -> None:
        super().__init__()
        self.synthesis, self.inverter = synthesis, inverter

    def forward(self, images: Tensor, codes: Tensor) -> Tensor:
        slopes, basis = gradient(self.synthesis, images, codes), self.inverter.basis
        pull = 2 * LATENT_PENALTY / len(basis) * self.inverter.deviations(codes.mean(1))
        together = _unit(slopes.sum(1) @ basis.T + pull) @ basis
        apart = _unit(slopes) * self.inverter.spread
        return torch.cat([together[:, None], apart - apart.mean(1, keepdim=True)], 1)
