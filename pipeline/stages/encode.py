"""Get the latents that the prior and the classifiers learn from, and measure how well held-out images come back."""

from collections.abc import Iterable
from itertools import chain, tee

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
from pipeline.models import resnet
from pipeline.params import Params
from pipeline.training.encoding import encode, in_tasks, reconstruct
from pipeline.training.labelling import Backbone, nearby

MEASURED, SHOWN = 512, 12
FOR_AXES = 4096


def sample(cluster: Cluster, generator: generators.StyleGAN, store: ImageStore, params: Params) -> Samples:
    random = torch.Generator().manual_seed(params.seed)
    counts = map(len, torch.arange(params.encode.samples).split(8192))
    latents = torch.cat([generator.network.mapping.sample(count, random) for count in counts]).numpy()

    source = params.generator.perceptual_network
    backbone = Backbone(generator, resnet.ResNet(resnet.load_weights(source)) if source else None)
    surveyed = min(len(store.train), -(-FOR_AXES // len(store.train[0])))
    surveys = cluster.map(backbone.survey, store.train[:surveyed], name="feature axes")
    first, differences = map(np.concatenate, zip(*surveys, strict=True))
    backbone = backbone.fitted(first, differences, params.seed)
    shards, total = chain(store.train[surveyed:], store.held_out), len(store.train) - surveyed + len(store.held_out)
    real = np.concatenate(
        [first @ backbone.axes, *cluster.map(backbone.of_images, shards, name="features", total=total)]
    )

    labelled = latents[: params.encode.labelled]
    parts = in_tasks(labelled, generator)
    tasks = nearby(store.train, latents[-(len(labelled) // 2) :], len(parts[0]), params.seed)
    near, near_features = zip(*cluster.map(backbone.around, tasks, name="decode around images"), strict=True)
    features = cluster.map(backbone.of_latents, parts, name="decode samples")
    return Samples(latents, np.concatenate([*near, labelled]), np.concatenate([*near_features, *features]), real)


def measure(
    cluster: Cluster, generator: generators.Generator, store: ImageStore, log: stage.Tracker
) -> tuple[float, float]:
    """The typical and the largest misfit of held-out images: by the encoder alone, as the Engine will check a photo."""
    shards = store.held_out.first(max(128, MEASURED // generator.passes))
    parts, tasks = tee(part for shard in shards for part in in_tasks(shard, generator))
    misfits, errors, originals, copies = [], [], list[Pixels](), list[Pixels]()
    for images, rebuilt in zip(parts, cluster.map(reconstruct, tasks, generator, name="reconstruct"), strict=True):
        misfits.append(misfit(images, rebuilt))
        errors.append(np.square(images - rebuilt.astype(np.float32)).mean((1, 2, 3)))
        originals, copies = [*originals, *images][:SHOWN], [*copies, *rebuilt][:SHOWN]
    typical, largest = misfit_limits(np.concatenate(misfits))
    psnr = 10 * np.log10(255**2 / max(np.concatenate(errors).mean(), 1e-3))
    log.metrics({"held_out_psnr": psnr, "held_out_misfit": typical})
    log.image("reconstructions", grid(originals + copies, len(originals)))
    return typical, largest


def main(params: Params, log: stage.Tracker) -> None:
    store, generator = ImageStore(paths.IMAGES), generators.load(paths.GENERATOR)
    mirrored, drawn = np.empty((0, generator.latent_dim), np.float32), None
    with connect(params.cluster) as cluster:

        def encoded(shards: Iterable[Pixels], total: int, name: str) -> Floats:
            steps = params.encode.refine_steps
            return np.concatenate(list(cluster.map(encode, shards, generator, steps, name=name, total=total)))

        if store.latents:
            train, held_out = np.split(np.load(store.latents), [store.train_count])
        else:
            train = encoded(store.train, len(store.train), "encode")
            held_out = encoded(store.held_out, len(store.held_out), "encode held out")
            if isinstance(generator, generators.StyleGAN) and samples(generator.shape, params.encode):
                drawn = sample(cluster, generator, store, params)
            elif params.generator.mirror:
                mirrored = encoded((shard[:, :, ::-1] for shard in store.train), len(store.train), "encode mirrored")
        typical, largest = measure(cluster, generator, store, log)

    info = generator.describe(store.preprocessing, typical_misfit=typical, largest_misfit=largest)
    Latents(info, train, held_out, mirrored, drawn).write(paths.LATENTS)


if __name__ == "__main__":
    stage.run("encode", main)
