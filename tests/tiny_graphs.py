"""Each kind of network that a bundle holds, tiny, and exported once for all tests."""

from functools import cache

import numpy as np
import torch

from inference import backends
from inference.backends.job import Job, Probe
from inference.bundle import pack
from pipeline.export import to_onnx
from pipeline.models.autoencoder import Encoder
from pipeline.models.denoiser import Denoiser
from pipeline.models.diffae import DiffusionAutoencoder
from pipeline.models.inverter import Inverter, Refiner
from pipeline.models.stylegan2 import Synthesis

DIM = 16


def _unet():
    shape = {"size": 8, "channels": 3, "latent_dim": DIM, "time_dim": 16, "stem": 32, "widths": [32, 64], "blocks": 1}
    return DiffusionAutoencoder(**shape, attention=[], encoder_widths=[32], encoder_blocks=1, encoder_attention=[])


NETWORKS = {
    "synthesis": lambda: (Synthesis(DIM, [32, 32, 16], 3, 256), [torch.randn(5, DIM)]),
    "encoder": lambda: (Encoder(3, [32, 16, 16], DIM), [torch.randn(5, 3, 16, 16)]),
    "unet": lambda: (_unet(), [torch.randn(5, 3, 8, 8), torch.tensor([999, 3, 0, 257, 500]), torch.randn(5, DIM)]),
    "semantic encoder": lambda: (_unet().encoder, [torch.randn(5, 3, 8, 8)]),
    "refiner": lambda: (
        Refiner(Synthesis(DIM, [32, 32], 3), Inverter(3, DIM, [16, 16], 4)),
        [torch.randn(5, 3, 8, 8), torch.randn(5, 4, DIM)],
    ),
    "prior": lambda: (Denoiser(DIM, 16, 1), [torch.randn(5, DIM)], [torch.ones(1, 1)]),
}


@cache
def exported(name):
    """The graph, its probe's arrays, and five rows of inputs."""
    torch.manual_seed(0)
    network, batched, *fixed = NETWORKS[name]()
    return *to_onnx(name, network, batched, *fixed), [x.numpy() for x in batched]


def job(name):
    model, probe, _ = exported(name)
    return Job(name, model, Probe.read(name, pack(**probe)), 2)


def inputs(name, rows=5):
    return [x[np.arange(rows) % len(x)] for x in exported(name)[2]]


def load(name, offset=0.0, **options):
    """`offset` makes the probe wrong."""
    model, probe, _ = exported(name)
    probes = pack(**probe | {f"{name}.output": probe[f"{name}.output"] + np.float32(offset)})
    defaults = {"backend": "auto", "device": "auto", "precision": "auto", "threads": 2}
    return backends.load(name, model, probes=probes, **defaults | options)


def expected(name, rows=5):
    return load(name, backend="onnxruntime", device="cpu")(*inputs(name, rows))


def error(found, wanted):
    return np.sqrt(np.square(found - wanted).mean() / np.square(wanted).mean())
