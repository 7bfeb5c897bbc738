"""Get the latents that the prior and the classifiers learn from, and measure how well held-out images come back."""

from collections.abc import Iterable

import numpy as np
import torch

from inference.classifier import Floats
from inference.images import Pixels, grid
from inference.photos import misfit, misfit_limits
from pipeline import generators, paths, stage
from pipeline.cluster import Cluster, connect
from pipeline.data.latents import Latents, Samples
from pipeline.data.shape import samples
from pipeline.data.store import ImageStore
from pipeline.params import EncodeParams, Params
from pipeline.training import labelling
from pipeline.training.encoding import decode, encode, in_tasks

MEASURED = 512
FOR_AXES = 4096


def sample(
    cluster: Cluster, generator: generators.StyleGAN, store: ImageStore, config: EncodeParams, seed: int
) -> Samples:
    random = torch.Generator().manual_seed(seed)
    counts = map(len, torch.arange(config.samples).split(8192))
    latents = torch.cat([generator.network.mapping.sample(count, random) for count in counts]).numpy()

    first = store.train[: -(-FOR_AXES // len(store.train[0]))]
    axes = labelling.principal_axes(
        np.concatenate(list(cluster.map(labelling.image_features, first, generator, name="feature axes")))
    )
    real = (
        cluster.map(labelling.image_features, side, generator, axes, name="features")
        for side in (store.train, store.held_out)
    )
    real_features = np.concatenate([part for side in real for part in side])
    parts = in_tasks(latents[: config.labelled], generator)
    features = list(cluster.map(labelling.sample_features, parts, generator, axes, name="decode samples"))
    return Samples(latents, np.concatenate(features), real_features)


def main(params: Params, log: stage.Tracker) -> None:
    store, generator = ImageStore(paths.IMAGES), generators.load(paths.GENERATOR)
    images = store.held_out[0][: max(128, MEASURED // generator.passes)]
    mirrored, drawn = np.empty((0, generator.latent_dim), np.float32), None
    with connect(params.cluster) as cluster:

        def encoded(shards: Iterable[Pixels], total: int, name: str, steps: int = params.encode.refine_steps) -> Floats:
            return np.concatenate(list(cluster.map(encode, shards, generator, steps, name=name, total=total)))

        if store.latents:
            train, held_out = np.split(np.load(store.latents), [store.train_count])
        else:
            train = encoded(store.train, len(store.train), "encode")
            held_out = encoded(store.held_out, len(store.held_out), "encode held out")
            if isinstance(generator, generators.StyleGAN) and samples(generator.shape, params.encode):
                drawn = sample(cluster, generator, store, params.encode, params.seed)
            elif params.generator.mirror:
                mirrored = encoded((shard[:, :, ::-1] for shard in store.train), len(store.train), "encode mirrored")
        # By the encoder alone, as the Engine will check a photo.
        parts = in_tasks(encoded([images], 1, "encode again", 0), generator)
        rebuilt = np.concatenate(list(cluster.map(decode, parts, generator, name="reconstruct")))

    typical, largest = misfit_limits(misfit(images, rebuilt))
    info = generator.describe(store.preprocessing, typical_misfit=typical, largest_misfit=largest)
    Latents(info, train, held_out, mirrored, drawn).write(paths.LATENTS)
    error = np.square(images - rebuilt.astype(np.float32)).mean()
    log.metrics({"held_out_psnr": 10 * np.log10(255**2 / max(error, 1e-3)), "held_out_misfit": typical})
    log.image("reconstructions", grid([*images[:12], *rebuilt[:12]], len(images[:12])))


if __name__ == "__main__":
    stage.run("encode", main)
