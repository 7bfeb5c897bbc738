"""The methods of "Exploring Compositional Visual Generation with Latent Classifier Guidance" (arXiv 2304.12536)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import expit, log_expit

from inference.branches import Target
from inference.classifier import Doubles, Floats
from inference.ddim import signal_shares
from inference.goal import Bound, Classifiers, Goal, Scale
from inference.guidance import log_not
from inference.sampling import Model

DDIM_STEPS = 200
# The width of a continuous term's soft edge, in deviations of its labels.
EDGE = 0.25


def ddim_levels(steps: int) -> list[float]:
    """The noise levels σ of `steps` evenly spaced times, out of 1,000 with linear betas, then 0."""
    sigmas = np.sqrt(1 / signal_shares() - 1)
    return [*sigmas[np.linspace(999, 0, steps).round().astype(int)].tolist(), 0.0]


def _log_likelihood(goal: Goal, classifiers: Classifiers, z: Floats, alpha: Scale) -> tuple[Doubles, Doubles]:
    """log p(goal | z), and its gradient with each attribute's part scaled by its α.

    A negated term is the classes or values that remain, so it counts as log(1 − p). The paper's own −log p never
    fades, and drives samples off the data.
    """
    if isinstance(goal, Bound):
        score, gradient = classifiers[goal.attribute.name].score(z, goal.classes)
        width = EDGE * goal.attribute.deviation if goal.attribute.deviation else 1.0
        above, below = ((score - np.array(edges)[:, None]) / width for edges in zip(*goal.intervals, strict=True))
        each = log_expit(above) + log_expit(-below)
        log_p = np.minimum(np.logaddexp.reduce(each), 0)
        slope = (np.exp(each - log_p) * (expit(-above) - expit(below))).sum(0) / width
        return log_p, alpha(goal.attribute.name) * slope[:, None] * gradient
    parts = [_log_likelihood(part, classifiers, z, alpha) for part in goal.parts]
    if not goal.either:
        return sum((p for p, _ in parts), np.zeros(len(z))), sum((g for _, g in parts), np.zeros(z.shape))
    log_none = np.sum([log_not(log_p) for log_p, _ in parts], 0)
    log_any = log_not(log_none)
    return log_any, np.sum([np.exp(p - log_not(p) + log_none - log_any)[:, None] * g for p, g in parts], 0)


def diffusion(
    model: Model,
    goal: Goal,
    alpha: Scale,
    noise: Floats,
    steps: int,
    original: Floats | None = None,
    pull: float = 0.0,
) -> Floats:
    """LCG-Diffusion: DDIM on ∇log p(z_t) + Σ α ∇log p(y | z_t) + γ (ẑ − z_t), with classifiers of clean latents.

    The paper's are linear. This takes each attribute's best classifier, with which the method does better.
    """
    sigmas = ddim_levels(steps)
    x = noise * np.float32(np.hypot(1, sigmas[0]))
    for sigma, target in pairwise(sigmas):
        size, next_size = float(np.hypot(1, sigma)), float(np.hypot(1, target))  # z_t = x / size
        force = _log_likelihood(goal, model.classifiers, x / size, alpha)[1].astype(np.float32)
        x = x + (1 - target / sigma) * (model.prior.denoise(x, sigma) - x)
        rate = (sigma - target) * sigma / (size * next_size)
        z = x / next_size + rate * force
        if original is not None:
            z = (z + rate * pull * original) / (1 + rate * pull)  # taken implicitly, so that any γ is stable
        x = z * next_size
    return x


def linear(
    model: Model,
    u: Floats,
    targets: Sequence[Target],
    alpha: Scale,
    protected: Sequence[str] = (),
) -> Floats:
    """LCG-Linear: ẑ + Σ ±α w, where α = 1 is the step at which that linear classifier alone reaches its aim.

    InterFaceGAN (Shen et al., 2020) first projects each w away from the weights of the other `protected` attributes.
    """
    moved = u.copy()
    for target in targets:
        name, classes = target.bound.attribute.name, target.bound.classes
        score, normal = model.linear[name].score(u, classes)
        direction = normal
        if others := [model.linear[other] for other in protected if other != name]:
            own = [None if c.bias.size == 1 else c(u).argmax(1)[:, None] == np.arange(c.bias.size) for c in others]
            normals = np.stack([c.score(u, mask)[1] for c, mask in zip(others, own, strict=True)], 1)
            direction = normal - (np.linalg.pinv(normals) @ normals @ normal[:, :, None])[:, :, 0]
        low, high = target.bound.aims()[target.interval].T
        # The gap is read from the better classifier, which the check also uses.
        score = model.classifiers[name].value(u, classes)
        gap = (np.clip(score, low, high) - score) * target.wanted
        moved += (alpha(name) * gap / ((direction * normal).sum(1) + 1e-12))[:, None] * direction
    return moved
