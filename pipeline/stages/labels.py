"""Read the labels, in the order of the stored images."""

from inference.errors import InputError
from pipeline import paths, stage
from pipeline.data.arrays import read_scores
from pipeline.data.attributes import read_attributes
from pipeline.data.inspection import overview
from pipeline.data.labels import write_columns
from pipeline.data.notes import printed
from pipeline.data.store import ImageStore
from pipeline.params import Params
from pipeline.tracking import Tracker


def main(params: Params, log: Tracker) -> None:
    store = ImageStore(paths.IMAGES)
    data = params.data
    with printed() as notes:
        if data.latents:
            columns = read_scores(data.table, store.names, params.labels, notes)
        else:
            columns = read_attributes(data.images, store.names, data.table, params.labels, notes, store.unreadable)
    if not columns:
        raise InputError(
            f"{data.images} gives no attribute to guide by. Set data.labels to a table, "
            "or sort the images into one folder a class."
        )
    write_columns(paths.LABELS, columns)
    print(overview(len(store.names), columns))
    log.metrics({"labels/attributes": len(columns)})


if __name__ == "__main__":
    stage.run("labels", main)
