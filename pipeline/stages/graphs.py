"""Export the networks to ONNX. Apart from `export`, so that a change of labels does not repeat it."""

import numpy as np
import torch

from inference import bundle
from pipeline import paths, stage
from pipeline.export import BATCH_SIZES, to_onnx
from pipeline.models import saving
from pipeline.models.autoencoder import Autoencoder
from pipeline.models.denoiser import Denoiser
from pipeline.params import Params


def main(params: Params, log: stage.Tracker) -> None:
    generator, denoiser = saving.load(Autoencoder, paths.GENERATOR), saving.load(Denoiser, paths.PRIOR)
    # The probe ships with the bundle, so it is made of the prior's samples and never of training images.
    with np.load(paths.PRIOR / bundle.PRIOR) as prior:
        u = torch.from_numpy(prior["anchors"][: max(BATCH_SIZES)]).float()
        latents = torch.from_numpy(prior["space.origin"] + u.numpy() @ prior["space.basis"])
    graphs = {
        bundle.DECODER: to_onnx(bundle.DECODER, generator.synthesis, [latents]),
        bundle.ENCODER: to_onnx(bundle.ENCODER, generator.encoder, [generator.synthesis(latents).clamp(-1, 1)]),
        bundle.DENOISER: to_onnx(bundle.DENOISER, denoiser, [u], [torch.full((1, 1), 0.7)]),
    }
    paths.GRAPHS.mkdir(parents=True, exist_ok=True)
    for name, (graph, _) in graphs.items():
        (paths.GRAPHS / name).write_bytes(graph)
    probe = {key: array for _, arrays in graphs.values() for key, array in arrays.items()}
    (paths.GRAPHS / bundle.PROBE).write_bytes(bundle.pack(**probe))


if __name__ == "__main__":
    stage.run("graphs", main)
