"""Draws latents for a query: where to start, whether it can be met at all, and redrawing until it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from inference import seeds
from inference.attribute import Attribute
from inference.classifier import Floats, Mask
from inference.errors import UnsatisfiableError
from inference.goal import SLACK, Classifiers, Goal, Group, Readings, Scale, Stored, with_margins
from inference.guidance import tilted
from inference.lazy import cached_property
from inference.prior import Prior
from inference.query import All, Query, conjunction
from inference.seeds import Key
from inference.solver import SIGMA_MAX, STEPS_FROM_ANCHORS, STEPS_FROM_NOISE, noise_levels, solve

Draw = Callable[[Sequence[Key]], Floats]

# With this many matching anchors the prior has shown that it can meet the query. With fewer, a trial decides.
CONVINCING = 16
TRIAL, TRIAL_PASSES = 128, 4
# After a trial that passed, running out of these is less likely than a hardware fault.
MAX_ATTEMPTS = 8192
# Terms are opposed when they occur together this many times less often than independent ones would.
OPPOSED = 200
MAX_DIAGNOSES = 24
WITNESSES = 1024


@dataclass(frozen=True, eq=False)
class Model:
    """The prior and the classifiers, all as functions of the prior's coordinates u."""

    prior: Prior
    attributes: Mapping[str, Attribute]
    classifiers: Classifiers
    linear: Classifiers
    on_anchors: Stored = lambda name: None

    @cached_property
    def anchors(self) -> Readings:
        return Readings(self.classifiers, self.prior.anchors, self.on_anchors)

    @cached_property
    def usual(self) -> Readings:
        """Enough anchors to tell how each attribute is distributed."""
        return self.some_anchors(slice(4096))

    def some_anchors(self, rows: slice | NDArray[np.int32]) -> Readings:
        def stored(name: str) -> Floats | None:
            return None if (outputs := self.on_anchors(name)) is None else outputs[rows]

        return Readings(self.classifiers, self.prior.anchors[rows].astype(np.float32), stored)

    def accepts(self, goal: Goal, u: Floats, radius: Floats | float = 0.0) -> Mask:
        """The check. A latent further out than `radius` and every real one fails, whatever the classifiers say."""
        space = self.prior.space
        return Readings(self.classifiers, u).meet(goal, SLACK) & (space.distance(u) <= np.maximum(space.radius, radius))


class Sampler:
    """The default sampler for one goal.

    At high noise the Gaussian belief behind `tilted` is at its worst, and it would pick among the modes in the wrong
    shares. Noised anchors that meet the goal are exact samples there, so each image starts from one of those.
    """

    def __init__(self, model: Model, goal: Goal, steps: int | None = None) -> None:
        self.model, self.goal = model, goal
        unguided = isinstance(goal, Group) and not goal.parts
        self.matches = np.zeros(0, np.int32) if unguided else np.flatnonzero(model.anchors.meet(goal)).astype(np.int32)
        self.denoise = model.prior.denoise if unguided else tilted(model.prior, model.classifiers, goal)
        default = STEPS_FROM_ANCHORS if len(self.matches) >= CONVINCING else STEPS_FROM_NOISE
        self.sigmas = noise_levels(self._start(), steps or default)
        self._proven = unguided or len(self.matches) >= CONVINCING

    @cached_property
    def possible(self) -> bool:
        if self._proven:
            return True
        return not _opposed(self.model.anchors, self.goal) and len(self.witnesses.latents) >= TRIAL_PASSES

    @cached_property
    def witnesses(self) -> Readings:
        """Some samples that meet the goal, the same for every caller."""
        found = self.model.some_anchors(self.matches[:WITNESSES])
        if len(found.latents) >= TRIAL:
            return found
        return Readings(found.classifiers, np.concatenate([found.latents, trial(self.model, self.goal, self.draw)]))

    def _start(self) -> float:
        """The noise at which a latent holds little more information than it takes to name one of the matches.

        Noised that far the matches blur into the distribution that they came from, so their number limits no variety.
        """
        if not len(self.matches):
            return SIGMA_MAX
        sigmas = np.geomspace(SIGMA_MAX, 0.5, 48)
        information = np.log1p(self.model.prior.space.variances / sigmas[:, None] ** 2).sum(1) / 2
        return float(np.interp(np.log(len(self.matches)) + 1, information, sigmas))

    def draw(self, keys: Sequence[Key]) -> Floats:
        """First draws, unchecked."""
        variances = self.model.prior.space.variances
        noise = seeds.normal(keys, len(self.sigmas) + 1, len(variances))
        if len(self.matches):
            chosen = (ndtr(noise[0, :, 0].astype(float)) * len(self.matches)).astype(int) % len(self.matches)
            x = self.model.prior.anchors[self.matches[chosen]] + self.sigmas[0] * noise[1]
        else:
            x = np.sqrt(variances + self.sigmas[0] ** 2) * noise[1]
        return solve(self.denoise, variances, x, self.sigmas, noise[2:])


def _opposed(anchors: Readings, goal: Goal) -> bool:
    """Whether common terms, two or all, almost never occur together.

    Guidance can draw a combination that is merely rare. Forced to join terms that the data keeps apart, it finds
    latents that fool the classifiers.
    """
    if not isinstance(goal, Group) or not goal.parts or not len(anchors.latents):
        return False
    if goal.either:
        return all(_opposed(anchors, part) for part in goal.parts)
    met = np.array([anchors.meet(part) for part in goal.parts], np.float32)
    shares = met.mean(1)
    found = np.append(met @ met.T, met.min(0).sum())
    by_chance = np.append(np.outer(shares, shares), shares.prod()) * met.shape[1]
    apart = (found < CONVINCING) & (by_chance > OPPOSED * (found + 1))
    return bool(apart.any()) or any(_opposed(anchors, part) for part in goal.parts)


def trial(model: Model, goal: Goal, draw: Draw) -> Floats:
    """The latents that pass, out of a trial with fixed seeds."""
    u = draw([(index, MAX_ATTEMPTS) for index in range(TRIAL)])
    return u[model.accepts(goal, u)]


def conflict(model: Model, query: Query, scale: Scale) -> UnsatisfiableError:
    """The error for a query that the default sampler cannot meet, naming as few of its terms as still conflict."""
    parts = list(query.parts) if isinstance(query, All) else [query]
    budget, size = MAX_DIAGNOSES, len(parts)
    while size > 1:
        size, start = (size + 1) // 2, 0
        while start < len(parts) and budget:
            rest, budget = parts[:start] + parts[start + size :], budget - 1
            needed = Sampler(model, with_margins(conjunction(rest), scale, model.usual)).possible
            parts, start = (parts, start + size) if needed else (rest, start)
    *others, last = (f"`{part.text}`" for part in parts)
    terms = f"{', '.join(others)} together with {last}" if others else last
    return UnsatisfiableError(f"The model cannot produce {terms}. Loosen or drop a term, or lower guidance_scale.")


def redraw(model: Model, goal: Goal, draw: Draw, image_seeds: Sequence[int]) -> Floats:
    """For each seed, its first attempt that passes the check."""
    found = np.empty((len(image_seeds), len(model.prior.space.variances)), np.float32)
    waiting, attempt = np.arange(len(image_seeds)), 0
    while len(waiting):
        if attempt >= MAX_ATTEMPTS:
            raise UnsatisfiableError(f"Seed {image_seeds[waiting[0]]} did not meet the query in {attempt} attempts.")
        # A few rows cost no more than two, so stragglers make several attempts at once. One alone is cheaper still.
        tries = max(1, min(min(len(waiting), 2) + 2 * attempt, (32 << min(attempt, 4)) // len(waiting)))
        u = draw([(image_seeds[row], attempt + extra) for row in waiting.tolist() for extra in range(tries)])
        passed = model.accepts(goal, u).reshape(len(waiting), tries)
        found[waiting] = u[np.arange(len(waiting)) * tries + passed.argmax(1)]
        waiting, attempt = waiting[~passed.any(1)], attempt + tries
    return found
