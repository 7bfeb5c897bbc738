"""Train the built-in generator, or take a pretrained one and train the encoder that it lacks."""

from collections.abc import Callable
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

    def train(loop: Callable[..., T], *frozen: Any) -> T:
        perceptual = resnet.load_weights(config.perceptual_network) if config.perceptual_network else None
        held_out = torch.from_numpy(store.held_out[0][: config.batch_size].copy())
        with connect(params.cluster) as cluster:
            arguments = cluster.share(store.train), held_out, config, perceptual, params.seed, *frozen
            return cluster.train(loop, *arguments, name="generator", steps=config.steps, log=log)

    generator: generators.Generator
    if config.checkpoint is None:
        generator = generators.BuiltIn(train(train_generator))
    elif isinstance(generator := generators.pretrained(checkpoints.load(config.checkpoint)), generators.StyleGAN):
        generator.inverter = train(train_inverter, generator.network)
    generator.save(paths.GENERATOR)


if __name__ == "__main__":
    stage.run("generator", main)
