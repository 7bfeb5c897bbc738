"""Which bounds each image should meet, when a goal offers a choice."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.classifier import Doubles, Floats, Mask
from inference.goal import Bound, Goal, Readings, bounds


@dataclass(frozen=True, eq=False)
class Target:
    """One bound, for N images."""

    bound: Bound
    wanted: Mask  # [N]: whether the image's branch of the goal has this bound
    interval: NDArray[np.intp]  # [N]: the index of the nearest of its intervals
    shown: Floats  # the scores of the witnesses that meet it


def nearest_branch(
    goal: Goal, images: Readings, witnesses: Readings, *, strict: bool, fixed: Collection[str] = ()
) -> list[Target]:
    """For each image, the alternatives that it is closest to meeting.

    Alternatives can exclude each other, so the choice must be one that some witness, a latent that meets the goal,
    meets too. Unless `strict`, that is only asked of attributes that the goal names more than once.
    The `fixed` attributes cannot move: they get no target, and their bounds are open only to images that meet them.
    """
    mentions = Counter(bound.attribute.name for bound in bounds(goal))
    shape = len(images.latents), len(witnesses.latents)
    nearest: dict[Goal, NDArray[np.intp]] = {}
    costs: dict[Goal, Doubles] = {}

    def cost(node: Goal) -> Doubles:
        if isinstance(node, Bound):
            name, edges = node.attribute.name, np.array(node.intervals)
            score = node.score(images[name])[:, None]
            gaps = np.maximum(np.maximum(edges[:, 0] - score, score - edges[:, 1]), 0)
            nearest[node] = gaps.argmin(1)
            slope = images.classifiers[name].score(images.latents, node.classes)[1]
            distance = gaps.min(1) ** 2 / (np.square(slope).sum(1) + 1e-12)
            if name in fixed:
                distance = np.where(images.meet(node), 0, np.inf)
            shown = witnesses.meet(node) | (not strict and mentions[name] == 1)
            costs[node] = np.where(shown, distance[:, None], np.inf)
        elif node.either:
            costs[node] = np.min([cost(part) for part in node.parts], 0)
        else:
            costs[node] = sum((cost(part) for part in node.parts), np.zeros(shape))
        return np.asarray(costs[node])

    witness = np.arange(shape[0]), cost(goal).argmin(1)

    def follow(node: Goal, wanted: Mask) -> list[Target]:
        if isinstance(node, Bound):
            if not wanted.any() or node.attribute.name in fixed:
                return []
            shown = node.score(witnesses[node.attribute.name])[witnesses.meet(node)]
            return [Target(node, wanted, nearest[node], shown)]
        best = np.argmin([costs[part][witness] for part in node.parts], 0) if node.either else None
        masks = (wanted if best is None else wanted & (best == index) for index in range(len(node.parts)))
        return [target for part, mask in zip(node.parts, masks, strict=True) for target in follow(part, mask)]

    return follow(goal, np.ones(shape[0], bool))
