"""Train a classifier for each attribute whose labels, latents, params or code are new. The rest come from a cache."""

import hashlib
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from inference.attribute import Attribute
from inference.bundle import attribute_file, pack
from inference.classifier import Classifier
from inference.errors import InputError
from pipeline import imports, paths, stage
from pipeline.cluster import connect
from pipeline.data.labels import Column, read_columns
from pipeline.data.latents import Latents
from pipeline.params import Params
from pipeline.training.classifier import train_classifier
from pipeline.training.labelling import train_on_samples


def main(params: Params, log: stage.Tracker) -> None:
    stored, columns = Latents.read(paths.LATENTS), read_columns(paths.LABELS)
    latents = np.concatenate([stored.train, stored.held_out])
    common = hashlib.sha256(latents.data)
    common.update(f"{len(stored.train)} {params.seed} {params.classifiers}".encode())
    train: Callable[..., tuple[Attribute, Classifier, Classifier]] = train_classifier
    if stored.samples:
        samples = replace(stored.samples, latents=stored.samples.latents[:0])  # those are the prior's alone
        train = partial(train_on_samples, samples=samples)
        for array in vars(samples).values():
            common.update(array.tobytes())
    common.update(repr(imports.checksums(train_on_samples.__module__)).encode())  # which imports the other

    def cached(column: Column) -> Path:
        key = common.copy()
        key.update(repr((column.name, column.kind, column.classes)).encode() + column.values.tobytes())
        return paths.CACHE / "classifiers" / f"{key.hexdigest()}.json"

    if missing := [column for column in columns if not cached(column).exists()]:
        with connect(params.cluster) as cluster:
            shared = torch.from_numpy(latents), len(stored.train), params.classifiers, params.seed
            results = cluster.map(train, missing, *shared, name="classifiers")
            for (attribute, best, linear), entry in zip(results, map(cached, missing), strict=True):
                entry.parent.mkdir(parents=True, exist_ok=True)
                entry.with_suffix(".npz").write_bytes(pack(best=best, linear=linear))
                entry.with_suffix(".part").write_text(attribute.model_dump_json(), encoding="utf-8")
                entry.with_suffix(".part").replace(entry)  # last, so that an entry is whole or absent

    attributes = [Attribute.model_validate_json(cached(column).read_bytes()) for column in columns]
    for column, attribute in zip(columns, attributes, strict=True):
        verdict = "" if attribute.usable else " It was not learnt, and queries will refuse it."
        how = "trained" if column in missing else "reused"
        print(f"{column.name}: {attribute.model}, {how}; {attribute.scores}.{verdict}", file=sys.stderr)
        log.metrics({column.name: {attribute.metric: attribute.score}})
    if not any(attribute.usable for attribute in attributes):
        raise InputError(
            "No attribute beats a constant on held-out images. The labels may not belong to these images: check that "
            "each row names the right file. Otherwise, label more images or raise generator.steps."
        )
    (paths.CLASSIFIERS / "attributes").mkdir(parents=True, exist_ok=True)
    for column in columns:
        shutil.copyfile(cached(column).with_suffix(".npz"), paths.CLASSIFIERS / attribute_file(column.name))
    (paths.CLASSIFIERS / "attributes.jsonl").write_bytes(b"\n".join(cached(column).read_bytes() for column in columns))


if __name__ == "__main__":
    stage.run("classifiers", main)
