"""Export the networks to ONNX. Apart from `export`, so that a change of labels does not repeat it."""

import numpy as np
import torch

from inference import bundle
from pipeline import generators, paths, stage
from pipeline.graphs import example_count, export_all
from pipeline.models import saving
from pipeline.models.denoiser import Denoiser
from pipeline.params import Params


def main(params: Params, log: stage.Tracker) -> None:
    generator, denoiser = generators.load(paths.GENERATOR), saving.load(Denoiser, paths.PRIOR)
    # The probe ships with the bundle, so it is made of the prior's samples and never of training images.
    with np.load(paths.PRIOR / bundle.PRIOR) as prior:
        u = torch.from_numpy(prior["anchors"][: example_count(generator)]).float()
        latents = torch.from_numpy(prior["space.origin"] + u.numpy() @ prior["space.basis"])
    graphs = generator.graphs(latents) | {bundle.DENOISER: generators.Graph(denoiser, [u], [torch.full((1, 1), 0.7)])}
    paths.GRAPHS.mkdir(parents=True, exist_ok=True)
    for name, data in export_all(graphs).items():
        (paths.GRAPHS / name).write_bytes(data)


if __name__ == "__main__":
    stage.run("graphs", main)
