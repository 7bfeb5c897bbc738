"""The default edit: the shortest move along the data that meets the goal and holds the rest. See docs/method.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from inference.attribute import Attribute
from inference.branches import Target
from inference.classifier import Doubles, Floats, Mask
from inference.goal import Readings
from inference.prior import Denoiser
from inference.sampling import Model

# A held attribute may drift by this share of its variance for the price of one unit of movement.
SOFTNESS = 0.03
# So many times more, when an image becomes another of several classes. A 1 that has to stay as narrow while it turns
# into a 9 can only fool the classifier.
REDRAWN_SOFTNESS = 25.0
# A class need not stay surer than this many logits: when held softly, and when it must not give way at all.
SURE, PLAIN_LEAD = 20.0, 8.0
# A continuous attribute starts to give way when the goal shifts its mean by this many deviations, and a class when the
# goal leaves it this much of its share.
TIED_SHIFT, TIED_SHARE = 1.0, 0.03
# An edit toward a class goes on until it is as plain as in this share of the samples that have it.
PLAIN_QUANTILE = 0.85
# A class is excluded by a goal when none of the samples that meet it has that class, though this many should.
EXPECTED = 50
FLOW_SIGMAS = (3.0, 1.1, 0.4, 0.15, 0.0)
SEARCHES, REFINEMENTS, LONGEST_STEP = 12, 4, 0.6


@dataclass(frozen=True, eq=False)
class Constraint:
    """For each of N images, a score should lie in low…high. `softness` is the variance by which it may miss."""

    name: str
    classes: Mask | None
    low: Floats
    high: Floats
    softness: Floats | float = 0.0

    def lifted(self, rows: Sequence[Mask]) -> Constraint:
        """The same, except for the images in any of these masks."""
        free = np.any(rows, 0)
        return replace(self, low=np.where(free, -np.inf, self.low), high=np.where(free, np.inf, self.high))


def moves(model: Model, u: Floats, targets: Sequence[Target], strength: float, depth: float) -> list[Constraint]:
    """Each wanted score goes `strength` times the way to its aim, but never out of its interval again."""
    constraints = []
    for target in targets:
        bound = target.bound
        score = model.classifiers[bound.attribute.name].value(u, bound.classes)
        low, high = bound.aims(depth)[target.interval].T
        lowest, highest = bound.aims(0.25)[target.interval].T
        if bound.classes is not None and len(target.shown):
            # A fixed number of logits stops halfway between two classes that a classifier is very sure of.
            low = lowest + depth * np.maximum(np.quantile(target.shown, PLAIN_QUANTILE) - lowest, 0)
        start, stop = bound.attribute.range or (-np.inf, np.inf)
        end = score + strength * (np.clip(score, low, high) - score)
        rising, falling = score < low, score > high
        low = np.where(rising, np.minimum(end, np.minimum(highest, stop)), np.where(falling, lowest, low))
        high = np.where(falling, np.maximum(end, np.maximum(lowest, start)), np.where(rising, highest, high))
        low, high = np.where(target.wanted, low, -np.inf), np.where(target.wanted, high, np.inf)
        constraints.append(Constraint(bound.attribute.name, bound.classes, low, high))
    return constraints


def hold(model: Model, images: Readings, attribute: Attribute, witnesses: Readings | None) -> Constraint:
    """Keep an attribute as it is: exactly or, given latents that meet the goal, as far as they allow."""
    name, classes = attribute.name, None
    if attribute.range is None:
        classes = images[name].argmax(1)[:, None] == np.arange(len(attribute.classes))
    score = model.classifiers[name].value(images.latents, classes)
    if witnesses is None and attribute.kind == "categorical":  # its value is the class, however sure
        return Constraint(name, classes, np.minimum(score, PLAIN_LEAD), np.full_like(score, np.inf))
    if witnesses is None:
        return Constraint(name, classes, score, score)
    usual, given = model.usual[name], witnesses[name]
    if classes is None:
        tie = (given.mean() - usual.mean()) / usual.std()
        return Constraint(name, None, score, score, SOFTNESS * usual.var() * (1 + (tie / TIED_SHIFT) ** 6))
    usual_share, given_share = (_shares(outputs) + 0.01 / len(outputs) for outputs in (usual, given))
    tie = TIED_SHARE * usual_share / given_share
    softness = SOFTNESS * np.var(usual - usual.mean(1, keepdims=True)) * (1 + classes @ np.minimum(tie, 100) ** 6)
    return Constraint(name, classes, np.minimum(score, SURE), np.full_like(score, np.inf), softness)


def give(images: Readings, targets: Sequence[Target]) -> Floats:
    """[N]: the factor on each image's soft holds."""
    redrawn = np.zeros(len(images.latents), bool)
    for target in targets:
        if (classes := target.bound.classes) is not None and len(classes) > 2:
            redrawn |= target.wanted & ~classes[images[target.bound.attribute.name].argmax(1)]
    return np.where(redrawn, REDRAWN_SOFTNESS, 1).astype(np.float32)


def excluded(model: Model, held: Sequence[Constraint], witnesses: Readings, count: int) -> Mask:
    """Which images hold a common class that never goes with the goal. They could pass only by fooling a classifier."""
    found = np.zeros(count, bool)
    for constraint in held:
        if constraint.classes is not None:
            usual, given = (_shares(readings[constraint.name]) for readings in (model.usual, witnesses))
            found |= constraint.classes @ ((given == 0) & (usual * len(witnesses.latents) >= EXPECTED))
    return found


def _shares(logits: Floats) -> Doubles:
    return np.bincount(logits.argmax(1), minlength=logits.shape[1]) / max(len(logits), 1)


def kept(model: Model, u: Floats, held: Sequence[Constraint]) -> Mask:
    """Which latents still have the scores that exact holds ask for."""
    passed = np.ones(len(u), bool)
    for constraint in held:
        score = model.classifiers[constraint.name].value(u, constraint.classes)
        passed &= np.abs(score - np.clip(score, constraint.low, constraint.high)) < 0.01 * (
            model.attributes[constraint.name].deviation or 1
        )
    return passed


def _pushes(gram: Doubles, scores: Floats, low: Floats, high: Floats, pushes: Doubles) -> Doubles:
    """The smallest pushes [N, K] that put scores + gram·pushes within low…high, by an active-set method."""
    own = np.einsum("nkk->nk", gram)
    for _ in range(3):
        unpushed = scores + np.einsum("nkj,nj->nk", gram, pushes) - own * pushes
        edge = np.clip(unpushed, low, high)
        active = edge != unpushed
        system = np.where(active[:, :, None] & active[:, None], gram, np.eye(gram.shape[1]))
        pushes = np.linalg.solve(system, np.where(active, edge - scores, 0)[:, :, None])[:, :, 0]
    return pushes


class _Flow:
    """The prior's deterministic map from noisy points to latents, in a few DDIM steps. With no steps, the identity."""

    def __init__(self, denoise: Denoiser, sigmas: Sequence[float]) -> None:
        self.denoise = denoise
        self.steps = [(sigma, 1 - target / sigma) for sigma, target in pairwise(sigmas)]

    def up(self, x: Floats) -> Floats:
        """Roughly the inverse of `down`, by fixed-point iteration."""
        for sigma, share in reversed(self.steps):
            target = x
            for _ in range(4):
                x = target - share * (self.denoise(x, sigma) - x)
        return x

    def down(self, x: Floats) -> tuple[Floats, list[tuple[Floats, Floats]]]:
        path = []
        for sigma, share in self.steps:
            path.append((x, self.denoise(x, sigma)))
            x = x + share * (path[-1][1] - x)
        return x, path

    def pull_back(self, slopes: Floats, path: list[tuple[Floats, Floats]]) -> Floats:
        """Gradients [N, K, D] at the path's end, as gradients at its start.

        A denoiser's Jacobian is a covariance, hence symmetric, so forward differences stand in for a backward pass.
        """
        for (sigma, share), (x, denoised) in zip(reversed(self.steps), reversed(path), strict=True):
            size = 0.05 * sigma / (np.linalg.norm(slopes, axis=2, keepdims=True) + 1e-12)
            nudged = self.denoise((x[:, None] + size * slopes).reshape(-1, x.shape[1]), sigma).reshape(slopes.shape)
            slopes = slopes + share * ((nudged - denoised[:, None]) / size - slopes)
        return slopes


def _descend(
    model: Model, u: Floats, constraints: Sequence[Constraint], flow: _Flow, searches: int, rate: float
) -> Floats:
    """Gauss–Newton on the length of the move at the flow's noisy end, subject to the constraints."""
    low, high = np.stack([c.low for c in constraints], 1), np.stack([c.high for c in constraints], 1)
    softness = np.stack([np.broadcast_to(c.softness, len(u)) for c in constraints], 1)
    start = flow.up(u)
    offset = u - flow.down(start)[0]  # so that no move returns u itself
    spread = np.float32(np.hypot(1, flow.steps[0][0] if flow.steps else 0))
    around = model.prior.space.residual(1.0)
    move = np.zeros_like(u)
    pushes: Doubles = np.zeros(low.shape)
    for iteration in range(searches + REFINEMENTS):
        end, path = flow.down(start + spread * move)
        end, readers = end + offset, [(model.classifiers[c.name], c.classes) for c in constraints]
        # A gradient averaged over the neighbourhood follows the attribute rather than the classifier's quirks.
        searching = iteration < searches
        values, gradients = zip(*(c.score(end, k, around if searching else None) for c, k in readers), strict=True)
        scores = np.stack([c.value(end, k) for c, k in readers] if searching else values, 1)
        slopes = spread * flow.pull_back(np.stack(gradients, 1), path)
        gram = (slopes @ slopes.transpose(0, 2, 1)).astype(np.float64)
        gram += np.eye(len(constraints)) * (softness + 1e-5 * np.einsum("nkk->nk", gram) + 1e-12)[:, None]
        undone = move * searching  # a search plans the whole move again; a refinement adds to it
        pushes = _pushes(gram, scores - np.einsum("nkd,nd->nk", slopes, undone), low, high, pushes)
        step = np.einsum("nk,nkd->nd", pushes, slopes) - undone
        move += step * np.minimum(rate, LONGEST_STEP / (np.linalg.norm(step, axis=1, keepdims=True) + 1e-12))
    return flow.down(start + spread * move)[0] + offset


def settle(model: Model, u: Floats, constraints: Sequence[Constraint]) -> Floats:
    """Meet the hard constraints to within rounding, by the shortest straight move."""
    hard = [constraint for constraint in constraints if np.all(constraint.softness == 0)]
    return _descend(model, u, hard, _Flow(model.prior.denoise, ()), 0, 1.0) if hard else u


def least_move(model: Model, u: Floats, constraints: Sequence[Constraint]) -> Floats:
    """Any noisy point flows to a likely latent, so the search cannot satisfy a classifier by leaving the data."""
    moved = _descend(model, u, constraints, _Flow(model.prior.denoise, FLOW_SIGMAS), SEARCHES, 0.5)
    return settle(model, moved, constraints)
