"""Train the latent diffusion prior, draw its anchors, and check that it has not memorised."""

import sys

import numpy as np
import torch

from inference.bundle import PRIOR, pack
from pipeline import paths, stage
from pipeline.cluster import connect
from pipeline.data.latents import Latents
from pipeline.models import saving
from pipeline.params import Params
from pipeline.training.prior import draw_anchors, nearest_distance, train_prior

CHUNK = 4096


def main(params: Params, log: stage.Tracker) -> None:
    (train, unseen), config = Latents.read(paths.LATENTS).for_prior(), params.prior
    with connect(params.cluster) as cluster:
        arguments = torch.from_numpy(train), torch.from_numpy(unseen), config, params.seed
        denoiser, space = cluster.train(train_prior, *arguments, name="prior", steps=config.steps, log=log)
        chunks = [(params.seed, start, min(CHUNK, config.anchors - start)) for start in range(0, config.anchors, CHUNK)]
        anchors = np.concatenate(list(cluster.map(draw_anchors, chunks, denoiser, name="anchors")))
        saving.save(denoiser, paths.PRIOR)
        (paths.PRIOR / PRIOR).write_bytes(pack(space=space, anchors=anchors.astype(np.float16)))

    samples = nearest_distance(space.to_latents(anchors[:1000]), train)
    held_out = nearest_distance(unseen[:1000], train)
    log.metrics({"nearest_training_latent": {"samples": samples, "held_out": held_out}})
    verdict = (
        "" if samples > 0.8 * held_out else " The prior copies its training data: lower prior.steps or prior.width."
    )
    print(
        f"Distance to the nearest training latent: {samples:.3g} for samples, {held_out:.3g} for held-out latents."
        + verdict,
        file=sys.stderr,
    )


if __name__ == "__main__":
    stage.run("prior", main)
