"""The early stages of a pretrained ResNet (He et al., 2016) with basic blocks, frozen, as a source of features."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from inference.errors import InputError

WIDTHS = (64, 64, 128, 256)


def load_weights(source: str) -> dict[str, Tensor]:
    """A ResNet-18 in timm's or torchvision's layout, from a safetensors file or a Hugging Face repository."""
    from huggingface_hub import hf_hub_download

    try:
        weights = load_file(source if Path(source).is_file() else hf_hub_download(source, "model.safetensors"))
        weights = {name: value for name, value in weights.items() if not name.startswith(("layer4", "fc"))}
        ResNet(weights)
    except Exception as error:
        raise InputError(
            f"Cannot load a ResNet-18 from {source!r} ({type(error).__name__}: {error}). "
            "Give a safetensors file or a Hugging Face repository, or null to train without one."
        ) from error
    return weights


def unit(features: Tensor) -> Tensor:
    return features * torch.rsqrt(features.square().mean(1, keepdim=True) + 1e-4)


def _folded(weights: dict[str, Tensor], conv: str, norm: str, stride: int = 1) -> nn.Conv2d:
    """A convolution with the batch normalisation that follows it multiplied in."""
    weight = weights[f"{conv}.weight"]
    gain = weights[f"{norm}.weight"] * torch.rsqrt(weights[f"{norm}.running_var"] + 1e-5)
    layer = nn.Conv2d(weight.shape[1], len(weight), weight.shape[2], stride, weight.shape[2] // 2)
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    layer.load_state_dict({"weight": weight * gain[:, None, None, None], "bias": bias})
    return layer


class _Block(nn.Module):
    def __init__(self, weights: dict[str, Tensor], name: str) -> None:
        super().__init__()
        halves = f"{name}.downsample.0.weight" in weights
        self.first = _folded(weights, f"{name}.conv1", f"{name}.bn1", 1 + halves)
        self.second = _folded(weights, f"{name}.conv2", f"{name}.bn2")
        self.skip = _folded(weights, f"{name}.downsample.0", f"{name}.downsample.1", 2) if halves else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu_(self.second(F.relu_(self.first(x))) + self.skip(x))


class ResNet(nn.Module):
    """Images in −1…1 to feature maps at 1/2, 1/4, 1/8 and 1/16 of their size, with `WIDTHS` channels."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.stem = _folded(weights, "conv1", "bn1", 2)
        self.stages = nn.ModuleList(
            nn.Sequential(*(_Block(weights, f"layer{stage}.{block}") for block in (0, 1))) for stage in (1, 2, 3)
        )
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        # ImageNet's mean and deviation, to within a few per cent on each channel.
        maps = [F.relu_(self.stem(images.expand(-1, 3, -1, -1) * 2.2 + 0.22))]
        x = F.max_pool2d(maps[0], 3, 2, 1)
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps
