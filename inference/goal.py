"""A query with its margins: the region of latents that counts as meeting it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from inference.attribute import Attribute
from inference.classifier import Classifier, Floats, Mask
from inference.interruption import stopping_point
from inference.intervals import Intervals
from inference.query import All, Allowed, Query

Classifiers = Mapping[str, Classifier]
Scale = Callable[[str], float]  # an attribute's name to its guidance scale
Stored = Callable[[str], Floats | None]  # an attribute's name to its outputs, if they are known already
# A margin takes at most the first share of an interval from each end, so that a narrow or rare range stays reachable.
# It may take up to the second for as long as it leaves a COMMON share of the prior inside.
SAFE_CUT, LARGEST_CUT, COMMON = 0.35, 0.7, 0.1
# What we return clears its goal by this much more, so that it also passes a check that rounds differently.
SLACK = 1e-4
# How far past its margin an edit goes: in logits, or a share of the labels' deviation, kept between half and all of
# so many margins.
PLAIN_LOGITS, PLAIN_MARGINS, PLAIN_DEVIATIONS = 3.0, 2.4, 0.45


@dataclass(frozen=True, eq=False)
class Bound:
    """One number must lie in `intervals`: a continuous attribute's value, or the lead of `classes` over the rest."""

    attribute: Attribute
    classes: Mask | None
    intervals: Intervals

    def aims(self, depth: float = 1.0) -> Floats:
        """[I, 2]: the part of each interval where the term is plain to see, or `depth` times as far in."""
        edges = np.array(self.intervals)
        start, stop = self.attribute.range or (-np.inf, np.inf)
        room = np.minimum(edges[:, 1], stop) - np.maximum(edges[:, 0], start)
        plain = PLAIN_LOGITS
        if self.attribute.deviation is not None:
            most = PLAIN_MARGINS * self.attribute.margins[0]
            plain = np.clip(PLAIN_DEVIATIONS * self.attribute.deviation, most / 2, most)
        return np.asarray(
            edges + (min(depth, 1) * np.minimum(max(depth, 1) * plain, room / 2))[:, None] * [1, -1], np.float32
        )

    def score(self, outputs: Floats) -> Floats:
        if self.classes is None:
            return outputs[:, 0]
        return np.asarray(outputs[:, self.classes].max(1) - outputs[:, ~self.classes].max(1))


@dataclass(frozen=True, eq=False)
class Group:
    """All of the parts hold or, with `either`, at least one."""

    parts: tuple[Goal, ...]
    either: bool = False


Goal = Bound | Group


def with_margins(query: Query, scale: Scale, usual: Readings) -> Goal:
    """`scale` gives each attribute's multiple of its own margin, and `usual` holds samples of the prior."""
    if not isinstance(query, Allowed):
        return Group(tuple(with_margins(part, scale, usual) for part in query.parts), either=not isinstance(query, All))
    attribute = query.attribute
    if attribute.range is None:
        classes = np.zeros(len(attribute.classes), bool)
        for low, high in query.values:
            classes[int(low) : int(high)] = True
        return Bound(
            attribute, classes, ((scale(attribute.name) * np.array(attribute.margins)[classes].min(), math.inf),)
        )
    start, stop = attribute.range
    shrunk = []
    for low, high in query.values:
        cut, width = scale(attribute.name) * attribute.margins[0], min(high, stop) - max(low, start)
        if cut > SAFE_CUT * width:
            values = usual[attribute.name][:, 0]
            affordable = float(np.quantile(np.minimum(values - low, high - values), 1 - COMMON, method="lower"))
            cut = min(cut, max(SAFE_CUT * width, min(affordable, LARGEST_CUT * width)))
        shrunk.append((low + cut, high - cut))
    return Bound(attribute, None, tuple(shrunk))


def bounds(goal: Goal) -> Iterator[Bound]:
    if isinstance(goal, Bound):
        yield goal
    else:
        for part in goal.parts:
            yield from bounds(part)


class Readings:
    """What the classifiers say of some latents [N, D], each taken from `stored` or computed when first needed."""

    def __init__(self, classifiers: Classifiers, latents: Floats, stored: Stored = lambda name: None) -> None:
        stopping_point()
        self.classifiers, self.latents, self._stored = classifiers, latents, stored
        self._outputs: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        if name not in self._outputs:
            outputs = self._stored(name)
            # In column order, the largest of a few classes is many times quicker to find.
            self._outputs[name] = np.asfortranarray(
                self.classifiers[name](self.latents) if outputs is None else outputs
            )
        return self._outputs[name]

    def meet(self, goal: Goal, slack: float = 0.0) -> Mask:
        """Which latents meet the goal, with `slack` (in logits, or in deviations of the labels) to spare."""
        if isinstance(goal, Group):
            parts = np.array([self.meet(part, slack) for part in goal.parts], bool)
            parts = parts.reshape(len(goal.parts), len(self.latents))
            return np.asarray(parts.any(0) if goal.either else parts.all(0))
        score = goal.score(self[goal.attribute.name])
        spare = slack * (goal.attribute.deviation or 1)
        return np.asarray(np.any([(score > low + spare) & (score < high - spare) for low, high in goal.intervals], 0))
