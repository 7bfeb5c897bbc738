"""Runs the trained generator over a shard of images."""

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.models.autoencoder import Autoencoder, to_bytes, to_float

BATCH_PIXELS = 1 << 17


@torch.inference_mode()
def encode(images: NDArray[np.uint8], generator: Autoencoder) -> NDArray[np.float32]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = torch.from_numpy(images.copy()).split(max(1, BATCH_PIXELS // images.shape[1] ** 2))
    return torch.cat([generator.to(device).encoder(to_float(batch.to(device))) for batch in batches]).cpu().numpy()


@torch.inference_mode()
def decode(latents: NDArray[np.float32], generator: Autoencoder) -> NDArray[np.uint8]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = torch.from_numpy(latents.copy()).split(max(1, BATCH_PIXELS // generator.synthesis.size**2))
    return torch.cat([to_bytes(generator.to(device).synthesis(batch.to(device))) for batch in batches]).cpu().numpy()
