"""StyleGAN2's synthesis network (Karras et al., 2020), with skip connections.

Weights are stored as they are applied, with no equalised learning rate. Styles scale the activations rather than the
weights, so that a batch shares one convolution and the graph exports to plain ONNX operators.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _fir(channels: int) -> Tensor:
    """The [1, 3, 3, 1] low-pass filter for each channel, with the gain that doubling the size needs."""
    taps = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 4
    return torch.outer(taps, taps).expand(channels, 1, 4, 4).clone()


class _Blur(torch.autograd.Function):
    """A fixed symmetric filter. Its gradient is the same filter, which is much quicker than the generic backward pass."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, x: Tensor, fir: Tensor) -> Tensor:
        ctx.save_for_backward(fir)
        return F.conv2d(x, fir, padding=1, groups=len(fir))

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (fir,) = ctx.saved_tensors  # type: ignore[attr-defined]
        return F.conv2d(grad, fir, padding=2, groups=len(fir)), None


class ModulatedConv(nn.Module):
    """A convolution whose input channels a latent scales."""

    def __init__(self, latent_dim: int, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.affine = nn.Linear(latent_dim, inputs)
        nn.init.normal_(self.affine.weight, std=latent_dim**-0.5)
        nn.init.ones_(self.affine.bias)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel) / math.sqrt(inputs * kernel**2))
        self.bias = nn.Parameter(torch.zeros(outputs))


class ToImage(ModulatedConv):
    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        """[N, C, H, W] features to a picture. With so few outputs it is cheaper to scale the weights."""
        weight = self.affine(w)[:, :, None] * self.weight[:, :, 0, 0].T
        pixels = torch.bmm(x.permute(0, 2, 3, 1).flatten(1, 2), weight).float() + self.bias
        return pixels.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


class StyledLayer(ModulatedConv):
    noise: Tensor
    fir: Tensor

    def __init__(self, latent_dim: int, inputs: int, outputs: int, size: int, *, up: bool) -> None:
        super().__init__(latent_dim, inputs, outputs, 3)
        self.up = up
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("noise", torch.randn(size, size))
        self.register_buffer("fir", _fir(outputs), persistent=False)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            styles = self.affine(w)
            # The activation's gain of √2 commutes with it, so it is folded into these small tensors.
            scale = math.sqrt(2) * torch.rsqrt(styles.square() @ self.weight.square().sum((2, 3)).T + 1e-8)
            offset = math.sqrt(2) * (self.bias[:, None, None] + self.noise * self.noise_strength)
        x = x * self._per_channel(styles, x)
        if self.up:
            x = F.conv_transpose2d(x, self.weight.transpose(0, 1), stride=2)
            x = _Blur.apply(x, self.fir.to(x.dtype))
        else:
            x = F.conv2d(x, self.weight, padding=1)
        offset = offset[None].to(x.dtype, memory_format=torch.channels_last)
        return F.leaky_relu(torch.addcmul(offset, x, self._per_channel(scale, x)), 0.2, inplace=True)

    def _per_channel(self, factors: Tensor, x: Tensor) -> Tensor:
        """[N, C] factors, shaped to multiply x. Repeated along a row they give the CPU runs long enough to vectorise."""
        factors = factors.to(x.dtype)[:, :, None, None]
        if self.training:
            factors = factors.expand(-1, -1, 1, x.shape[3]).contiguous(memory_format=torch.channels_last)
        return factors


class Synthesis(nn.Module):
    """Latents [N, D] to images [N, C, H, W], nominally in −1…1. `widths` has the channels at 4², 8², 16², …"""

    def __init__(self, latent_dim: int, widths: Sequence[int], channels: int) -> None:
        super().__init__()
        self.constant = nn.Parameter(torch.randn(1, widths[0], 4, 4))
        self.ups = nn.ModuleList(
            StyledLayer(latent_dim, widths[i], widths[i + 1], 8 << i, up=True) for i in range(len(widths) - 1)
        )
        self.layers = nn.ModuleList(StyledLayer(latent_dim, n, n, 4 << i, up=False) for i, n in enumerate(widths))
        self.to_image = nn.ModuleList(ToImage(latent_dim, n, channels, 1) for n in widths)

    def forward(self, w: Tensor) -> Tensor:
        x = self.layers[0](self.constant, w)
        image: Tensor = self.to_image[0](x, w)
        for up, layer, to_image in zip(self.ups, self.layers[1:], self.to_image[1:], strict=True):
            x = layer(up(x, w), w)
            fir = _fir(image.shape[1]).to(image.device)
            with torch.autocast(x.device.type, enabled=False):
                image = F.conv_transpose2d(image, fir, stride=2, padding=1, groups=len(fir))
            image = image + to_image(x, w)
        return image
