"""Trains an encoder against a frozen StyleGAN2."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.models.autoencoder import LARGEST_INPUT, shrunk, to_float, widths_for
from pipeline.models.inverter import LATENT_PENALTY, Inverter
from pipeline.models.resnet import ResNet, unit
from pipeline.models.stylegan2 import StyleGAN2
from pipeline.params import GeneratorParams
from pipeline.training.batches import Batches, Shards, jitter
from pipeline.training.loop import Losses, optimise
from pipeline.training.worker import Worker

SAMPLE_WEIGHT, PERCEPTUAL_WEIGHT = 0.02, 0.2
# Layers far apart resist an edit, which moves them all alike.
APART_PENALTY = 0.01
# Every so many images are rebuilt from the layers' mean alone, since that is all that the classifiers read.
PLAIN_EVERY = 8
# Rebuilt at once. The backward pass of an official generator holds about 1 GB for a million.
PART_PIXELS = {"cpu": 1 << 20, "cuda": 1 << 22}


def train_inverter(
    worker: Worker,
    shards: Shards,
    held_out: Tensor,
    params: GeneratorParams,
    resnet: dict[str, Tensor] | None,
    seed: int,
    stylegan: StyleGAN2,
) -> Inverter:
    """Half of `batch_size` is real images to rebuild. Some samples join them, whose latents are known.

    `held_out` is a few uint8 images whose PSNR is reported; `resnet` holds the perceptual network's weights.
    """
    torch.manual_seed(seed)
    random = torch.Generator().manual_seed(seed)
    widths = widths_for(min(stylegan.size, LARGEST_INPUT), params.width, params.max_width)
    inverter = Inverter(stylegan.channels, stylegan.latent_dim, widths, stylegan.synthesis.num_ws)
    inverter.span(stylegan.mapping.sample(20_000, random))
    resnet = resnet if params.perceptual else None  # it may be there for the labeller alone
    features = ResNet(resnet) if resnet else nn.Identity()
    nn.ModuleList([inverter, stylegan, features]).to(worker.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    synthesis = stylegan.synthesis.train()  # which only chooses the layout with the quicker backward pass
    stream = Batches(shards, max(params.batch_size // 2, worker.world_size), random)
    part_size = max(1, PART_PIXELS[worker.device.type] // stylegan.size**2)

    def of_part(real: Tensor, is_apart: Tensor, known: Tensor) -> Losses:
        with worker.autocast():
            drawn = [synthesis(known).clamp(-1, 1)] if len(known) else []
            codes, found = inverter(torch.cat([real, *drawn])).split([len(real), len(known)])
            latents = codes.mean(1, keepdim=True)
            rebuilt = synthesis(torch.where(is_apart[:, None, None], codes, latents))
            terms = {}
            if resnet:
                pairs = zip(features(shrunk(rebuilt))[1:], features(shrunk(real))[1:], strict=True)
                distances = [F.mse_loss(unit(ours), unit(theirs)) for ours, theirs in pairs]
                terms["perceptual"] = PERCEPTUAL_WEIGHT * params.perceptual * torch.stack(distances).mean()
        terms["pixel"] = F.mse_loss(rebuilt, real)
        terms["apart"] = APART_PENALTY * ((codes - latents) / inverter.spread).square().mean()
        terms["latent"] = LATENT_PENALTY * inverter.deviations(latents).square().mean()
        return terms | {"samples": SAMPLE_WEIGHT * ((found.mean(1) - known) / inverter.spread).square().mean(1).sum()}

    def losses() -> Iterator[Losses]:
        images, _ = next(stream)
        draws = worker.part(torch.rand(len(images), 10, generator=random) * 2 - 1)
        samples = worker.part(stylegan.mapping.sample(max(len(images) // 8, worker.world_size), random))
        batch = worker.part(images), draws, worker.part(torch.arange(len(images)) % PLAIN_EVERY > 0), samples
        count = -(-len(draws) // part_size)
        for part, drawn, is_apart, known in zip(*(x.tensor_split(count) for x in batch), strict=True):
            terms = of_part(jitter(to_float(part), drawn, params.jitter, mirror=params.mirror), is_apart, known)
            yield {
                name: x * (1 / len(samples) if name == "samples" else len(part) / len(draws))
                for name, x in terms.items()
            }

    probe = to_float(held_out[:part_size].to(worker.device))
    for step, trained, means in optimise(
        worker,
        inverter,
        losses,
        steps=params.steps,
        learning_rate=params.learning_rate,
        weight_decay=0.05,
        momentum=0.8,
        keep=[random, stream],
    ):
        with worker.autocast():
            error = F.mse_loss(synthesis(trained(probe)).clamp(-1, 1), probe)
        worker.report(step, means | {"held_out_psnr": 10 * torch.log10(4 / error).item()})
    return trained.cpu()
