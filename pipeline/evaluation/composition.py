"""Composition on random targets: each method's first draws, against the oracle and against real images."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from inference.classifier import Floats
from inference.images import Pixels
from pipeline.cluster import Cluster
from pipeline.evaluation.distances import frechet, least_at, recalled
from pipeline.evaluation.setting import Setting
from pipeline.evaluation.terms import Term, all_hold, as_query, random_queries
from pipeline.evaluation.viewer import Seen

SCALES = {
    "tilted": (0.0, 0.5, 1.0, 1.5),
    "lcg-diffusion": (0.5, 1.0, 2.0, 4.0, 8.0, 16.0),
    "lcg-linear": (0.5, 0.75, 1.0, 1.5, 2.0),
}
SHOWN = 12
TRIES = 400


@dataclass(frozen=True)
class Case:
    """A query, and the oracle's answer to it: unconditional samples that pass the check."""

    terms: Sequence[Term]
    negation: bool
    share: float  # of the prior
    reference: Floats  # features of one half of the oracle's samples
    oracle: Floats  # latents of the other half


def cases(setting: Setting) -> list[Case]:
    engine, params = setting.engine, setting.params
    pool = engine.sample(num_images=int(np.ceil(2 * params.samples / params.rarest)), seed=setting.seed)
    random, tried = np.random.default_rng(setting.seed), set()
    found: list[Case] = []
    for negation in (False, True):
        wanted = params.queries if negation else (params.queries + 1) // 2
        for terms in islice(random_queries(setting.choices, negation, random), TRIES):
            if len(found) == wanted:
                break
            if (query := as_query(terms)) in tried:
                continue
            tried.add(query)
            matches = pool[engine.satisfies(pool, query)]
            if len(matches) >= 2 * params.samples:
                reference, oracle = np.split(matches[: 2 * params.samples], 2)
                features = setting.viewer.see(engine.decode(reference)).features
                found.append(Case(terms, negation, len(matches) / len(pool), features, oracle))
    return found


def _scores(setting: Setting, chosen: Sequence[Case], drawn: Sequence[Seen]) -> dict[str, Any]:
    """Per-query figures are averaged. Too few real images match one query, so those comparisons pool the queries."""
    pairs = list(zip(chosen, drawn, strict=True))
    sides = setting.train, setting.held_out
    matching = [np.concatenate([all_hold(case.terms, side.labels) for side in sides]) for case in chosen]
    weights = np.sum([mask / max(1, mask.sum()) for mask in matching], 0)
    real = np.concatenate([side.seen.features for side in sides])[weights > 0]
    generated = [seen.features for seen, mask in zip(drawn, matching, strict=True) if mask.any()]
    held_out = [setting.held_out.seen.features[all_hold(case.terms, setting.held_out.labels)] for case in chosen]
    found = np.concatenate([recalled(mine, seen.features) for mine, seen in zip(held_out, drawn, strict=True)])
    return {
        "term_accuracy": float(
            np.mean([term.holds(seen.values).mean() for case, seen in pairs for term in case.terms])
        ),
        "accuracy": float(np.mean([all_hold(case.terms, seen.values).mean() for case, seen in pairs])),
        "oracle_distance": float(np.mean([frechet(seen.features, case.reference) for case, seen in pairs])),
        "real_distance": frechet(np.concatenate(generated), real, weights[weights > 0]) if generated else None,
        "recall": float(found.mean()) if len(found) else None,
    }


def _at_equal_accuracy(curves: list[dict[str, Any]], rival: str) -> dict[str, Any]:
    """At the default's own accuracy or, if the rival never gets there, at the rival's best."""
    ours, theirs = ([row for row in curves if (row["method"], row["queries"]) == (m, "all")] for m in ("tilted", rival))
    default = next(row for row in ours if row["scale"] == 1)
    level = min(default["accuracy"], max(row["accuracy"] for row in theirs))
    comparison: dict[str, Any] = {"accuracy": level}
    for key in ("oracle_distance", "real_distance"):
        if default[key] is not None:
            rival_cost = least_at(level, [row["accuracy"] for row in theirs], [row[key] for row in theirs])
            comparison[key] = {"tilted": default[key], "rival": rival_cost, "rival_least": min(r[key] for r in theirs)}
    return comparison


def _look(how: tuple[str, float, bool], setting: Setting, chosen: Sequence[Case]) -> tuple[list[Seen], list[Pixels]]:
    """For each case, what the judge sees of a (method, scale, check), and a few of its pictures."""
    (method, scale, check), engine, params = how, setting.engine, setting.params
    seen, shown = [], []
    for index, case in enumerate(chosen):
        options: dict[str, Any] = {"num_images": params.samples, "seed": setting.seed + 1 + index, "check": check}
        options["num_inference_steps"] = params.ddim_steps if method == "lcg-diffusion" else None
        latents = case.oracle
        if method != "oracle":
            latents = engine.sample(as_query(case.terms), method=method, guidance_scale=scale, **options)
        images = engine.decode(latents)
        shown.append(images[:SHOWN].copy())
        seen.append(setting.viewer.see(images))
    return seen, shown


def run(setting: Setting, cluster: Cluster) -> tuple[dict[str, Any], dict[str, dict[str, Pixels]]]:
    """The figures, and for each query some pictures by each method at its most accurate scale."""
    if not (chosen := cases(setting)):
        return {}, {}
    first_draws = [(method, scale, False) for method, scales in SCALES.items() for scale in scales]
    tried = [*first_draws, ("oracle", 1.0, False), ("tilted", 1.0, True)]
    looks, pictures = zip(*cluster.map(_look, tried, setting, chosen, name="composition"), strict=True)
    shown = {how[:2]: images for how, images in zip(tried, pictures, strict=True)}

    curves: list[dict[str, Any]] = []
    for (method, scale, _), drawn in zip(first_draws, looks, strict=False):
        for group, negations in (("all", (False, True)), ("plain", (False,)), ("negated", (True,))):
            if rows := [i for i, case in enumerate(chosen) if case.negation in negations]:
                scores = _scores(setting, [chosen[i] for i in rows], [drawn[i] for i in rows])
                curves.append({"method": method, "scale": scale, "queries": group} | scores)

    oracle, default = looks[-2:]
    each = [
        {
            "query": as_query(case.terms),
            "share": case.share,
            "term_accuracy": [float(term.holds(ours.values).mean()) for term in case.terms],
            "oracle_distance": frechet(ours.features, case.reference),
            "noise_floor": frechet(theirs.features, case.reference),
        }
        for case, ours, theirs in zip(chosen, default, oracle, strict=True)
    ]
    figures: dict[str, Any] = {
        "default": _scores(setting, chosen, default),
        "oracle": _scores(setting, chosen, oracle),
        "at_equal_accuracy": {rival: _at_equal_accuracy(curves, rival) for rival in SCALES if rival != "tilted"},
        "queries": each,
        "curves": curves,
    }
    best = {"tilted": 1.0, "oracle": 1.0}
    for rival in figures["at_equal_accuracy"]:
        best[rival] = max(
            (r for r in curves if (r["method"], r["queries"]) == (rival, "all")), key=lambda r: r["accuracy"]
        )["scale"]
    return figures, {as_query(c.terms): {m: shown[m, s][i] for m, s in best.items()} for i, c in enumerate(chosen)}
