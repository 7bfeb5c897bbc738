"""Arrays in Ray's object store, which spills to disk, so that workers need no shared folder."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.cluster.fingerprint import digest


class SharedShards(Sequence[np.ndarray]):
    def __init__(self, shards: Iterable[np.ndarray]) -> None:
        import ray

        self._stored = [(ray.put(shard), digest(shard)) for shard in shards]

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, index: Any) -> Any:
        import ray

        return ray.get(self._stored[index][0])

    def fingerprint(self) -> list[str]:
        return [checksum for _, checksum in self._stored]
