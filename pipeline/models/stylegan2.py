"""StyleGAN2 (Karras et al., 2020): the mapping network, and the synthesis network with skip connections.

Weights are stored as they are applied, with no equalised learning rate. Styles scale the activations rather than the
weights, so that a batch shares one convolution and the graph exports to plain ONNX operators. In an export the same
arithmetic is arranged so that a runtime can keep the features channels-last from end to end.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inference.errors import InputError


def _fir(channels: int) -> Tensor:
    """The [1, 3, 3, 1] low-pass filter for each channel, with the gain that doubling the size needs."""
    taps = torch.tensor([1.0, 3.0, 3.0, 1.0], device="cpu") / 4  # no checkpoint fills it, so never on "meta"
    return torch.outer(taps, taps).expand(channels, 1, 4, 4).clone()


class _Blur(torch.autograd.Function):
    """A fixed symmetric filter. Its gradient is the same filter, much quicker than the generic backward pass."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, x: Tensor, fir: Tensor) -> Tensor:
        ctx.save_for_backward(fir)
        return F.conv2d(x, fir, padding=1, groups=len(fir))

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, grad: Tensor) -> tuple[Tensor, None]:
        (fir,) = ctx.saved_tensors  # type: ignore[attr-defined]
        return F.conv2d(grad, fir, padding=2, groups=len(fir)), None


class ModulatedConv(nn.Module):
    """A convolution whose input channels a latent scales."""

    def __init__(self, latent_dim: int, inputs: int, outputs: int, kernel: int, clamp: float | None = None) -> None:
        super().__init__()
        self.clamp = clamp
        self.affine = nn.Linear(latent_dim, inputs)
        nn.init.normal_(self.affine.weight, std=latent_dim**-0.5)
        nn.init.ones_(self.affine.bias)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel) / math.sqrt(inputs * kernel**2))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def _clamped(self, x: Tensor) -> Tensor:
        return x if self.clamp is None else x.clamp(-self.clamp, self.clamp)


class ToImage(ModulatedConv):
    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        """[N, C, H, W] features to a picture. With so few outputs it is cheaper to scale the weights."""
        if torch.compiler.is_exporting():
            return self._clamped(F.conv2d(x * self.affine(w)[:, :, None, None], self.weight, self.bias))
        weight = self.affine(w)[:, :, None] * self.weight[:, :, 0, 0].T
        pixels = torch.bmm(x.permute(0, 2, 3, 1).flatten(1, 2), weight).float() + self.bias
        return self._clamped(pixels).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


class StyledLayer(ModulatedConv):
    noise: Tensor
    fir: Tensor

    def __init__(
        self, latent_dim: int, inputs: int, outputs: int, size: int, *, up: bool, clamp: float | None = None
    ) -> None:
        super().__init__(latent_dim, inputs, outputs, 3, clamp)
        self.up = up
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("noise", torch.randn(size, size))
        self.register_buffer("fir", _fir(outputs), persistent=False)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            styles = self.affine(w)
            # The activation's gain of √2 commutes with it, so it is folded into these small tensors.
            scale = math.sqrt(2) * torch.rsqrt(styles.square() @ self.weight.square().sum((2, 3)).T + 1e-8)
        x = x * self._per_channel(styles, x)
        if self.up:
            x = F.conv_transpose2d(x, self.weight.transpose(0, 1), stride=2)
            x = _Blur.apply(x, self.fir.to(x.dtype))
        else:
            x = F.conv2d(x, self.weight, padding=1)
        if torch.compiler.is_exporting():
            # Side by side, a runtime would fold the bias and the noise into one constant as large as the features.
            x = (x + self._per_channel(math.sqrt(2) * self.bias / scale, x)) * self._per_channel(scale, x)
            x = x + math.sqrt(2) * self.noise_strength * self.noise[None, None]
        else:
            offset = math.sqrt(2) * (self.bias[:, None, None] + self.noise * self.noise_strength)
            offset = offset[None].to(x.dtype, memory_format=torch.channels_last)
            x = torch.addcmul(offset, x, self._per_channel(scale, x))
        return self._clamped(F.leaky_relu(x, 0.2, inplace=True))

    def _per_channel(self, factors: Tensor, x: Tensor) -> Tensor:
        """[N, C] factors, shaped to multiply x. Repeated along a row they give runs long enough to vectorise."""
        factors = factors.to(x.dtype)[:, :, None, None]
        if self.training:
            factors = factors.expand(-1, -1, 1, x.shape[3]).contiguous(memory_format=torch.channels_last)
        return factors


class Synthesis(nn.Module):
    """Latents [N, D], or W+ codes [N, num_ws, D], to images [N, C, H, W], nominally in −1…1.

    `widths` has the channels at 4², 8², 16², … and `clamp` bounds every layer's output.
    """

    def __init__(self, latent_dim: int, widths: Sequence[int], channels: int, clamp: float | None = None) -> None:
        super().__init__()
        self.config = {"latent_dim": latent_dim, "widths": list(widths), "channels": channels, "clamp": clamp}
        self.latent_dim, self.channels, self.size, self.num_ws = latent_dim, channels, 2 << len(widths), 2 * len(widths)
        self.constant = nn.Parameter(torch.randn(1, widths[0], 4, 4))
        self.ups = nn.ModuleList(
            StyledLayer(latent_dim, a, b, 8 << i, up=True, clamp=clamp) for i, (a, b) in enumerate(pairwise(widths))
        )
        self.layers = nn.ModuleList(
            StyledLayer(latent_dim, n, n, 4 << i, up=False, clamp=clamp) for i, n in enumerate(widths)
        )
        self.to_image = nn.ModuleList(ToImage(latent_dim, n, channels, 1, clamp) for n in widths)

    def forward(self, w: Tensor) -> Tensor:
        if w.ndim == 3 and w.shape[1] != self.num_ws:
            raise InputError(f"These W+ codes have {w.shape[1]} layers, and this generator takes {self.num_ws}.")
        ws = w.unbind(1) if w.ndim == 3 else (w,) * self.num_ws
        x = self.layers[0](self.constant, ws[0])
        image: Tensor = self.to_image[0](x, ws[1])
        for i, (up, layer, to_image) in enumerate(zip(self.ups, self.layers[1:], self.to_image[1:], strict=True)):
            x = layer(up(x, ws[2 * i + 1]), ws[2 * i + 2])
            image = _doubled(image) + to_image(x, ws[2 * i + 3])
        return image


def _doubled(image: Tensor) -> Tensor:
    fir = _fir(image.shape[1]).to(image.device)
    if torch.compiler.is_exporting():  # with three channels, a dense kernel is quicker than a depthwise one
        return F.conv_transpose2d(image, fir * torch.eye(len(fir))[:, :, None, None], stride=2, padding=1)
    with torch.autocast(image.device.type, enabled=False):
        return F.conv_transpose2d(image, fir, stride=2, padding=1, groups=len(fir))


def _unit_power(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-8)


class Mapping(nn.Module):
    """Noise [N, noise_dim], with class indices [N] when there are classes, to latents [N, D].

    `widths` has each layer's outputs. The first TensorFlow release normalises the noise and the class's embedding
    together (`joint_norm`), and later ones each apart.
    """

    w_avg: Tensor

    def __init__(
        self, noise_dim: int, widths: Sequence[int], classes: int = 0, class_dim: int = 0, joint_norm: bool = False
    ) -> None:
        super().__init__()
        self.config = {
            "noise_dim": noise_dim,
            "widths": list(widths),
            "classes": classes,
            "class_dim": class_dim,
            "joint_norm": joint_norm,
        }
        self.noise_dim, self.classes, self.joint_norm = noise_dim, classes, joint_norm
        self.embedding = nn.Embedding(classes, class_dim) if classes else None
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise([noise_dim + class_dim, *widths]))
        self.register_buffer("w_avg", torch.zeros(widths[-1]))

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        if (labels is None) != (self.embedding is None):
            raise InputError(f"This generator has {self.classes} classes: give labels exactly when it has some.")
        parts = [z] if self.embedding is None else [z, self.embedding(labels)]
        x = _unit_power(torch.cat(parts, 1)) if self.joint_norm else torch.cat([_unit_power(p) for p in parts], 1)
        for layer in self.layers:
            x = math.sqrt(2) * F.leaky_relu(layer(x), 0.2)
        return x

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Latents [count, D], with every class equally likely. `generator` is a CPU one, on any device."""
        device = self.w_avg.device
        z = torch.randn(count, self.noise_dim, generator=generator).to(device)
        labels = torch.randint(self.classes, (count,), generator=generator).to(device) if self.classes else None
        return self(z, labels)


class StyleGAN2(nn.Module):
    """A whole generator, from the configs of its two networks."""

    def __init__(self, mapping: dict[str, Any], synthesis: dict[str, Any]) -> None:
        super().__init__()
        self.mapping, self.synthesis = Mapping(**mapping), Synthesis(**synthesis)
        self.config = {"mapping": self.mapping.config, "synthesis": self.synthesis.config}
        self.latent_dim = self.synthesis.latent_dim
        self.channels, self.size = self.synthesis.channels, self.synthesis.size
