"""Train the judge."""

from pipeline import paths, stage
from pipeline.cluster import connect
from pipeline.data.labels import read_columns
from pipeline.data.store import ImageStore
from pipeline.models import saving
from pipeline.params import Params
from pipeline.training.judge import train_judge


def main(params: Params, log: stage.Tracker) -> None:
    store, columns = ImageStore(paths.IMAGES), read_columns(paths.LABELS)
    with connect(params.cluster) as cluster:
        arguments = cluster.share(store.train), columns, params.judge, params.seed
        # Alone, since batch normalisation would make the judge depend on the number of workers.
        judge = cluster.train(train_judge, *arguments, name="judge", steps=params.judge.steps, log=log, alone=True)
        saving.save(judge, paths.JUDGE)


if __name__ == "__main__":
    stage.run("judge", main)
