"""Read the image folder into shards at the generator's size."""

import sys
from collections.abc import Sequence

from tqdm import tqdm

from inference.errors import ImageError
from inference.images import grid
from pipeline import paths, stage
from pipeline.data.folder import scan
from pipeline.data.notes import name_values
from pipeline.data.shape import WEIGHTS, Shape
from pipeline.data.split import split
from pipeline.data.store import choose_preprocessing, write_store
from pipeline.params import Params


def main(params: Params, log: stage.Tracker) -> None:
    data, shape = params.data, Shape.read(paths.CHECKPOINT)
    if data.latents:
        from pipeline.data.drawn import write_drawn  # torch takes seconds to import

        drawn = write_drawn(paths.IMAGES, data.latents, paths.CHECKPOINT / WEIGHTS, params)
        return log.image("examples", grid(drawn.train[0][:64]))
    if shape:
        data = data.model_copy(update={"size": shape.size, "channels": shape.channels})
    found = scan(data.images)
    _mention("Files that are not images by their extension", found.other_files)
    for folder, reason in found.skipped_folders.items():
        _say(f"Skipped the folder {folder}: {reason}.")
    sides = split(found.images, data.held_out, data.group)
    _mention("Images that data.group does not match, each split by itself", sides.ungrouped)

    names = sides.train + sides.held_out
    preprocessing = choose_preprocessing(data.images, names, data.size, data.channels, data.crop, data.fit)
    if preprocessing.frame:
        width, height = preprocessing.frame
        _say(f"data.crop is in pixels of a {width}x{height} image, the commonest size, and scales for any other.")
    with tqdm(total=len(names), desc="images", unit="image", disable=None) as bar:

        def progress(error: ImageError | None) -> None:
            bar.update()
            if error:
                _say(f"Skipped. {error}")

        store = write_store(paths.IMAGES, data.images, sides, preprocessing, progress)

    train, held_out, unreadable = store.train_count, len(store.names) - store.train_count, len(store.unreadable)
    log.metrics({"train": train, "held_out": held_out, "unreadable": unreadable})
    log.image("examples", grid(store.train[0][:64]))
    kind = "greyscale" if preprocessing.channels == 1 else "colour"
    _say(f"{train:,} training and {held_out:,} held-out images at {data.size}x{data.size}, {kind}.")
    _mention("Unreadable images", store.unreadable)


def _mention(what: str, names: Sequence[str]) -> None:
    if names:
        _say(f"{what} ({len(names):,}): {name_values(names)}")


def _say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)  # unlike stdout, it escapes a name that the terminal cannot encode


if __name__ == "__main__":
    stage.run("images", main)
