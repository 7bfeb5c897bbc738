"""Check params.yaml first, since DVC deletes a stage's outputs before it runs the stage.

Then write down the code that each stage imports, which DVC watches in place of a list of files.
"""

import json
from pathlib import Path

from inference.errors import InputError
from pipeline import cluster, imports, params, paths, services, stage


def main() -> None:
    values = params.read()
    if params.validate(values).data.labels is None:
        raise InputError(
            "params.yaml: `data.labels` is null, but DVC needs a path to watch. "
            "Name the label table, or for one class per folder, the same folder as `data.images`."
        )
    # DVC would say so only on reaching the stage, after the ones before it had trained.
    defaults = params.Params()
    if missing := [name for name, _ in defaults if name not in values and name not in ("cluster", "registry")]:
        lines = ", ".join(f"`seed: {defaults.seed}`" if name == "seed" else f"`{name}: {{}}`" for name in missing)
        raise InputError(f"params.yaml lacks sections that DVC tracks. To take the defaults, add {lines}.")
    services.require_tracking_server()
    cluster.check(params.validate(values).cluster)
    paths.CODE.mkdir(parents=True, exist_ok=True)
    for script in Path(__file__).parent.glob("[!_.]*.py"):
        code = imports.checksums(f"pipeline.stages.{script.stem}")
        (paths.CODE / f"{script.stem}.json").write_text(json.dumps(code, indent=1))


if __name__ == "__main__":
    with stage.clean_exit("check"):
        main()
