"""Run the paper's experiments through the public Engine, and write the metrics, plots and report."""

import csv
import json
import operator
import sys
from typing import Any

import numpy as np

from inference import Engine
from inference.errors import UnsatisfiableError
from inference.images import Pixels, grid
from pipeline import paths, report, stage
from pipeline.cluster import connect
from pipeline.data.labels import read_columns
from pipeline.data.store import ImageStore
from pipeline.evaluation import composition, edits, features, overview
from pipeline.evaluation.setting import Setting
from pipeline.evaluation.viewer import Real, Viewer
from pipeline.models import saving
from pipeline.models.judge import Judge
from pipeline.params import Params

COLUMNS, MOST_ROWS = 16, 20
CURVE_FIELDS = ("method", "scale", "queries", "term_accuracy", "accuracy", "oracle_distance", "real_distance", "recall")


def showcase(setting: Setting) -> dict[str, Pixels]:
    """A row of composed images for each plain term, classes first."""
    rows = {}
    by_kind = sorted(setting.choices.items(), key=lambda item: setting.engine.attributes[item[0]].kind != "categorical")
    terms = [term for _, each in by_kind for term in ([*each, each[0].negated()] if len(each) == 1 else each)]
    for index, term in enumerate(terms[:MOST_ROWS]):
        try:
            rows[term.text] = setting.engine.compose(term.text, num_images=COLUMNS, seed=setting.seed + index).images
        except UnsatisfiableError as error:
            print(error, file=sys.stderr)
    return rows or {"": setting.engine.compose(num_images=COLUMNS, seed=setting.seed).images}


def main(params: Params, log: stage.Tracker) -> None:
    config = params.evaluate
    with connect(params.cluster) as cluster:
        distances, identity = (features.load(name, cluster.threads) for name in (config.features, config.identity))
        viewer = Viewer(saving.load(Judge, paths.JUDGE), read_columns(paths.LABELS), distances)
        real = Real.both_sides(ImageStore(paths.IMAGES), viewer)
        setting = Setting(Engine(paths.BUNDLE, threads=cluster.threads), viewer, identity, *real, config, params.seed)

        pictures: dict[str, Any] = {}
        pictures["showcase"], (figures, pictures["overview"]) = cluster.map(
            operator.call, [showcase, overview.run], setting, name="overview"
        )
        figures["composition"], pictures["composition"] = composition.run(setting, cluster)
        figures["edits"], pictures["edits"] = edits.run(setting, cluster)
    figures |= {"cosines": overview.cosines(setting.engine), "settings": config.model_dump()}

    paths.METRICS.write_text(json.dumps({"mlflow_run": log.run_id} | figures, indent=1))
    log.metrics(figures)
    paths.PLOTS.mkdir(parents=True, exist_ok=True)
    paths.REPORT.mkdir(parents=True, exist_ok=True)
    report.write(figures, pictures, paths.REPORT / "index.html")
    with (paths.PLOTS / "composition.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, CURVE_FIELDS)
        table.writeheader()
        table.writerows(figures["composition"].get("curves", []))
    grid(np.concatenate(list(pictures["showcase"].values())), COLUMNS).save(paths.GRID)
    for path in (paths.GRID, paths.METRICS, paths.REPORT):
        log.artifact(path)
    print(f"Composed images are in {paths.GRID}, and the report is {paths.REPORT / 'index.html'}.", file=sys.stderr)


if __name__ == "__main__":
    stage.run("evaluate", main)
