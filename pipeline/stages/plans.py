"""Build the image networks' TensorRT plans into the Engine's cache, where TensorRT is installed."""

import json
import sys

from inference import bundle
from inference.backends import cache, tensor_rt
from inference.backends.job import Job, Probe, Unavailable
from pipeline import paths, stage
from pipeline.params import Params


def main(params: Params, log: stage.Tracker) -> None:
    probes, outcomes = (paths.GRAPHS / bundle.PROBE).read_bytes(), {}
    for path in sorted(paths.GRAPHS.glob("*.onnx")):
        if tensor_rt.installed() and (probe := Probe.read(path.name, probes)).pixels > 1:
            try:
                outcome = f"built in {tensor_rt.prepare(Job(path.name, path.read_bytes(), probe, 1))}"
                print(f"{path.name}: a TensorRT plan is {outcome}, in {cache.folder()}", file=sys.stderr)
            except Unavailable as error:  # the bundle still runs on the other backends
                outcome = f"not built: {error}"
                print(f"{path.name}: a TensorRT plan is {outcome}", file=sys.stderr)
            outcomes[path.name] = outcome
    paths.PLANS.write_text(json.dumps(outcomes, indent=1), encoding="utf-8")


if __name__ == "__main__":
    stage.run("plans", main)
