"""How good the parts are: the judge, the reconstructions and the linear classifiers' directions."""

from typing import Any

import numpy as np

from inference import Engine
from inference.images import Pixels
from pipeline.evaluation.distances import frechet
from pipeline.evaluation.setting import Setting
from pipeline.evaluation.viewer import agreement

SHOWN = 12
MOST_DIRECTIONS = 48


def cosines(engine: Engine) -> dict[str, Any]:
    """Between the linear classifiers' weights: one direction for each attribute, or for each of its several classes."""
    directions: dict[str, Any] = {}
    for name, attribute in engine.attributes.items():
        weights = engine.linear_weights(name).T
        if len(weights) > 1:
            weights = weights - weights.mean(0)
        names = (
            [f"{name}: {one}" for one in attribute.classes]
            if attribute.kind == "categorical"
            else [name] * len(weights)
        )
        directions |= dict(list(zip(names, weights, strict=True))[len(weights) == 2 :])
    units = np.array([w / (np.linalg.norm(w) + 1e-12) for w in directions.values()])[:MOST_DIRECTIONS]
    return {"names": list(directions)[:MOST_DIRECTIONS], "matrix": (units @ units.T).astype(float).round(3).tolist()}


def run(setting: Setting) -> tuple[dict[str, Any], dict[str, Pixels]]:
    engine, viewer, real = setting.engine, setting.viewer, setting.held_out
    rebuilt = engine.decode(engine.encode(real.images, refine_steps=0))  # as an edit begins
    samples = engine.compose(num_images=max(SHOWN, len(rebuilt)), seed=setting.seed).images
    seen = viewer.see(rebuilt)
    attributes = {}
    for column in viewer.columns:
        attribute, labels = engine.attributes[column.name], real.labels[column.name]
        attributes[column.name] = attribute.model_dump(include={"kind", "metric", "model", "labelled", "usable"}) | {
            "constant": attribute.constant_score,
            "classifier": attribute.score,
            "judge": agreement(column, real.seen.values[column.name], labels),
            "judge_on_reconstructions": agreement(column, seen.values[column.name], labels[: len(rebuilt)]),
        }
    features = {"held_out": real.seen, "reconstructions": seen, "samples": viewer.see(samples)}
    error = np.square(real.images - rebuilt.astype(np.float32)).mean()
    figures = {
        "attributes": attributes,
        "generator": {
            "held_out_images": len(rebuilt),
            "psnr": float(10 * np.log10(255**2 / max(error, 1e-3))),
            "real_distance": {key: frechet(x.features, setting.train.seen.features) for key, x in features.items()},
        },
    }
    return figures, {"held out": real.images[:SHOWN], "reconstructed": rebuilt[:SHOWN], "sampled": samples[:SHOWN]}
