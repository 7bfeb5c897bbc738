"""Train the built-in generator, or take a pretrained one and train the encoder that it lacks."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from pipeline import checkpoints, generators, paths, stage
from pipeline.cluster import connect
from pipeline.data.store import ImageStore
from pipeline.models import resnet
from pipeline.params import Params
from pipeline.training.generator import train_generator
from pipeline.training.inverter import train_inverter

T = TypeVar("T")


def main(params: Params, log: stage.Tracker) -> None:
    store, config = ImageStore(paths.IMAGES), params.generator

    def train(loop: Callable[..., T], finish: Callable[[T], generators.Generator], *frozen: Any) -> None:
        perceptual = resnet.load_weights(config.perceptual_network) if config.perceptual_network else None
        held_out = torch.from_numpy(store.held_out[0][: config.batch_size].copy())
        with connect(params.cluster) as cluster:
            arguments = cluster.share(store.train), held_out, config, perceptual, params.seed, *frozen
            finish(cluster.train(loop, *arguments, name="generator", steps=config.steps, log=log)).save(paths.GENERATOR)

    if config.checkpoint is None:
        train(train_generator, generators.BuiltIn)
    elif isinstance(given := generators.pretrained(checkpoints.load(config.checkpoint)), generators.StyleGAN):
        train(train_inverter, partial(generators.StyleGAN, given.network), given.network)
    else:
        given.save(paths.GENERATOR)


if __name__ == "__main__":
    stage.run("generator", main)
