"""An image store drawn from a user's latents, so that the encoder and the judge have pictures to learn from."""

from pathlib import Path

import numpy as np

from inference.images import Preprocessing
from pipeline import checkpoints, generators
from pipeline.cluster import connect
from pipeline.data.arrays import read_latents
from pipeline.data.split import split
from pipeline.data.store import LATENTS, ImageStore, check_counts, write_index
from pipeline.params import Params
from pipeline.training.encoding import decode, in_tasks

MOST_IMAGES, MOST_PIXELS = 5000, 1 << 30


def write_drawn(folder: Path, latents_file: Path, checkpoint: Path, params: Params) -> ImageStore:
    """The store names every row, and holds pictures of only the first on each side."""
    generator = generators.pretrained(checkpoints.load(checkpoint))
    latents = read_latents(latents_file, generator.latent_dim)
    sides = split(map(str, range(len(latents))), params.data.held_out)
    check_counts(latents_file, len(sides.train), len(sides.held_out), unreadable=0)
    most = min(MOST_IMAGES, MOST_PIXELS // generator.size**2)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / LATENTS, latents[list(map(int, sides.train + sides.held_out))])
    parts = {}
    with connect(params.cluster) as cluster:
        for side, names, count in (("train", sides.train, most), ("held_out", sides.held_out, most // 5)):
            tasks = in_tasks(latents[list(map(int, names[:count]))], generator)
            files = [f"{side}-{index:05}.npy" for index in range(len(tasks))]
            parts[side] = {"shards": files, "names": names}
            for images, file in zip(cluster.map(decode, tasks, generator, name=side), files, strict=True):
                np.save(folder / file, images)
    return write_index(folder, Preprocessing(generator.size, generator.channels), parts, [])
