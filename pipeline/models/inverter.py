"""The encoder of a pretrained StyleGAN2: one network finds a w, and another refines it into W+."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.models.autoencoder import Encoder

LARGEST_INPUT = 256
RANK = 256  # of the refiner's corrections
ERROR_GAIN = 4.0  # brings a reconstruction's error to the scale of an image


def _shrunk(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, images.shape[2] // LARGEST_INPUT) if images.shape[2] > LARGEST_INPUT else images


class _InW(nn.Module):
    """Networks answer in standard deviations along W's principal axes, so they keep to the directions that W uses."""

    origin: Tensor
    basis: Tensor

    def __init__(self, latent_dim: int) -> None:
        super().__init__()
        self.register_buffer("origin", torch.zeros(latent_dim))
        self.register_buffer("basis", torch.eye(latent_dim))

    def spanned(self, deviations: Tensor) -> Tensor:
        with torch.autocast(deviations.device.type, enabled=False):
            return deviations.float() @ self.basis


class LatentEncoder(_InW):
    """Images [N, C, H, W] in −1…1 to latents [N, D]."""

    def __init__(self, channels: int, latent_dim: int, widths: Sequence[int]) -> None:
        super().__init__(latent_dim)
        self.network = Encoder(channels, widths, latent_dim)

    def forward(self, images: Tensor) -> Tensor:
        return self.origin + self.spanned(self.network(_shrunk(images)))

    def features(self, images: Tensor) -> Tensor:
        """[N, F]: the last maps before the output layer, which hold more of an image than its w does."""
        return nn.Sequential(*list(self.network)[:-1])(_shrunk(images))


class Refiner(_InW):
    """(images, their reconstructions, the W+ codes [N, L, D] behind those) to better codes, as in ReStyle.

    The mean over the layers never changes. It stays the w that the classifiers read and that edits move.
    """

    def __init__(self, channels: int, latent_dim: int, widths: Sequence[int], layers: int) -> None:
        super().__init__(latent_dim)
        self.network = Encoder(2 * channels, widths, RANK)
        # Flat, it takes Adam's steps: orthogonalising so wide a matrix would cost more than the rest of a step.
        self.readout = nn.Parameter(torch.zeros(RANK * layers * latent_dim))
        self.kept = nn.Parameter(torch.ones(()))

    def forward(self, images: Tensor, reconstructions: Tensor, codes: Tensor) -> Tensor:
        seen = torch.cat([_shrunk(reconstructions), ERROR_GAIN * _shrunk(images - reconstructions)], 1)
        steps = self.spanned((self.network(seen) @ self.readout.view(RANK, -1)).unflatten(1, codes.shape[1:]))
        w = codes.mean(1, keepdim=True)
        return w + self.kept * (codes - w) + steps - steps.mean(1, keepdim=True)


class Inverter(nn.Module):
    def __init__(self, channels: int, latent_dim: int, widths: Sequence[int], layers: int) -> None:
        super().__init__()
        self.config = {"channels": channels, "latent_dim": latent_dim, "widths": list(widths), "layers": layers}
        self.encoder = LatentEncoder(channels, latent_dim, widths)
        self.refiner = Refiner(channels, latent_dim, widths, layers)

    def span(self, samples: Tensor) -> None:
        """Take W's mean and axes from samples [N, D] of the mapping network."""
        variances, axes = torch.linalg.eigh(samples.double().T.cov())
        for network in (self.encoder, self.refiner):
            network.origin.copy_(samples.mean(0))
            network.basis.copy_((axes * variances.clamp(min=1e-6 * variances.max() + 1e-12).sqrt()).T)
