"""Assemble the bundle, and swap it in whole."""

import sys

from inference import bundle
from inference.attribute import Attribute
from inference.model import with_readings
from pipeline import paths, stage
from pipeline.data.latents import Latents
from pipeline.params import Params


def main(params: Params, log: stage.Tracker) -> None:
    lines = (paths.CLASSIFIERS / "attributes.jsonl").read_bytes().splitlines()
    attributes = tuple(map(Attribute.model_validate_json, lines))
    files = {path.name: path for path in (*paths.GRAPHS.iterdir(), paths.PRIOR / bundle.PRIOR)}
    files |= {name: paths.CLASSIFIERS / name for name in (bundle.attribute_file(a.name) for a in attributes)}
    generator = Latents.read(paths.LATENTS).generator
    manifest = bundle.Manifest(generator=generator, attributes=attributes, mlflow_run=log.run_id)
    with_readings(bundle.Bundle(manifest, {name: path.read_bytes() for name, path in files.items()})).write(
        paths.BUNDLE
    )
    print(f"The bundle is ready: {paths.BUNDLE}", file=sys.stderr)


if __name__ == "__main__":
    stage.run("export", main)
