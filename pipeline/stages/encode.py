"""Encode every image, and measure how well held-out ones come back."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

from inference.bundle import GeneratorInfo
from inference.classifier import Floats
from inference.images import Pixels, grid
from inference.photos import misfit
from pipeline import paths, stage
from pipeline.cluster import connect
from pipeline.data.latents import Latents
from pipeline.data.store import ImageStore
from pipeline.models import saving
from pipeline.models.autoencoder import Autoencoder
from pipeline.params import Params
from pipeline.training.encoding import decode, encode

MEASURED = 512


def main(params: Params, log: stage.Tracker) -> None:
    store, generator = ImageStore(paths.IMAGES), saving.load(Autoencoder, paths.GENERATOR)
    with connect(params.cluster) as cluster:

        def encoded(shards: Iterable[Pixels], total: int, name: str) -> Floats:
            return np.concatenate(list(cluster.map(encode, shards, generator, name=name, total=total)))

        train = encoded(store.train, len(store.train), "encode")
        held_out = encoded(store.held_out, len(store.held_out), "encode held out")
        mirrored = train[:0]
        if params.generator.mirror:
            mirrored = encoded((shard[:, :, ::-1] for shard in store.train), len(store.train), "encode mirrored")

    images = store.held_out[0][:MEASURED]
    rebuilt = decode(held_out[: len(images)], generator)
    typical, high = np.quantile(misfit(images, rebuilt), [0.5, 0.99]).tolist()
    info = GeneratorInfo(
        id=hashlib.sha256((paths.GENERATOR / saving.WEIGHTS).read_bytes()).hexdigest(),
        latent_dim=train.shape[1],
        preprocessing=asdict(store.preprocessing),
        typical_misfit=typical,
        largest_misfit=max(high + (high - typical) / 2, 2 * typical),
    )
    Latents(info, train, held_out, mirrored).write(paths.LATENTS)
    error = np.square(images - rebuilt.astype(np.float32)).mean()
    log.metrics({"held_out_psnr": 10 * np.log10(255**2 / max(error, 1e-3)), "held_out_misfit": typical})
    log.image("reconstructions", grid([*images[:12], *rebuilt[:12]], len(images[:12])))


if __name__ == "__main__":
    stage.run("encode", main)
