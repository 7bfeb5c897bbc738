"""Composing and editing latents by each method, under one contract: the query holds, or there is an error."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from inference import editing, paper, seeds
from inference.branches import Target, nearest_branch
from inference.classifier import Floats, Mask
from inference.errors import InputError, QueryError, UnsatisfiableError
from inference.goal import Goal, Group, Readings, Scale, with_margins
from inference.lazy import cached_property
from inference.query import alternatives, attribute_name, bind, usable_names
from inference.sampling import TRIAL, TRIAL_PASSES, Model, Sampler, conflict, redraw, trial

COMPOSERS = ("tilted", "lcg-diffusion", "lcg-linear")
EDITORS = (*COMPOSERS, "interfacegan")
GuidanceScale = float | Mapping[str, float]
# γ when none is given. With α = 1 the diffusion edit needs a gentle pull, or it would never reach its target.
PULLS = {"lcg-diffusion": 0.25, "lcg-linear": 1.0, "interfacegan": 1.0}
# An edit that fails is tried again with these (depth of aim, whether unnamed attributes are still held).
RETREATS = ((1.0, True), (0.5, True), (0.25, False))
# An exaggerated edit that fails is tried again with these shares of its exaggeration.
EXAGGERATIONS = (1.0, 0.5, 0.2, 0.0)
# lcg-diffusion instead tries again with its scales raised by these factors, and the linear methods with more steps.
ESCALATIONS = tuple(1.4**n for n in range(12))
# Where the nearest alternative of an OR fails, up to this many are tried one by one.
MAX_ALTERNATIVES = 8


def number(name: str, value: object, low: float = 0.0, high: float = 10_000.0) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r:.60}.")
    return float(value)


def kept_names(model: Model, keep: object) -> set[str]:
    given = () if keep is None else keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    return set(usable_names(model.attributes, given, "keep"))


def scales(model: Model, given: GuidanceScale) -> tuple[tuple[str, float], ...]:
    """A guidance scale as one number for each attribute."""
    if not isinstance(given, Mapping):
        return tuple(dict.fromkeys(model.attributes, number("guidance_scale", given)).items())
    own = {
        attribute_name(model.attributes, name, "guidance_scale"): number("guidance_scale", x)
        for name, x in given.items()
    }
    return tuple((name, own.get(name, 1.0)) for name in model.attributes)


@dataclass(frozen=True)
class Edit:
    exact: Collection[str]  # attributes to hold exactly
    strength: float
    pull: float | None
    check: bool

    @property
    def strengths(self) -> list[float]:
        """Those to try in turn."""
        return [1 + share * (self.strength - 1) for share in EXAGGERATIONS] if self.strength > 1 else [self.strength]


class Request:
    """A query prepared for one method, which any number of calls and threads can share."""

    def __init__(self, model: Model, text: str, method: str, scale: Scale, steps: int | None) -> None:
        self.model, self.method, self.alpha, self.steps = model, method, scale, steps
        self.query, self.named = bind(text, model.attributes)
        # The paper's methods spend their scale on the guidance, and are checked at the usual margins.
        self.margin: Scale = scale if method == "tilted" else lambda name: 1.0
        self.goal: Goal = with_margins(self.query, self.margin, model.usual)

    @cached_property
    def sampler(self) -> Sampler:
        """At its own settings, since it decides for every method whether the query can be met."""
        return Sampler(self.model, self.goal)

    @cached_property
    def _stepped(self) -> Sampler:
        """The one that draws. The linear method starts from the prior's own samples."""
        if self.method == "lcg-linear":
            return Sampler(self.model, Group(()), self.steps)
        return Sampler(self.model, self.goal, self.steps) if self.steps else self.sampler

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
            return self._stepped.draw(keys)
        if self.method == "lcg-diffusion":
            return self._diffusion(keys, self.alpha)
        u = self._stepped.draw(keys)
        return paper.linear(self.model, u, self._targets(u, strict=False), self.alpha)

    def _diffusion(self, keys: Sequence[seeds.Key], alpha: Scale, u: Floats | None = None, pull: float = 0) -> Floats:
        noise = seeds.normal(keys, 1, len(self.model.prior.space.variances))[0]
        return paper.diffusion(self.model, self.goal, alpha, noise, self.steps or paper.DDIM_STEPS, u, pull)

    def _targets(self, u: Floats, *, strict: bool, fixed: Collection[str] = ()) -> list[Target]:
        if not len(self.sampler.witnesses.latents):
            self._require_possible()
        witnesses = Readings(self.model.classifiers, self.sampler.witnesses.latents[:TRIAL])
        return nearest_branch(self.goal, Readings(self.model.classifiers, u), witnesses, strict=strict, fixed=fixed)

    def edit(self, u: Floats, image_seeds: Sequence[int], how: Edit) -> tuple[Floats, Mask]:
        """The edited latents, and which of them failed."""
        edited, failed = self._edit(u, image_seeds, how)
        for text in itertools.islice(alternatives(self.query), MAX_ALTERNATIVES):
            if not len(rows := np.flatnonzero(failed)):
                break
            with suppress(UnsatisfiableError, QueryError):  # it may be impossible, or spelt out past the limits
                narrowed = Request(self.model, text, self.method, self.alpha, self.steps)
                edited[rows], failed[rows] = narrowed._edit(u[rows], [image_seeds[row] for row in rows.tolist()], how)
                if how.strength >= 1:  # terms that merge into a narrow range get a smaller margin
                    failed[rows] |= ~Readings(self.model.classifiers, edited[rows]).meet(self.goal)
        return edited, failed

    def _edit(self, u: Floats, image_seeds: Sequence[int], how: Edit) -> tuple[Floats, Mask]:
        waiting = ~Readings(self.model.classifiers, u).meet(self.goal) & (how.strength > 0)
        edited = u.copy()
        if waiting.any():
            self._require_possible()
        plans = [(strength, *RETREATS[0]) for strength in how.strengths]
        plans += [(min(how.strength, 1), *retreat) for retreat in RETREATS[1:]]
        for attempt in range(len(plans if self.method == "tilted" else ESCALATIONS)):
            if not len(rows := np.flatnonzero(waiting)):
                break
            before = Readings(self.model.classifiers, u[rows])
            held = [editing.hold(self.model, before, self.model.attributes[name], None) for name in sorted(how.exact)]
            if self.method == "tilted":
                after = self._least_move(before, held, *plans[attempt], strict=attempt > 0)
                passed = self._passes(before.latents, after, held, plans[attempt][0])
            else:
                keys = [(image_seeds[row], attempt) for row in rows.tolist()]
                after, passed = self._paper_edit(before.latents, held, keys, how, attempt)
            edited[rows], waiting[rows] = after, how.check & ~passed
        return edited, waiting

    def _passes(self, u: Floats, after: Floats, held: list[editing.Constraint], strength: float) -> Mask:
        # A photo may already lie further out than any training image, and an exaggerated edit is asked to.
        space = self.model.prior.space
        radius = np.maximum(1.1 * space.distance(u), space.radius * math.sqrt(max(strength, 1)))
        passed = self.model.accepts(self.goal if strength >= 1 else Group(()), after, radius)
        passed &= ~editing.excluded(self.model, held, self.sampler.witnesses, len(u))
        return passed & editing.kept(self.model, after, held)

    def _least_move(
        self,
        before: Readings,
        held: list[editing.Constraint],
        strength: float,
        depth: float,
        holding: bool,
        *,
        strict: bool,
    ) -> Floats:
        exact = {constraint.name for constraint in held}
        targets = self._targets(before.latents, strict=strict, fixed=exact)
        constraints = editing.moves(self.model, before.latents, targets, strength, depth) + held
        moved = {target.bound.attribute.name for target in targets if target.wanted.all()}
        give = editing.give(before, targets)
        for name, attribute in self.model.attributes.items():
            if holding and attribute.usable and name not in moved and name not in exact:
                soft = editing.hold(self.model, before, attribute, self.sampler.witnesses)
                soft = replace(soft, softness=soft.softness * give)
                constraints.append(soft.lifted([t.wanted for t in targets if t.bound.attribute is attribute]))
        return editing.least_move(self.model, before.latents, constraints)

    def _paper_edit(
        self, u: Floats, held: list[editing.Constraint], keys: Sequence[seeds.Key], how: Edit, attempt: int
    ) -> tuple[Floats, Mask]:
        """Every strength lies along the one move that succeeds at strength 1, so that a slider does not jump."""
        move = self._paper_move(u, held, keys, how, attempt) - u
        after = editing.settle(self.model, u + np.float32(1 if how.check else how.strength) * move, held)
        passed = self._passes(u, after, held, 1)
        if how.check and how.strength != 1:
            for strength in reversed(how.strengths):
                other = editing.settle(self.model, u + np.float32(strength) * move, held)
                good = self._passes(u, other, held, strength)
                after = np.where(good[:, None], other, after)
                passed &= good | (strength > 1)
        return after, passed

    def _paper_move(
        self, u: Floats, held: list[editing.Constraint], keys: Sequence[seeds.Key], how: Edit, attempt: int
    ) -> Floats:
        pull = PULLS[self.method] if how.pull is None else how.pull
        if self.method == "lcg-diffusion":
            return self._diffusion(keys, lambda name: self.alpha(name) * ESCALATIONS[attempt], u, pull)
        usable = [name for name, attribute in self.model.attributes.items() if attribute.usable]
        protected = usable if self.method == "interfacegan" else ()
        targets = self._targets(u, strict=False, fixed=how.exact)
        moved = paper.linear(self.model, u, targets, lambda name: self.alpha(name) / pull, protected)
        for _ in range(3 * attempt):  # a larger scale would jump over a narrow range, where half steps close in on it
            moved = paper.linear(
                self.model, editing.settle(self.model, moved, held), targets, lambda name: 0.5, protected
            )
        return moved
