"""Check the pretrained generator, if there is one, and link to it.

DVC cannot depend on a path that may be null. Through the link it sees the file's contents change all the same.
"""

import json
import sys

from pipeline import paths, stage
from pipeline.data.shape import SHAPE, WEIGHTS, check_route
from pipeline.params import Params


def main(params: Params, log: stage.Tracker) -> None:
    paths.CHECKPOINT.mkdir(parents=True, exist_ok=True)
    shape = None
    if file := params.generator.checkpoint:
        from pipeline import checkpoints, generators  # torch takes seconds to import

        shape = generators.pretrained(checkpoints.load(file)).shape
        (paths.CHECKPOINT / WEIGHTS).unlink(missing_ok=True)
        (paths.CHECKPOINT / WEIGHTS).symlink_to(file.absolute())
        print(f"{file}: {shape}. It decides data.size and data.channels.", file=sys.stderr)
    check_route(shape, params)
    (paths.CHECKPOINT / SHAPE).write_text(json.dumps(shape and vars(shape)))


if __name__ == "__main__":
    stage.run("checkpoint", main)
