"""Distances between sets of features, and comparisons between methods at equal accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from inference.classifier import Floats, Mask


def frechet(a: Floats, b: Floats, b_weights: Floats | None = None) -> float:
    """The Fréchet distance between Gaussians fitted to [N, F] and [M, F]. It is FID only with Inception's features."""
    centres: list[Any] = []
    roots: list[Any] = []
    for x, weights in ((a, None), (b, b_weights)):
        share = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
        centres.append(share @ x.astype(float))
        # A square root of the covariance with min(N, F) rows, so that neither many rows nor many features are slow.
        roots.append(np.linalg.qr((x - centres[-1]) * np.sqrt(share)[:, None], mode="r"))
    overlap = np.linalg.norm(roots[0] @ roots[1].T, "nuc")
    return float(np.square(centres[0] - centres[1]).sum() + sum(np.square(root).sum() for root in roots) - 2 * overlap)


def recalled(real: Floats, generated: Floats, neighbours: int = 3) -> Mask:
    """Which real rows lie nearer some generated one than its third neighbour does (Kynkäänniemi et al., 2019)."""
    radii = np.sort(cdist(generated, generated), 1)[:, neighbours]
    return np.asarray((cdist(real, generated) <= radii).any(1))


def cosine_distance(a: Floats, b: Floats) -> Floats:
    """1 − cosine, row by row, as face recognition measures identity."""
    return np.asarray(1 - (a * b).sum(1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1) + 1e-12))


def least_at(level: float, accuracies: Sequence[float], costs: Sequence[float]) -> float:
    """The least cost at which a method's settings, or a mixture of two of them, reach this accuracy."""
    points = list(zip(accuracies, costs, strict=True))
    enough = [(accuracy, cost) for accuracy, cost in points if accuracy >= level]
    mixed = [
        low + (high - low) * (level - below) / (above - below)
        for above, high in enough
        for below, low in points
        if below < level
    ]
    return min([cost for _, cost in enough] + mixed)
