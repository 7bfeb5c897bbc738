"""The Diffusion Autoencoder (Preechakul et al., 2022), for inference: a semantic encoder and a U-Net that it steers.

Modules carry the names and positions that the official checkpoints give their tensors.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Condition = tuple[Tensor, Tensor] | None  # the time's embedding and the latent, both already through SiLU


class _Norm(nn.GroupNorm):
    def __init__(self, width: int) -> None:
        super().__init__(min(32, width), width)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return super().forward(x)
        # The usual export reshapes the features, for which a runtime leaves channels-last and comes back.
        mean = self._group_mean(x)
        gain = torch.rsqrt(self._group_mean((x - mean).square()) + self.eps) * self.weight[:, None, None]
        return x * gain + (self.bias[:, None, None] - mean * gain)

    def _group_mean(self, x: Tensor) -> Tensor:
        size = self.num_channels // self.num_groups
        means = x.mean((2, 3), keepdim=True).view(-1, self.num_groups, size).mean(2, keepdim=True)
        return means.expand(-1, -1, size).reshape(-1, self.num_channels, 1, 1)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _numbered(layers: dict[int, nn.Module]) -> nn.ModuleDict:
    """Layers at their positions in a checkpoint, which also counts those that have no weights."""
    return nn.ModuleDict({str(position): layer for position, layer in layers.items()})


class ResBlock(nn.Module):
    """One convolution in the encoder. The U-Net has a second, whose input the time and the latent modulate."""

    def __init__(
        self, inputs: int, outputs: int, condition_dims: tuple[int, int] | None, resize: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.resize = resize or nn.Identity()
        self.in_layers = _numbered({0: _Norm(inputs), 2: _conv(inputs, outputs)})
        if condition_dims:
            self.emb_layers = _numbered({1: nn.Linear(condition_dims[0], 2 * outputs)})
            self.cond_emb_layers = _numbered({1: nn.Linear(condition_dims[1], outputs)})
            self.out_layers = _numbered({0: _Norm(outputs), 3: _conv(outputs, outputs)})
        self.skip_connection = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, condition: Condition) -> Tensor:
        h = self.in_layers["2"](self.resize(F.silu(self.in_layers["0"](x))))
        if condition:
            scale, shift = self.emb_layers["1"](condition[0])[:, :, None, None].chunk(2, 1)
            gain = 1 + self.cond_emb_layers["1"](condition[1])[:, :, None, None]
            # Combined while they are small, the two modulations take one pass over the features.
            h = self.out_layers["3"](F.silu(self.out_layers["0"](h) * ((1 + scale) * gain) + shift * gain))
        return self.skip_connection(self.resize(x)) + h


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = _Norm(width)
        self.qkv = nn.Conv1d(width, 3 * width, 1)
        self.proj_out = nn.Conv1d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x).flatten(2)).unflatten(1, (self.heads, -1)).chunk(3, 2)
        weights = torch.softmax((q * q.shape[2] ** -0.5).mT @ k, -1)
        return x + self.proj_out((v @ weights.mT).flatten(1, 2)).unflatten(2, x.shape[2:])


class Stage(nn.ModuleList):
    def forward(self, x: Tensor, condition: Condition = None) -> Tensor:
        for layer in self:
            x = layer(x, condition) if isinstance(layer, ResBlock) else layer(x)
        return x


class Descent(nn.Module):
    """The half of a U-Net that shrinks the image, which the encoder has too. `widths` starts at full size."""

    def __init__(
        self,
        size: int,
        channels: int,
        stem: int,
        widths: Sequence[int],
        blocks: int,
        attention: Sequence[int],
        heads: int,
        condition_dims: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.input_blocks = nn.ModuleList([Stage([_conv(channels, stem)])])
        self.stage_widths = [stem]
        for level, width in enumerate(widths):
            if level:
                last = self.stage_widths[-1]
                self.input_blocks.append(Stage([ResBlock(last, last, condition_dims, nn.AvgPool2d(2))]))
                self.stage_widths.append(last)
            for _ in range(blocks):
                stage = Stage([ResBlock(self.stage_widths[-1], width, condition_dims)])
                if size >> level in attention:
                    stage.append(Attention(width, heads))
                self.input_blocks.append(stage)
                self.stage_widths.append(width)
        self.middle_block = Stage(
            [ResBlock(width, width, condition_dims), Attention(width, heads), ResBlock(width, width, condition_dims)]
        )


class SemanticEncoder(Descent):
    """Images [N, C, H, W] in −1…1 to latents [N, D]."""

    def __init__(self, latent_dim: int, **descent: Any) -> None:
        super().__init__(**descent)
        width = self.stage_widths[-1]
        self.out = _numbered({0: _Norm(width), 3: nn.Conv2d(width, latent_dim, 1)})

    def forward(self, x: Tensor) -> Tensor:
        for stage in (*self.input_blocks, self.middle_block):
            x = stage(x)
        return self.out["3"](F.silu(self.out["0"](x)).mean((2, 3), keepdim=True)).flatten(1)


class DiffusionAutoencoder(Descent):
    """The U-Net: (noisy images [N, C, H, W], timesteps [N], latents [N, D]) to the noise. `.encoder` gives latents.

    `attention` lists the image sizes that have attention. `timesteps` is the length of the noise schedule.
    """

    def __init__(
        self,
        *,
        size: int,
        channels: int,
        latent_dim: int,
        time_dim: int,
        stem: int,
        widths: Sequence[int],
        blocks: int,
        attention: Sequence[int],
        encoder_widths: Sequence[int],
        encoder_blocks: int,
        encoder_attention: Sequence[int],
        heads: int = 1,
        timesteps: int = 1000,
    ) -> None:
        condition_dims = (time_dim, latent_dim)
        super().__init__(size, channels, stem, widths, blocks, attention, heads, condition_dims)
        self.size, self.channels, self.latent_dim, self.timesteps = size, channels, latent_dim, timesteps
        shared = {"size": size, "channels": channels, "latent_dim": latent_dim, "stem": stem, "heads": heads}
        self.config = shared | {
            "time_dim": time_dim,
            "widths": list(widths),
            "blocks": blocks,
            "attention": list(attention),
            "encoder_widths": list(encoder_widths),
            "encoder_blocks": encoder_blocks,
            "encoder_attention": list(encoder_attention),
            "timesteps": timesteps,
        }
        self.encoder = SemanticEncoder(
            **shared, widths=encoder_widths, blocks=encoder_blocks, attention=encoder_attention
        )
        self.time_embed = nn.ModuleDict(
            {"time_embed": nn.Sequential(nn.Linear(stem, time_dim), nn.SiLU(), nn.Linear(time_dim, time_dim))}
        )
        self.output_blocks = nn.ModuleList()
        skips, last = list(self.stage_widths), widths[-1]
        for level, width in reversed(list(enumerate(widths))):
            for _ in range(blocks + 1):
                stage = Stage([ResBlock(last + skips.pop(), width, condition_dims)])
                if size >> level in attention:
                    stage.append(Attention(width, heads))
                self.output_blocks.append(stage)
                last = width
            if level:
                stage.append(ResBlock(width, width, condition_dims, nn.Upsample(scale_factor=2)))
        self.out = nn.Sequential(_Norm(last), nn.SiLU(), _conv(last, channels))

    def forward(self, x: Tensor, t: Tensor, z: Tensor) -> Tensor:
        half = self.stage_widths[0] // 2
        frequencies = torch.exp(-math.log(10_000) * torch.arange(half, device=x.device).float() / half)
        # A table, which a runtime works out once in float32. In bfloat16 an angle near 1,000 is off by whole radians.
        angles = torch.arange(self.timesteps, device=x.device)[:, None] * frequencies
        time = self.time_embed["time_embed"](F.embedding(t, torch.cat([angles.cos(), angles.sin()], 1)).to(z.dtype))
        condition = F.silu(time), F.silu(z)
        skips = []
        for stage in self.input_blocks:
            x = stage(x, condition)
            skips.append(x)
        x = self.middle_block(x, condition)
        for stage in self.output_blocks:
            x = stage(torch.cat([x, skips.pop()], 1), condition)
        return self.out(x)
