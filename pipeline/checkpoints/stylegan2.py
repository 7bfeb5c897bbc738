"""What StyleGAN2's formats share: each names its layers' weights, and the architecture follows from their shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from inference.errors import InputError
from pipeline.checkpoints.weights import assemble, check_images, tensor
from pipeline.models.stylegan2 import StyleGAN2

AVERAGED_SAMPLES = 10_000


@dataclass
class Dense:
    """Weights [outputs, inputs] and a bias, as they are applied."""

    weight: Tensor
    bias: Tensor


@dataclass
class Conv:
    """A modulated convolution [outputs, inputs, k, k], as it is applied. Those that draw the image have no noise."""

    weight: Tensor
    bias: Tensor
    affine: Dense
    noise_strength: Tensor | None = None
    noise: Tensor | None = None


def equalised(weight: Tensor) -> Tensor:
    """Weights [outputs, …] with the factor that an equalised learning rate applies at run time."""
    return weight * weight[0].numel() ** -0.5


def require(what: str, found: Any, supported: Any) -> None:
    if found != supported:
        raise InputError(f"It is a StyleGAN2 whose {what} is {found!r}. Only {supported!r} is supported.")


def require_filter(kernel: Any) -> None:
    """Formats store the resampling filter as taps or as their outer product, at various gains."""
    taps = tensor(kernel)
    taps = taps.sum(0) if taps.ndim == 2 else taps
    require("resampling filter", [round(tap, 2) for tap in (taps / taps[0]).tolist()], [1, 3, 3, 1])


def build(
    *,
    dense: Sequence[Dense],
    constant: Tensor,
    convs: Sequence[Conv],
    to_image: Sequence[Conv],
    w_avg: Tensor | None,
    embedding: Tensor | None = None,
    joint_norm: bool = False,
    clamp: float | None = None,
) -> StyleGAN2:
    """`convs` are in the order in which they run, and `embedding` has a row for each class."""
    if constant.shape[-2:] != (4, 4):
        raise InputError(f"It is a StyleGAN2 that starts from {list(constant.shape[-2:])} pixels. Only 4×4 is read.")
    channels, latent_dim = len(to_image[-1].weight), convs[0].affine.weight.shape[1]
    check_images(2 << len(to_image), channels)
    require("mapping network's output size", len(dense[-1].weight), latent_dim)
    classes, class_dim = (0, 0) if embedding is None else embedding.shape
    mapping = {
        "noise_dim": dense[0].weight.shape[1] - class_dim,
        "widths": [len(layer.weight) for layer in dense],
        "classes": classes,
        "class_dim": class_dim,
        "joint_norm": joint_norm,
    }
    synthesis = {
        "latent_dim": latent_dim,
        "widths": [len(conv.weight) for conv in convs[::2]],
        "channels": channels,
        "clamp": None if clamp is None else float(clamp),
    }

    tensors = {"synthesis.constant": constant.reshape(1, -1, 4, 4)}
    tensors["mapping.w_avg"] = torch.zeros(latent_dim) if w_avg is None else w_avg
    if embedding is not None:
        tensors["mapping.embedding.weight"] = embedding
    for i, layer in enumerate(dense):
        tensors |= {f"mapping.layers.{i}.weight": layer.weight, f"mapping.layers.{i}.bias": layer.bias}
    random = torch.Generator().manual_seed(0)
    for i, conv in enumerate(convs):
        name, size = f"synthesis.{'ups' if i % 2 else 'layers'}.{i // 2}", 4 << (i + 1) // 2
        tensors |= _named(name, conv)
        strength = torch.zeros(()) if conv.noise_strength is None else conv.noise_strength.reshape(())
        noise = torch.randn(size, size, generator=random) if conv.noise is None else conv.noise.squeeze()
        tensors |= {f"{name}.noise_strength": strength, f"{name}.noise": noise}
    for i, conv in enumerate(to_image):
        tensors |= _named(f"synthesis.to_image.{i}", conv)

    model = assemble(StyleGAN2, {"mapping": mapping, "synthesis": synthesis}, tensors)
    # Training that does not track the average leaves zeros.
    if not model.mapping.w_avg.any():
        model.mapping.w_avg = model.mapping.sample(AVERAGED_SAMPLES, random).mean(0)
    return model


def _named(name: str, conv: Conv) -> dict[str, Tensor]:
    return {
        f"{name}.weight": conv.weight,
        f"{name}.bias": conv.bias.flatten(),
        f"{name}.affine.weight": conv.affine.weight,
        f"{name}.affine.bias": conv.affine.bias,
    }
