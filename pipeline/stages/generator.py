"""Train the built-in generator."""

import torch

from pipeline import paths, stage
from pipeline.cluster import connect
from pipeline.data.store import ImageStore
from pipeline.models import resnet, saving
from pipeline.params import Params
from pipeline.training.generator import train_generator


def main(params: Params, log: stage.Tracker) -> None:
    store, config = ImageStore(paths.IMAGES), params.generator
    perceptual = resnet.load_weights(config.perceptual_network) if config.perceptual_network else None
    held_out = torch.from_numpy(store.held_out[0][: config.batch_size].copy())
    with connect(params.cluster) as cluster:
        arguments = cluster.share(store.train), held_out, config, perceptual, params.seed
        generator = cluster.train(train_generator, *arguments, name="generator", steps=config.steps, log=log)
    saving.save(generator, paths.GENERATOR)


if __name__ == "__main__":
    stage.run("generator", main)
