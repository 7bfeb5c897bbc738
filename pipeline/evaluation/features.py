"""Networks other than the judge that turn pictures into features."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

from inference import backends
from inference.classifier import Floats
from inference.errors import InputError, needs
from inference.images import Pixels
from pipeline.models.autoencoder import to_float
from pipeline.training.worker import device

Features = Callable[[Pixels], Floats]
DINOV2 = "facebook/dinov2-small"


def load(name: str, threads: int = 1) -> Features | None:
    """None stands for the judge's own features."""
    if name == "judge":
        return None
    if name == "dinov2":
        return _dinov2()
    if Path(name).suffix.lower() != ".onnx" or not Path(name).is_file():
        raise InputError(f"A feature network is judge, dinov2 or an .onnx file, and {name!r} is none of these.")
    shape = [dim.dim_value for dim in onnx.load(name).graph.input[0].type.tensor_type.shape.dim]
    if len(shape) != 4 or shape[1] != 3:
        raise InputError(f"{name} should take RGB images [N, 3, H, W] in -1..1, but its input has the shape {shape}.")
    session = backends.load(
        name, Path(name).read_bytes(), backend="auto", device="auto", precision="auto", threads=threads
    )
    return _resizing(lambda x: torch.from_numpy(session(x.contiguous().numpy())), shape[2], batch=shape[0] or 32)


def _dinov2() -> Features:
    try:
        from transformers import Dinov2Model

        model = Dinov2Model.from_pretrained(DINOV2, use_safetensors=True).eval()
    except (ImportError, OSError) as error:
        advice = f"It needs a connection to Hugging Face the first time, and {needs('dinov2')}."
        raise InputError(f"Cannot load {DINOV2}: {error}. {advice}") from error
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]

    def network(images: Tensor) -> Tensor:
        return model.to(device())((((images + 1) / 2 - mean) / deviation).to(device())).pooler_output.cpu()

    return _resizing(network, 224, batch=32)


def _resizing(network: Callable[[Tensor], Tensor], size: int, batch: int) -> Features:
    """A size of 0 means that the network takes any."""

    @torch.inference_mode()
    def features(images: Pixels) -> Floats:
        parts = (to_float(part).expand(-1, 3, -1, -1) for part in torch.tensor(images).split(batch))
        resized = (F.interpolate(x, size or images.shape[1], mode="bicubic", antialias=True) for x in parts)
        return np.concatenate([network(x.clamp(-1, 1)).flatten(1).numpy() for x in resized])

    return features
