"""What the judge sees in pictures, and the real images that results are compared with."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from inference.classifier import Floats
from inference.images import Pixels
from pipeline.data.labels import Column
from pipeline.data.store import ImageStore, Shards
from pipeline.evaluation.features import Features
from pipeline.models.autoencoder import to_float
from pipeline.models.judge import Judge
from pipeline.training.worker import device

Values = dict[str, Floats]
"""For each attribute, [N] values or class indices (1 is yes). NaN is unknown."""
MOST_REAL, MOST_PIXELS = 5000, 1 << 26


@dataclass(frozen=True)
class Seen:
    features: Floats
    values: Values


@dataclass(frozen=True)
class Viewer:
    judge: Judge
    columns: Sequence[Column]
    features: Features | None = None

    @torch.inference_mode()
    def see(self, images: Pixels) -> Seen:
        batches = torch.tensor(images).split(max(1, (1 << 18) // images.shape[1] ** 2))
        judge = copy.deepcopy(self.judge).to(device())  # the original may yet be sent to a worker
        features, outputs = zip(*(judge(to_float(batch.to(device()))) for batch in batches), strict=True)
        values = {}
        for column, parts in zip(self.columns, zip(*outputs, strict=True), strict=True):
            output = torch.cat(parts).cpu()
            values[column.name] = (output[:, 0] if column.kind == "continuous" else output.argmax(1).float()).numpy()
        return Seen(self.features(images) if self.features else torch.cat(features).cpu().numpy(), values)


def agreement(column: Column, judged: Floats, labels: Floats) -> float | None:
    """Accuracy or, for a continuous attribute, root mean squared error. None if no label is known."""
    judged, labels = judged[~np.isnan(labels)], labels[~np.isnan(labels)]
    if not len(labels):
        return None
    return float(np.sqrt(np.mean((judged - labels) ** 2)) if column.kind == "continuous" else np.mean(judged == labels))


@dataclass(frozen=True)
class Real:
    """A fair sample of one side of the split, of bounded size. Of large images, only the first are kept."""

    images: Pixels
    labels: Values
    seen: Seen

    @classmethod
    def both_sides(cls, store: ImageStore, viewer: Viewer) -> tuple[Real, Real]:
        labels = {c.name: c.values.round() if c.kind == "binary" else c.values for c in viewer.columns}

        def side(shards: Shards, start: int, kept: int) -> Real:
            parts = [viewer.see(shard) for shard in shards.first(MOST_REAL)]
            values = {name: np.concatenate([part.values[name] for part in parts]) for name in labels}
            seen = Seen(np.concatenate([part.features for part in parts]), values)
            rows = slice(start, start + len(seen.features))
            return cls(np.concatenate([*shards.first(kept)]), {name: x[rows] for name, x in labels.items()}, seen)

        most = min(MOST_REAL, MOST_PIXELS // store.preprocessing.size**2)
        return side(store.train, 0, 0), side(store.held_out, store.train_count, most)
