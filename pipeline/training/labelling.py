"""Sample and label: an image model learns the user's labels, and passes them on to the generator's own samples.

The image model is a frozen part that knows no labels, whose features are kept, and a small head for each attribute.
It shares nothing with the judge.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor

from inference.attribute import Attribute
from inference.classifier import Classifier, Floats
from inference.images import Pixels
from pipeline.data.labels import Column
from pipeline.data.latents import Samples
from pipeline.generators import StyleGAN
from pipeline.models.autoencoder import to_float
from pipeline.models.inverter import shrunk
from pipeline.models.resnet import ResNet
from pipeline.params import ClassifierParams
from pipeline.training.classifier import train_classifier
from pipeline.training.encoding import batched, decode
from pipeline.training.targets import as_targets, target_score

FEATURES = 384


@dataclass(frozen=True)
class Backbone:
    """The image model's frozen part: the encoder's last maps, and a pretrained ResNet's where there is one."""

    generator: StyleGAN
    resnet: ResNet | None
    axes: Floats | None = None  # onto which the features are projected

    def of_images(self, images: Pixels) -> Floats:
        features = batched(self._features, images, self.generator)
        return features if self.axes is None else features @ self.axes

    def of_latents(self, latents: Floats) -> Floats:
        return self.of_images(decode(latents, self.generator))

    def _features(self, batch: Tensor) -> Tensor:
        assert self.generator.inverter
        images = to_float(batch)
        parts = [self.generator.inverter.features(images)]
        if self.resnet:
            maps = self.resnet.to(images.device)(shrunk(images))[1:]
            parts = [F.normalize(x.flatten(1)) for x in (*parts, *(F.adaptive_avg_pool2d(x, 4) for x in maps))]
        return torch.cat(parts, 1)


def principal_axes(features: Floats, seed: int) -> Floats:
    """[F, at most FEATURES], half way to whitening, so that faint features such as glasses count too."""
    torch.manual_seed(seed)
    _, values, axes = torch.pca_lowrank(torch.from_numpy(features), min(FEATURES, *features.shape))
    return (axes / (values / values[0].clamp(min=1e-12) + 1e-3).sqrt()).contiguous().numpy()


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
