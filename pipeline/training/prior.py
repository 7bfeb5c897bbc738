"""Trains the latent diffusion prior, and measures what the sampler needs to know of it."""

import copy

import numpy as np
import torch
from torch import Tensor

from inference.classifier import Floats
from inference.prior import Space
from inference.solver import SIGMA_MAX, STEPS_FROM_NOISE, noise_levels, solve
from pipeline.models.denoiser import Denoiser
from pipeline.params import PriorParams
from pipeline.training.loop import optimise
from pipeline.training.state import Part
from pipeline.training.worker import Worker

HELD_OUT_DRAWS = 4096


def _sigmas(count: int, random: torch.Generator) -> Tensor:
    return torch.exp(torch.randn(count, 1, generator=random) * 1.1 - 0.1)


def _loss(denoiser: Denoiser, clean: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
    """1 for the best Gaussian at every noise level."""
    return ((denoiser(clean + sigma * noise, sigma) - clean) / denoiser.scale(sigma)).square().mean()


def train_prior(
    worker: Worker, train: Tensor, held_out: Tensor, params: PriorParams, seed: int
) -> tuple[Denoiser, Space]:
    """Latents are [N, D]. Returns the weights with the best held-out loss."""
    torch.manual_seed(seed)
    random = torch.Generator().manual_seed(seed)
    origin, dim = train.mean(0), train.shape[1]
    variances, axes = torch.linalg.eigh(train.double().T.cov())
    scale = variances.mean().sqrt().clamp(min=1e-6)
    variances, axes = (variances / scale**2).clamp(min=1e-6).flip(0).float(), axes.flip(1).float()
    train, held_out = ((latents - origin) @ axes / scale.float() for latents in (train, held_out))

    denoiser = Denoiser(dim, params.width, params.depth)
    denoiser.variances.copy_(variances)
    denoiser.to(worker.device)
    check = held_out[torch.arange(HELD_OUT_DRAWS) % len(held_out)].to(worker.device)
    check_sigma = _sigmas(len(check), random).to(worker.device)
    check_noise = torch.randn(check.shape, generator=random).to(worker.device)

    def losses() -> dict[str, Tensor]:
        clean = train[torch.randint(len(train), (params.batch_size,), generator=random)]
        drawn = clean, _sigmas(len(clean), random), torch.randn(clean.shape, generator=random)
        with worker.autocast():
            return {"loss": _loss(denoiser, *map(worker.part, drawn))}

    best = copy.deepcopy(denoiser).eval().requires_grad_(False)
    best_loss = _loss(best, check, check_sigma, check_noise)
    keep: list[Part] = [random, best, best_loss]
    for step, averaged, means in optimise(
        worker, denoiser, losses, steps=params.steps, learning_rate=params.learning_rate, weight_decay=0.1, keep=keep
    ):
        loss = _loss(averaged, check, check_sigma, check_noise)
        if loss < best_loss:
            best.load_state_dict(averaged.state_dict())
            best_loss.copy_(loss)
        worker.report(step, means | {"held_out_loss": loss.item(), "best_held_out_loss": best_loss.item()})

    sigmas = torch.logspace(-2, 2, 25)
    errors = (best(check + sigma * check_noise, sigma.view(1, 1)) - check for sigma in sigmas.to(worker.device))
    residuals = torch.stack([error.square().mean(0) for error in errors]).clamp(min=1e-9).cpu()
    radius = (torch.cat([train, held_out]).square() / variances).sum(1).sqrt().max()
    arrays = origin, axes.T * scale, variances, sigmas, residuals, radius
    return best.cpu(), Space(*(np.array(array.float().numpy(), order="C") for array in arrays))


@torch.inference_mode()
def draw_anchors(chunk: tuple[int, int, int], denoiser: Denoiser) -> Floats:
    """Unconditional samples, by the Engine's own solver. `chunk` is (seed, index of the first, count)."""
    seed, start, count = chunk
    variances = denoiser.variances.numpy()
    noise = np.random.default_rng([seed, start]).standard_normal((STEPS_FROM_NOISE, count, len(variances)), np.float32)

    def denoise(x: Floats, sigma: float) -> Floats:
        return torch.cat([denoiser(part, torch.tensor([[sigma]])) for part in torch.from_numpy(x).split(512)]).numpy()

    x = np.sqrt(variances + SIGMA_MAX**2) * noise[0]
    return solve(denoise, variances, x, noise_levels(SIGMA_MAX, STEPS_FROM_NOISE), noise[1:])


def nearest_distance(latents: Floats, train: Floats) -> float:
    """The median distance from each of `latents` to its nearest in `train`."""
    distances = [torch.cdist(torch.from_numpy(latents), part).amin(1) for part in torch.from_numpy(train).split(8192)]
    return torch.stack(distances).amin(0).median().item()
