"""The pieces in which a dataset is made. Each stands alone, so any process can make it, in any order."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from inference import seeds
from inference.dataset.record import Record, Settings
from inference.engine import Engine
from inference.result import Files


class Part(NamedTuple):
    start: int
    stop: int
    query: str
    requested: tuple[str, ...]

    def stems(self, settings: Settings) -> list[str]:
        digits = max(6, len(str(settings.num_images - 1)))
        return [f"{index:0{digits}}" for index in range(self.start, self.stop)]

    def seeds(self, settings: Settings) -> list[int]:
        """Consecutive, from a hash of the dataset's seed. Of ten million 48-bit hashes, two could well be the same."""
        first = next(itertools.islice(seeds.stream(settings.seed), 1, None))
        return [(first + index) % 2**48 for index in range(self.start, self.stop)]

    def make(self, engine: Engine, settings: Settings, threads: int | None = None) -> Files:
        result = engine.compose(self.query, seed=self.seeds(settings), **settings.sampling.model_dump())
        return Files.of(result, self.stems(settings), self.requested, threads)


def parts(record: Record) -> Iterator[Part]:
    end = 0
    for combination in record.combinations:
        begin, end = end, end + combination.count
        for start in range(begin, end, record.part_size):
            yield Part(start, min(start + record.part_size, end), combination.query, combination.requested)
