"""Every training that runs on a cluster, at a size that takes a moment: name -> (function, its arguments)."""

import numpy as np
import torch

from pipeline.data.labels import Column
from pipeline.models.stylegan2 import StyleGAN2
from pipeline.params import GeneratorParams, JudgeParams, PriorParams
from pipeline.training.generator import train_generator
from pipeline.training.inverter import train_inverter
from pipeline.training.judge import train_judge
from pipeline.training.prior import train_prior

NAMES = ["generator", "inverter", "prior", "judge"]


def tiny(name, steps, batch_size=8):
    random = np.random.default_rng(0)
    shards = list(random.integers(0, 255, (4, 10, 8, 8, 3), np.uint8))
    held_out, latents = torch.from_numpy(shards[0][:2]), torch.from_numpy(random.standard_normal((90, 4), np.float32))
    config = GeneratorParams(steps=steps, batch_size=batch_size, latent_dim=4, max_width=16, adversarial=0.1)
    prior = PriorParams(steps=steps, batch_size=batch_size, width=16, depth=1)
    columns = [Column("a", "continuous", random.random(40, np.float32), ())]
    torch.manual_seed(0)
    stylegan = StyleGAN2({"noise_dim": 4, "widths": [4]}, {"latent_dim": 4, "widths": [8, 8], "channels": 3})
    stylegan.eval().requires_grad_(False)
    return {
        "generator": (train_generator, (shards, held_out, config, None, 0)),
        "inverter": (train_inverter, (shards, held_out, config, None, 0, stylegan)),
        "prior": (train_prior, (latents[:60], latents[60:], prior, 0)),
        "judge": (train_judge, (shards, columns, JudgeParams(steps=steps, width=4), 0)),
    }[name]


def weights(result):
    network = result[0] if isinstance(result, tuple) else result
    return torch.cat([tensor.flatten().float() for tensor in network.state_dict().values()])
