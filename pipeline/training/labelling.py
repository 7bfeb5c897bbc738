"""Sample and label: an image model learns the user's labels, and passes them on to the generator's own samples.

The image model is a frozen part that knows no labels, whose features are kept, and a small head for each attribute.
It shares nothing with the judge.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from inference.attribute import Attribute
from inference.classifier import Classifier, Floats
from inference.images import Pixels
from pipeline.data.labels import Column
from pipeline.data.latents import Samples
from pipeline.generators import StyleGAN
from pipeline.models.autoencoder import to_float
from pipeline.params import ClassifierParams
from pipeline.training.classifier import train_classifier
from pipeline.training.encoding import batched, decode
from pipeline.training.targets import as_targets, target_score

FEATURES = 256


def image_features(images: Pixels, generator: StyleGAN, axes: Floats | None = None) -> Floats:
    inverter = generator.inverter
    assert inverter
    features = batched(lambda batch: inverter.features(to_float(batch)), images, generator)
    return features if axes is None else features @ axes


def sample_features(latents: Floats, generator: StyleGAN, axes: Floats) -> Floats:
    return image_features(decode(latents, generator), generator, axes)


def principal_axes(features: Floats) -> Floats:
    """[F, at most FEATURES], half way to whitening, so that faint features such as glasses count too."""
    _, values, axes = torch.linalg.svd(torch.from_numpy(features - features.mean(0)), full_matrices=False)
    return (axes.T / (values / values[0].clamp(min=1e-12) + 1e-3).sqrt())[:, :FEATURES].contiguous().numpy()


def train_on_samples(
    column: Column, latents: Tensor, train_count: int, params: ClassifierParams, seed: int, samples: Samples
) -> tuple[Attribute, Classifier, Classifier]:
    """As `train_classifier`, but the real images' `latents` only score the result."""
    head, labeller, _ = train_classifier(column, torch.tensor(samples.real_features), train_count, params, seed)
    outputs = labeller(samples.features)
    values = outputs[:, 0] if column.kind == "continuous" else softmax(outputs, axis=1)
    labels = replace(column, values=values[:, 1] if column.kind == "binary" else values)
    drawn = torch.tensor(samples.latents[: len(outputs)])
    fitted, best, linear = train_classifier(labels, drawn, len(drawn) * 9 // 10, params, seed)

    # Even a head that has learnt nothing is easy to imitate, so only the real labels say how good an attribute is.
    changes: dict[str, object] = {"model": fitted.model, "margins": fitted.margins}
    if column.kind == "continuous":
        changes["margins"] = (math.hypot(head.score, fitted.score),)
    if len(rows := train_count + np.flatnonzero(column.known[train_count:])):
        changes["score"] = target_score(torch.from_numpy(best(latents[rows].numpy())), as_targets(column)[rows])
    return head.model_copy(update=changes), best, linear
