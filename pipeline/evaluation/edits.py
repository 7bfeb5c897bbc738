"""Single and sequential edits of real held-out images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference import Result
from inference.classifier import Floats, Mask
from inference.errors import InputError, UnsatisfiableError
from inference.images import Pixels
from inference.query import nearest
from pipeline.cluster import Cluster
from pipeline.evaluation.distances import cosine_distance, frechet, least_at
from pipeline.evaluation.setting import Setting
from pipeline.evaluation.terms import Term
from pipeline.evaluation.viewer import Seen

Options = dict[str, Any]
# The first of the default's settings is the one that users get.
SETTINGS: dict[str, list[Options]] = {
    "tilted": [{}, {"strength": 0.8}, {"strength": 0.9}, {"guidance_scale": 1.5}],
    "lcg-diffusion": [{"pull": pull, "guidance_scale": pull * ratio} for pull in (1.0, 8.0) for ratio in (4, 16, 64)],
    "lcg-linear": [{"guidance_scale": scale} for scale in (0.5, 1.0, 1.5, 2.0)],
    "interfacegan": [{"guidance_scale": scale} for scale in (0.5, 1.0, 1.5, 2.0)],
}
# A rival's edit is repeated on the images that still fail the check, so that it adapts to each image as ours does.
ROUNDS = 3
COSTS = ("identity_distance", "real_distance", "side_effects")
MOST_SINGLE, SHOWN = 6, 12
# An edit can leave a class as it is only if this share of that class's real images have the target.
COMPATIBLE = 0.01


@dataclass(frozen=True)
class Step:
    """One attribute's edit: for each image, a random one of `terms` that the judge does not see in it yet."""

    name: str
    terms: Sequence[Term]
    choice: NDArray[np.intp]

    def succeeded(self, seen: Seen) -> Mask:
        return np.asarray(
            np.array([term.holds(seen.values) for term in self.terms])[self.choice, range(len(self.choice))]
        )


class Experiment:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.attributes = setting, setting.engine.attributes
        photos = setting.held_out.images[: setting.params.edits]
        self.start = setting.engine.edit(photos, "", check=False)
        self.before = setting.viewer.see(photos)
        random = np.random.default_rng(setting.seed)
        self.steps = {}
        for name in sorted(
            setting.choices, key=lambda n: ("continuous", "binary", "categorical").index(self.attributes[n].kind)
        ):
            terms = setting.choices[name]
            terms = [*terms, terms[0].negated()] if len(terms) == 1 else terms
            open_to = np.array([~term.holds(self.before.values) for term in terms])
            self.steps[name] = Step(name, terms, (random.random(open_to.shape) + open_to).argmax(0))

    def edit(self, steps: Sequence[Step], method: str, options: Options) -> list[Pixels]:
        """The pictures after each step."""
        engine, current, pictures = self.setting.engine, self.start, []
        options = options | {"method": method, "seed": self.setting.seed, "check": False}
        if method == "lcg-diffusion":
            options["num_inference_steps"] = self.setting.params.ddim_steps
        for step in steps:
            images, latents = current.images.copy(), current.latents.copy()
            for index in np.unique(step.choice):
                part: Result = current[step.choice == index]
                try:
                    for _ in range(1 if method == "tilted" else ROUNDS):
                        part = engine.edit(part, step.terms[index].text, **options)
                except UnsatisfiableError:
                    pass  # the images stay as they were, and count as failures
                images[step.choice == index], latents[step.choice == index] = part.images, part.latents
            current = replace(current, images=images, latents=latents, edited=(*current.edited, step.name))
            pictures.append(images)
        return pictures

    def _identity(self, images: Pixels, seen: Seen, edited: Sequence[str]) -> Floats:
        """The judge's features encode the edited attributes, so what those explain linearly is taken out."""
        if self.setting.identity:
            return self.setting.identity(images)

        def design(of: Seen) -> Floats:
            sizes = {name: len(self.attributes[name].classes) for name in edited}
            columns = [of.values[n][:, None] == np.arange(k) if k else of.values[n][:, None] for n, k in sizes.items()]
            return np.hstack([*columns, np.ones((len(of.features), 1))], dtype=np.float32)

        real = self.setting.train.seen
        return np.asarray(seen.features - design(seen) @ np.linalg.lstsq(design(real), real.features, rcond=1e-6)[0])

    def _classes_kept(self, step: Step, changes: dict[str, Floats]) -> dict[str, Any]:
        kept: dict[str, dict[str, float | None]] = {}
        labels = self.setting.train.labels
        for name, attribute in self.attributes.items():
            if attribute.kind == "categorical" and name != step.name:
                members = [(labels[name] == k) & ~np.isnan(labels[step.name]) for k in range(len(attribute.classes))]
                shares = np.array([[t.holds(labels)[m].sum() / max(1, m.sum()) for m in members] for t in step.terms])
                possible = shares[step.choice, self.before.values[name].astype(int)] >= COMPATIBLE
                kept[name] = {"all": float(1 - changes[name].mean()), "compatible": float(possible.mean())}
                kept[name]["where_compatible"] = float(1 - changes[name][possible].mean()) if possible.any() else None
        return kept

    def score(self, steps: Sequence[Step], images: Pixels) -> dict[str, Any]:
        seen, edited = self.setting.viewer.see(images), [step.name for step in steps]
        changes = {}
        for name, attribute in self.attributes.items():
            change = np.abs(seen.values[name] - self.before.values[name])
            changes[name] = change / attribute.deviation if attribute.deviation else np.sign(change)
        others = [change.mean() for name, change in changes.items() if name not in edited]
        identities = self._identity(images, seen, edited), self._identity(self.start.images, self.before, edited)
        scores = {
            "success": float(np.all([step.succeeded(seen) for step in steps], 0).mean()),
            "identity_distance": float(cosine_distance(*identities).mean()),
            "real_distance": frechet(seen.features, self.setting.train.seen.features),
            "side_effects": float(np.mean(others)) if others else 0.0,
            "changes": {name: float(change.mean()) for name, change in changes.items()},
        }
        return scores | ({"classes_kept": self._classes_kept(steps[0], changes)} if len(steps) == 1 else {})


def _at_equal_success(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> dict[str, Any]:
    """At the default's own success or, if the rival never gets there, at the rival's best."""
    level = min(ours[0]["success"], max(row["success"] for row in theirs))
    sides = {"tilted": ours, "rival": theirs}
    return {"success": level} | {
        key: {
            side: least_at(level, [r["success"] for r in rows], [r[key] for r in rows]) for side, rows in sides.items()
        }
        for key in COSTS
    }


def _trial(how: tuple[Sequence[Step], str, Options], experiment: Experiment) -> tuple[dict[str, Any], Pixels]:
    images = experiment.edit(*how)[-1]
    return experiment.score(how[0], images), images[:SHOWN].copy()


def run(setting: Setting, cluster: Cluster) -> tuple[dict[str, Any], dict[str, dict[str, Pixels]]]:
    """The figures, and pictures: each method's after the whole sequence, and the default's after each single edit."""
    experiment = Experiment(setting)
    names = list(setting.params.sequence or list(experiment.steps)[:3])
    if unknown := [name for name in names if name not in experiment.steps]:
        advice = nearest(unknown[0], list(experiment.steps))
        raise InputError(f"evaluate.sequence names {unknown[0]!r}, which is no learnt attribute. {advice}")
    sequence = [experiment.steps[name] for name in names]

    curves: dict[str, list[dict[str, Any]]] = {method: [] for method in SETTINGS}
    finals: dict[str, list[Pixels]] = {method: [] for method in SETTINGS}
    tried = [(sequence, method, options) for method, each in SETTINGS.items() for options in each]
    results = cluster.map(_trial, tried, experiment, name="edits in sequence")
    for (scores, images), (_, method, options) in zip(results, tried, strict=True):
        curves[method].append({"options": options} | scores)
        finals[method].append(images)
    best = {method: int(np.argmax([row["success"] for row in rows])) for method, rows in curves.items()} | {"tilted": 0}

    original = {"original": experiment.start.images[:SHOWN]}
    pictures = {
        "sequence": original | {method: finals[method][index] for method, index in best.items()},
        "single": dict(original),
    }
    single: dict[str, dict[str, Any]] = {method: {} for method in SETTINGS}
    steps = list(experiment.steps.values())[:MOST_SINGLE]
    tried = [([step], method, SETTINGS[method][index]) for method, index in best.items() for step in steps]
    results = cluster.map(_trial, tried, experiment, name="single edits")
    for (scores, images), ([step], method, _) in zip(results, tried, strict=True):
        single[method][step.name] = scores
        if method == "tilted":
            pictures["single"][f"{step.name} edited"] = images
    return {
        "images": len(experiment.start),
        "sequence": names,
        "single": single,
        "sequential": {method: curves[method][index] for method, index in best.items()},
        "at_equal_success": {m: _at_equal_success(curves["tilted"], curves[m]) for m in SETTINGS if m != "tilted"},
        "curves": curves,
    }, pictures
