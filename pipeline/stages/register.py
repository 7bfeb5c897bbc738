"""Make the bundle a version in MLflow's registry, and the champion if it passes the thresholds.

It keeps no journal: the run has ended by now, and the version records the verdict.
"""

import json
import os
import re
import sys
from pathlib import Path

from inference.causes import cause
from inference.errors import InputError, LatentGuidanceError
from inference.sources import FIRST_CONTACT, NO_PROGRESS_BARS, mlflow_settings
from pipeline import paths, stage
from pipeline.params import Params, load
from pipeline.registry import thresholds
from pipeline.registry.versions import Registry


def project_name() -> str:
    """A queued experiment runs in a temporary folder, and DVC then names the project's own."""
    folder = Path(os.environ.get("DVC_ROOT") or Path.cwd()).name
    return re.sub(r"[^\w.-]+", "-", folder).strip(".-")[:200] or "model"


def main(params: Params) -> None:
    name = params.registry.name or project_name()
    measured = thresholds.figures(json.loads(paths.METRICS.read_bytes()))
    checks = thresholds.checks(params.registry, measured)
    try:
        with mlflow_settings(FIRST_CONTACT):
            registry = Registry(name)
        with mlflow_settings(NO_PROGRESS_BARS):
            version, is_new = registry.add(paths.BUNDLE)
            verdict, champion = registry.judge(version, measured, checks), registry.champion
    except LatentGuidanceError:
        raise
    except Exception as error:  # each kind of store has errors of its own
        raise InputError(
            f"Cannot register {name} in MLflow: {cause(error)}. Check MLFLOW_TRACKING_URI, and run "
            f"`dvc repro` again. {paths.BUNDLE} is ready meanwhile."
        ) from error
    record = {"name": name, "version": version, "uri": f"models:/{name}/{version}", "champion": champion}
    record |= {"failed": [str(check) for check in checks if not check.passed], "figures": measured}
    paths.REGISTERED.write_text(json.dumps(record, indent=1), encoding="utf-8")
    print(f"The bundle is {'now' if is_new else 'already'} {record['uri']}. {verdict}", file=sys.stderr)


if __name__ == "__main__":
    with stage.clean_exit("register"):
        main(load())
