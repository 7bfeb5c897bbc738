"""Composing and editing latents by each method, under one contract: the query holds, or there is an error."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from inference import editing, paper, seeds
from inference.branches import Target, nearest_branch
from inference.classifier import Floats, Mask
from inference.errors import InputError, QueryError, UnsatisfiableError
from inference.goal import Goal, Group, Readings, Scale, with_margins
from inference.query import bind, fold, nearest
from inference.sampling import TRIAL, TRIAL_PASSES, Model, Sampler, conflict, redraw, trial

COMPOSERS = ("tilted", "lcg-diffusion", "lcg-linear")
EDITORS = (*COMPOSERS, "interfacegan")
GuidanceScale = float | Mapping[str, float]
# γ when none is given. With α = 1 the diffusion edit needs a gentle pull, or it would never reach its target.
PULLS = {"lcg-diffusion": 0.25, "lcg-linear": 1.0, "interfacegan": 1.0}
# An edit that fails is tried again with these (depth of aim, whether unnamed attributes are still held).
RETREATS = ((1.0, True), (0.5, True), (0.25, False))
# The paper's methods instead try again with their scales raised by these factors.
ESCALATIONS = tuple(1.4**n for n in range(12))


def number(name: str, value: object, low: float = 0.0, high: float = 10_000.0) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r:.60}.")
    return float(value)


def attribute_name(model: Model, name: object, where: str) -> str:
    names = {fold(known): known for known in model.attributes}
    if not isinstance(name, str) or fold(name) not in names:
        advice = nearest(str(name), list(names.values()))
        raise QueryError(f"{where} names {name!r:.100}, which is no attribute. {advice}")
    return names[fold(name)]


def scales(model: Model, given: GuidanceScale) -> tuple[tuple[str, float], ...]:
    """A guidance scale as one number for each attribute."""
    if not isinstance(given, Mapping):
        return tuple(dict.fromkeys(model.attributes, number("guidance_scale", given)).items())
    own = {attribute_name(model, name, "guidance_scale"): number("guidance_scale", x) for name, x in given.items()}
    return tuple((name, own.get(name, 1.0)) for name in model.attributes)


@dataclass(frozen=True)
class Edit:
    exact: Collection[str]  # attributes to hold exactly
    strength: float
    pull: float | None
    check: bool


class Request:
    """A query prepared for one method, which any number of calls and threads can share."""

    def __init__(self, model: Model, text: str, method: str, scale: Scale, steps: int | None) -> None:
        self.model, self.method, self.alpha, self.steps = model, method, scale, steps
        self.query, self.named = bind(text, model.attributes)
        # The paper's methods spend their scale on the guidance, and are checked at the usual margins.
        self.margin: Scale = scale if method == "tilted" else lambda name: 1.0
        self.goal: Goal = with_margins(self.query, self.margin)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.model, self.goal, self.steps if self.method == "tilted" else None)

    @cached_property
    def _refusal(self) -> str | None:
        return None if self.sampler.possible else str(conflict(self.model, self.query, self.margin))

    @cached_property
    def _reliable(self) -> bool:
        is_default = self.method == "tilted" and self.steps is None
        return is_default or len(trial(self.model, self.goal, self._draw)) >= TRIAL_PASSES

    def _require_possible(self) -> None:
        if self._refusal:
            raise UnsatisfiableError(self._refusal)

    def sample(self, image_seeds: Sequence[int], check: bool) -> Floats:
        if not check:
            return self._draw([(seed, 0) for seed in image_seeds])
        self._require_possible()
        if not self._reliable:
            raise UnsatisfiableError(
                f"With these settings {self.method} almost never meets `{self.query.text}`. "
                "Change guidance_scale or num_inference_steps, or use the defaults, which can."
            )
        return redraw(self.model, self.goal, self._draw, image_seeds)

    def _draw(self, keys: Sequence[seeds.Key]) -> Floats:
        if self.method == "tilted":
            return self.sampler.draw(keys)
        if self.method == "lcg-diffusion":
            return self._diffusion(keys, self.alpha)
        u = Sampler(self.model, Group(()), self.steps).draw(keys)
        return paper.linear(self.model, u, self._targets(u, strict=False), self.alpha)

    def _diffusion(self, keys: Sequence[seeds.Key], alpha: Scale, u: Floats | None = None, pull: float = 0) -> Floats:
        noise = seeds.normal(keys, 1, len(self.model.prior.space.variances))[0]
        return paper.diffusion(self.model, self.goal, alpha, noise, self.steps or paper.DDIM_STEPS, u, pull)

    def _targets(self, u: Floats, *, strict: bool) -> list[Target]:
        if not len(self.sampler.witnesses.latents):
            self._require_possible()
        witnesses = Readings(self.model.classifiers, self.sampler.witnesses.latents[:TRIAL])
        return nearest_branch(self.goal, Readings(self.model.classifiers, u), witnesses, strict=strict)

    def edit(self, u: Floats, image_seeds: Sequence[int], how: Edit) -> tuple[Floats, Mask]:
        """The edited latents, and which of them failed."""
        waiting = ~Readings(self.model.classifiers, u).meet(self.goal) & (how.strength > 0)
        edited = u.copy()
        if waiting.any():
            self._require_possible()
        for attempt in range(len(RETREATS if self.method == "tilted" else ESCALATIONS)):
            if not len(rows := np.flatnonzero(waiting)):
                break
            before = Readings(self.model.classifiers, u[rows])
            held = [editing.hold(self.model, before, self.model.attributes[name], None) for name in sorted(how.exact)]
            if self.method == "tilted":
                after = self._least_move(before, held, how, attempt)
            else:
                keys = [(image_seeds[row], attempt) for row in rows.tolist()]
                after = editing.settle(self.model, self._paper_move(before.latents, keys, how, attempt), held)
            # A photo may already lie further out than any training image, and an exaggerated edit is asked to.
            radius = 1.1 * self.model.prior.space.distance(before.latents)
            radius = np.maximum(radius, self.model.prior.space.radius * math.sqrt(max(how.strength, 1)))
            passed = self.model.accepts(self.goal if how.strength >= 1 else Group(()), after, radius)
            edited[rows] = after
            waiting[rows] = how.check & ~(passed & editing.kept(self.model, after, held))
        return edited, waiting

    def _least_move(self, before: Readings, held: list[editing.Constraint], how: Edit, attempt: int) -> Floats:
        depth, holding = RETREATS[attempt]
        strength = min(how.strength, 1 + (how.strength - 1) / 3**attempt)
        targets = self._targets(before.latents, strict=attempt > 0)
        constraints = editing.moves(self.model, before.latents, targets, strength, depth) + held
        moved = {target.bound.attribute.name for target in targets if target.wanted.all()}
        for name, attribute in self.model.attributes.items():
            if holding and attribute.usable and name not in moved and name not in how.exact:
                soft = editing.hold(self.model, before, attribute, self.sampler.witnesses)
                constraints.append(soft.lifted([t.wanted for t in targets if t.bound.attribute is attribute]))
        return editing.least_move(self.model, before.latents, constraints)

    def _paper_move(self, u: Floats, keys: Sequence[seeds.Key], how: Edit, attempt: int) -> Floats:
        pull = PULLS[self.method] if how.pull is None else how.pull
        if self.method == "lcg-diffusion":
            moved = self._diffusion(keys, lambda name: self.alpha(name) * ESCALATIONS[attempt], u, pull)
        else:
            usable = [name for name, attribute in self.model.attributes.items() if attribute.usable]
            moved = paper.linear(
                self.model,
                u,
                self._targets(u, strict=False),
                lambda name: self.alpha(name) * ESCALATIONS[attempt] / pull,
                usable if self.method == "interfacegan" else (),
            )
        return u + np.float32(how.strength) * (moved - u)
