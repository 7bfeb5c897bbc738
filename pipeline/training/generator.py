"""Trains the built-in generator as an autoencoder, with pixel, perceptual and adversarial losses."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.models.autoencoder import Autoencoder, to_float, widths_for
from pipeline.models.critic import Critic
from pipeline.models.resnet import WIDTHS, ResNet, unit
from pipeline.params import GeneratorParams
from pipeline.training.batches import Batches, Shards, jitter
from pipeline.training.loop import optimise
from pipeline.training.worker import Worker

LATENT_NOISE = 0.15
LATENT_PENALTY = 0.01
ADVERSARY_STARTS = 0.2  # share of the steps; a critic teaches little while the pictures are still blobs


def _centred(errors: Tensor, focus: float) -> Tensor:
    """The mean of [N, C, H, W], weighted toward the middle, so that the latent is spent on the subject."""
    line = torch.exp(-focus * torch.linspace(-1, 1, errors.shape[2], device=errors.device) ** 2)
    return (errors.mean((0, 1), dtype=torch.float32) * torch.outer(line, line)).sum() / line.sum() ** 2


def _blends(latents: Tensor) -> Tensor:
    """A quarter as many latents, as spread out but of no real image. The prior draws such, so the critic sees them."""
    count = len(latents) // 4
    first, second = latents[:count], latents[count : 2 * count]
    return (first + second) / 2**0.5 + (1 - 2**0.5) * latents.mean(0)


def _adversarial(critic: Critic, real: list[Tensor], fake: list[Tensor], weight: float) -> dict[str, Tensor]:
    """Both players' losses, each reaching only its own player's weights, so that one backward pass serves both."""
    scores = critic([torch.cat([a.to(b.dtype), b.detach()]) for a, b in zip(real, fake, strict=True)])
    count = len(real[0])
    hinge = torch.stack([F.relu(1 - s[:count]).mean() + F.relu(1 + s[count:]).mean() for s in scores]).mean()
    frozen = {name: value.detach() for name, value in critic.named_parameters()}
    fooled = torch.func.functional_call(critic, frozen, (fake,))
    return {"critic": hinge, "adversarial": weight * torch.stack([F.softplus(-s).mean() for s in fooled]).mean()}


def train_generator(
    worker: Worker,
    shards: Shards,
    held_out: Tensor,
    params: GeneratorParams,
    resnet: dict[str, Tensor] | None,
    seed: int,
) -> Autoencoder:
    """`held_out` is a few uint8 images whose PSNR is reported; `resnet` holds the perceptual network's weights."""
    torch.manual_seed(seed)
    random = torch.Generator().manual_seed(seed)
    _, size, _, channels = held_out.shape
    generator = Autoencoder(channels, params.latent_dim, widths_for(size, params.width, params.max_width))
    critic = Critic(channels, WIDTHS[1:] if resnet else ())
    networks = nn.ModuleList([generator, critic] if params.adversarial else [generator])
    features = ResNet(resnet) if resnet else nn.Identity()
    nn.ModuleList([networks, features]).to(worker.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    stream = Batches(shards, params.batch_size, random)

    def losses() -> dict[str, Tensor]:
        step, (images, _) = stream.drawn, next(stream)
        draws = worker.part(torch.rand(len(images), 10, generator=random) * 2 - 1)
        noise = worker.part(torch.randn(len(images), params.latent_dim, generator=random))
        real = [jitter(to_float(worker.part(images)), draws, params.jitter, mirror=params.mirror)]
        with worker.autocast():
            # Noise, with a penalty that stops the latents outgrowing it, makes nearby latents decode alike.
            latents = generator.encoder(real[0]).float()
            noisy, count = latents + LATENT_NOISE * noise, len(latents)
            contested = params.adversarial > 0 and step >= ADVERSARY_STARTS * params.steps
            if contested:
                noisy = torch.cat([noisy, worker.rows(_blends(worker.whole(noisy, len(images))))])
            fake = [generator.synthesis(noisy)]
            terms = {
                "pixel": _centred(F.smooth_l1_loss(fake[0][:count], real[0], reduction="none", beta=0.2), params.focus),
                "latent": LATENT_PENALTY * latents.square().mean(),
            }
            if resnet:
                real += [unit(x) for x in features(real[0])[1:]]
                fake += [unit(x) for x in features(fake[0])[1:]]
                distances = [
                    _centred((a[:count] - b).square(), params.focus) for a, b in zip(fake[1:], real[1:], strict=True)
                ]
                terms["perceptual"] = params.perceptual * torch.stack(distances).mean()
            if contested:
                terms |= _adversarial(critic, real, fake, params.adversarial)
        return terms

    probe = to_float(held_out.to(worker.device))
    for step, averaged, means in optimise(
        worker,
        networks,
        losses,
        steps=params.steps,
        learning_rate=params.learning_rate,
        weight_decay=0.05,
        keep=[random, stream],
    ):
        trained = cast(Autoencoder, averaged[0])
        with worker.autocast():
            error = F.mse_loss(trained.synthesis(trained.encoder(probe).float()).clamp(-1, 1), probe)
        worker.report(step, means | {"held_out_psnr": 10 * torch.log10(4 / error).item()})
    return trained.cpu()
