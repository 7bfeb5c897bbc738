"""Inverts a frozen StyleGAN2: by training an encoder against it, and by optimising each image's latent."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inference.bundle import REFINEMENTS
from pipeline.models.autoencoder import to_float, widths_for
from pipeline.models.inverter import LARGEST_INPUT, Inverter
from pipeline.models.stylegan2 import StyleGAN2, Synthesis
from pipeline.params import GeneratorParams
from pipeline.training.batches import Shards, batches, jitter
from pipeline.training.loop import optimise
from pipeline.training.worker import Worker

# Pixels alone would lead the codes out of W, to where the classifiers know nothing and edits have no effect.
LATENT_PENALTY, OFFSET_PENALTY, SAMPLE_WEIGHT = 0.01, 0.002, 0.1


def _error(drawn: Tensor, wanted: Tensor) -> Tensor:
    return F.mse_loss(drawn.float(), wanted)


def train_inverter(
    worker: Worker, shards: Shards, held_out: Tensor, params: GeneratorParams, stylegan: StyleGAN2, seed: int
) -> Inverter:
    """`held_out` is a few uint8 images whose PSNR is reported. Half of a batch trains each of the two networks."""
    torch.manual_seed(seed)
    random = torch.Generator().manual_seed(seed)
    synthesis, layers = stylegan.synthesis, stylegan.synthesis.num_ws
    widths = widths_for(min(stylegan.size, LARGEST_INPUT), params.width, params.max_width)
    inverter = Inverter(stylegan.channels, stylegan.latent_dim, widths, layers)
    inverter.span(stylegan.mapping.sample(20_000, random))
    nn.ModuleList([inverter, stylegan]).to(worker.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    synthesis.train()  # which only chooses the layout with the quicker backward pass
    origin, whitening = inverter.encoder.origin, inverter.encoder.basis.inverse()
    spread = inverter.encoder.basis.square().sum(0).mean()
    stream = batches(shards, max(params.batch_size // 2, worker.world_size), random)
    carried: list[Tensor] = []

    def losses() -> dict[str, Tensor]:
        images, _ = next(stream)
        draws = worker.part(torch.rand(len(images), 10, generator=random) * 2 - 1)
        real = jitter(to_float(worker.part(images)), draws, params.jitter, mirror=params.mirror)
        half = -(-len(real) // 2)
        known = worker.part(stylegan.mapping.sample(len(images), random))[:half]
        with worker.autocast():
            w, found = inverter.encoder(torch.cat([real, synthesis(known).clamp(-1, 1)])).split([len(real), half])
            plain = synthesis(w)
            # Every other row of the last step comes round again, so later refinements are learnt at no extra cost.
            given = [real[:half], plain[:half].detach(), w[:half, None].detach().expand(-1, layers, -1)]
            given = [torch.cat(pair) for pair in zip(given, carried, strict=True)] if carried else given
            codes = inverter.refiner(*given)
            refined = synthesis(codes)
        carried[:] = [x.detach()[::2][:half] for x in (given[0], refined, codes)]
        return {
            "w": _error(plain, real),
            "w_plus": _error(refined, given[0]),
            "samples": SAMPLE_WEIGHT * F.mse_loss(found, known) / spread,
            "latent": LATENT_PENALTY * ((w - origin) @ whitening).square().mean(),
            "offsets": OFFSET_PENALTY * ((codes - codes.mean(1, keepdim=True)) @ whitening).square().mean(),
        }

    probe = to_float(held_out[: params.batch_size // 2].to(worker.device))
    for step, trained, means in optimise(
        worker, inverter, losses, steps=params.steps, learning_rate=params.learning_rate, weight_decay=0.05
    ):
        with worker.autocast():
            codes = trained.encoder(probe)[:, None].expand(-1, layers, -1)
            for _ in range(REFINEMENTS):
                codes = trained.refiner(probe, synthesis(codes), codes)
            error = _error(synthesis(codes).clamp(-1, 1), probe)
        worker.report(step, means | {"held_out_psnr": 10 * torch.log10(4 / error).item()})
    return trained.cpu()


@torch.enable_grad()
def project(
    synthesis: Synthesis,
    images: Tensor,
    start: Tensor,
    basis: Tensor,
    steps: int,
    *,
    penalty: float = LATENT_PENALTY,
    learning_rate: float = 0.1,
) -> Tensor:
    """Each image's own latent, [N, D] or [N, L, D] as `start` is, by Adam along the rows of `basis`.

    `penalty` weighs the distance from the start.
    """
    move = torch.zeros_like(start, requires_grad=True)
    adam = torch.optim.Adam([move], betas=(0.9, 0.99))
    for step in range(steps):
        adam.param_groups[0]["lr"] = learning_rate * min(1, 2 * (1 - step / steps))
        adam.zero_grad()
        loss = _error(synthesis(start + move @ basis), images) + penalty * move.square().mean()
        (len(images) * loss).backward()
        adam.step()
    return start + move.detach() @ basis
