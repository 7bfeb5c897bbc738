"""The default guidance, `tilted`: condition the denoiser's Gaussian belief on the goal. See docs/method.md."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr

from inference.classifier import Doubles, Floats
from inference.goal import Bound, Classifiers, Goal
from inference.intervals import Intervals, complement
from inference.prior import Denoiser, Prior

# No interval counts as further away than this many deviations: the Gaussian belief means nothing beyond.
FURTHEST = 8.0
_SIGNED_NORMAL = np.array([[1.0], [-1.0]]) / math.sqrt(2 * math.pi)
# A score varies more than its linearisation does. Leaving that out over-guides, and narrows the samples' variety.
UNEXPLAINED = 0.4


def tilted(prior: Prior, classifiers: Classifiers, goal: Goal) -> Denoiser:
    """Denoiser of p(u | goal): a tilt by exp(g·u) is a shift of the input by σ²g."""

    def denoise(x: Floats, sigma: float) -> Floats:
        mean, variance = prior.denoise(x, sigma), prior.space.residual(sigma)
        scores = _Scores(classifiers, mean, variance)
        _, shift, _ = _given(goal, False, _Belief(scores, np.zeros(mean.shape)))
        return prior.denoise(x + (shift * (sigma**2 / variance)).astype(np.float32), sigma)

    return denoise


class _Scores:
    """Each bound's score and gradient, averaged over N(mean, diag(variance)) and computed once."""

    def __init__(self, classifiers: Classifiers, mean: Floats, variance: Floats) -> None:
        self.classifiers, self.mean, self.variance = classifiers, mean, variance
        self.known: dict[tuple[str, bytes], tuple[Floats, Floats]] = {}

    def __getitem__(self, bound: Bound) -> tuple[Floats, Floats]:
        key = bound.attribute.name, b"" if bound.classes is None else bound.classes.tobytes()
        if key not in self.known:
            self.known[key] = self.classifiers[key[0]].score(self.mean, bound.classes, self.variance)
        return self.known[key]

    def unexplained(self, bound: Bound) -> float:
        return 1e-3 if self.classifiers[bound.attribute.name].is_linear else UNEXPLAINED


@dataclass(frozen=True)
class _Belief:
    """The Gaussian so far: its mean has moved by `shift` [N, D], and its covariance has lost Σ weight·axis·axisᵀ."""

    scores: _Scores
    shift: Doubles
    axes: Floats | None = None  # [N, T, D]
    weights: Floats | None = None  # [N, T]


def _given(goal: Goal, negated: bool, belief: _Belief) -> tuple[Doubles, Doubles, _Belief]:
    """Condition on the goal, or on its failing: the event's log-probability, the mean's step, and the new belief."""
    if isinstance(goal, Bound):
        return _given_bound(goal, complement(goal.intervals) if negated else goal.intervals, belief)
    if goal.either == negated:
        log_p, step = np.zeros(len(belief.shift)), np.zeros_like(belief.shift)
        for part in goal.parts:
            part_log_p, part_step, belief = _given(part, negated, belief)
            log_p, step = log_p + part_log_p, step + part_step
        return log_p, step, belief
    # "At least one" is "not none", and the means given each average to the present one. So overlaps count once.
    log_none, step_none, _ = _given(goal, not negated, belief)
    log_p = log_not(log_none)
    step = -np.exp(log_none - log_p)[:, None] * step_none
    return log_p, step, replace(belief, shift=belief.shift + step)


def _given_bound(bound: Bound, intervals: Intervals, belief: _Belief) -> tuple[Doubles, Doubles, _Belief]:
    """Moment matching along one score. Earlier bounds enter as rank-one terms, so no matrix is ever inverted."""
    score, gradient = belief.scores[bound]
    axis = gradient * belief.scores.variance
    alone = np.einsum("nd,nd->n", axis, gradient)
    if belief.axes is not None:
        overlaps = np.einsum("ntd,nd->nt", belief.axes, gradient) * belief.weights
        axis = axis - np.einsum("nt,ntd->nd", overlaps, belief.axes)
    variance = np.maximum(np.einsum("nd,nd->n", axis, gradient), 0) + belief.scores.unexplained(bound) * alone
    deviation = np.sqrt(variance + 1e-12, dtype=np.float64)
    log_p, mean, lost = _truncated(intervals, score + np.einsum("nd,nd->n", belief.shift, gradient), deviation)
    step = (mean / deviation)[:, None] * axis
    axes, weights = axis[:, None], (lost / deviation**2).astype(np.float32)[:, None]
    if belief.axes is not None and belief.weights is not None:
        axes, weights = np.concatenate([belief.axes, axes], 1), np.concatenate([belief.weights, weights], 1)
    return log_p, step, _Belief(belief.scores, belief.shift + step, axes, weights)


def _truncated(intervals: Intervals, centre: Doubles, deviation: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """Of a Gaussian kept within intervals: log-probability, mean in deviations, and the share of variance lost."""
    edges = (np.array(intervals)[:, :, None] - centre) / deviation  # [I, 2, N]
    side = np.where(edges[:, 0] > -edges[:, 1], -1.0, 1.0)[:, None]  # work in the lower tail, where Φ is precise
    edges = np.where(side < 0, -edges[:, ::-1], edges)
    edges = np.clip(edges + np.maximum(-FURTHEST - edges[:, 1:].max(0), 0), -1e3, 1e3)
    log_cdf = log_ndtr(edges)
    log_p = np.logaddexp.reduce(log_cdf[:, 1] + log_not(log_cdf[:, 0] - log_cdf[:, 1]))
    density = np.exp(-0.5 * edges**2 - log_p) * _SIGNED_NORMAL
    mean = (side * density).sum((0, 1))
    return log_p, mean, np.clip(mean**2 - (edges * density).sum((0, 1)), 0, 1)


def log_not(log_p: Doubles) -> Doubles:
    """log(1 − p), precise at both ends."""
    log_p = np.minimum(log_p, -1e-250)
    return np.where(log_p > -1, np.log(-np.expm1(log_p)), np.log1p(-np.exp(np.minimum(log_p, -1))))
