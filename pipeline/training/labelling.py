"""Sample and label: an image model learns the user's labels, and passes them on to the generator's own samples.

The image model is a frozen part that knows no labels, whose features are kept, and a small head for each attribute.
It shares nothing with the judge.
"""

import math
from collections.abc import Iterator, Sequence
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
from pipeline.models.autoencoder import shrunk, to_float
from pipeline.models.resnet import ResNet
from pipeline.params import ClassifierParams
from pipeline.training.classifier import ERROR_MARGIN, train_classifier
from pipeline.training.encoding import batched, decode
from pipeline.training.targets import as_targets, target_score
from pipeline.training.worker import Worker

FEATURES = 384
# How far the latents around an image lie from it, as shares of a sample's distance from the mean.
NEAREST, FURTHEST = 0.2, 0.9


@dataclass(frozen=True)
class Backbone:
    """The image model's frozen part: the encoder's last maps, and a pretrained ResNet's where there is one."""

    generator: StyleGAN
    resnet: ResNet | None
    axes: Floats | None = None  # onto which the features are projected
    drawn_look: Floats | float = 0.0  # what being drawn by the generator adds to a picture's features

    def survey(self, images: Pixels) -> tuple[Floats, Floats]:
        """The images' features and, for some, how those of their reconstructions differ."""
        features, few = self.of_images(images), len(images) // 4 + 1
        return features, self.of_latents(self._codes(images[:few])) - features[:few]

    def fitted(self, features: Floats, differences: Floats, seed: int) -> "Backbone":
        """From a `survey`. The encoder learns to tell drawn pictures from real ones, which would bias every label."""
        assert self.generator.inverter
        look, axes = differences.mean(0), principal_axes(features, seed)
        look[self.generator.inverter.feature_count :] = 0  # to a ResNet a reconstruction is blurred, unlike a sample
        return replace(self, axes=axes, drawn_look=look @ axes)

    def of_images(self, images: Pixels) -> Floats:
        features = batched(self._features, images, self.generator)
        return features if self.axes is None else features @ self.axes

    def of_latents(self, latents: Floats) -> Floats:
        return self.of_images(decode(latents, self.generator)) - self.drawn_look

    def around(self, task: tuple[Pixels, Floats]) -> tuple[Floats, Floats]:
        """Latents and features of (images, moves). Edits of photos pass here, where the generator's samples do not."""
        images, moves = task
        codes = self._codes(images) + moves[:, None]
        return codes.mean(1), self.of_latents(codes)

    def _codes(self, images: Pixels) -> Floats:
        return batched(lambda batch: self.generator.codes(to_float(batch)), images, self.generator)

    def _features(self, batch: Tensor) -> Tensor:
        assert self.generator.inverter
        images = to_float(batch)
        with Worker(device=batch.device).autocast():
            parts = [self.generator.inverter.features(images)]
            if self.resnet:
                maps = self.resnet.to(images.device)(shrunk(images))[1:]
                parts = [
                    F.normalize(x.flatten(1).float()) for x in (*parts, *(F.adaptive_avg_pool2d(x, 4) for x in maps))
                ]
        return torch.cat(parts, 1).float()


def nearby(shards: Sequence[Pixels], samples: Floats, size: int, seed: int) -> Iterator[tuple[Pixels, Floats]]:
    """Tasks for `Backbone.around`, of at most `size` images, with one move for each of `samples`."""
    shares = np.random.default_rng(seed).uniform(NEAREST, FURTHEST, (len(samples), 1)).astype(np.float32)
    moves = shares * (samples - samples.mean(0))
    while len(moves):
        for images in (shard[at : at + size] for shard in shards for at in range(0, len(shard), size)):
            if not len(moves):
                break
            yield images[: len(moves)], moves[: len(images)]
            moves = moves[len(images) :]


def principal_axes(features: Floats, seed: int) -> Floats:
    """[F, at most FEATURES], half way to whitening, so that faint features such as glasses count too."""
    torch.manual_seed(seed)
    _, values, axes = torch.pca_lowrank(torch.from_numpy(features), min(FEATURES, *features.shape))
    return (axes / (values / values[0].clamp(min=1e-12) + 1e-3).sqrt()).contiguous().numpy()


def train_on_samples(
    column: Column, latents: Tensor, train_count: int, params: ClassifierParams, seed: int, samples: Samples
) -> tuple[Attribute, Classifier, Classifier]:
    """As `train_classifier`, but from the samples that a head labels, with some of the real images' `latents`."""
    head, labeller, _ = train_classifier(column, torch.tensor(samples.real_features), train_count, params, seed)
    outputs, real = labeller(samples.features), min(train_count, len(samples.labelled) // 4)
    guessed = outputs if column.kind == "continuous" else softmax(outputs, axis=1)
    labels = replace(column, values=np.concatenate([as_targets(column)[:real].numpy(), guessed]))
    drawn = torch.cat([latents[:real], torch.tensor(samples.labelled)])
    fitted, best, linear = train_classifier(labels, drawn, len(drawn) - len(outputs) // 10, params, seed)

    # Even a head that has learnt nothing is easy to imitate, so only the real labels say how good an attribute is.
    changes: dict[str, object] = {"model": fitted.model, "margins": fitted.margins}
    if column.kind == "continuous":
        changes["margins"] = (ERROR_MARGIN * math.hypot(head.score, fitted.score),)
    if len(rows := train_count + np.flatnonzero(column.known[train_count:])):
        changes["score"] = target_score(torch.from_numpy(best(latents[rows].numpy())), as_targets(column)[rows])
    return head.model_copy(update=changes), best, linear
