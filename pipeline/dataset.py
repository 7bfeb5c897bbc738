"""`lcg dataset --cluster`: workers make the parts with Ray Data, and this process alone writes them."""

import itertools
import logging
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from inference import seeds
from inference.bundle import Bundle
from inference.dataset.command import Maker, runtime
from inference.dataset.parts import Part
from inference.dataset.record import Settings
from inference.engine import Engine
from inference.errors import InputError, LatentGuidanceError
from inference.result import Files
from pipeline.cluster import connect
from pipeline.params import ClusterParams

# Ray keeps a record of each block, so a dataset of any size goes through it this many parts at a time.
PARTS_AT_A_TIME = 4096


@contextmanager
def on_cluster(args: Namespace, bundle: Bundle, engine: Engine, settings: Settings) -> Iterator[Maker]:
    most = None if args.workers is None else seeds.whole_number("--workers", args.workers, 1, 100_000)
    with connect(ClusterParams(address=args.cluster)) as cluster:
        import ray

        gpu = cluster.gpu and args.device != "cpu"
        cores = max(int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
        usual = cluster.threads if gpu else 1
        threads = (
            usual if args.threads is None else seeds.whole_number("--threads on this cluster", args.threads, 1, cores)
        )
        job = ray.put((bundle, runtime(args) | {"threads": threads}, settings))
        # Tasks rather than actors: those of a lost node run again anywhere, and a new node gets work at once.
        resources = {"num_cpus": threads, "num_gpus": int(gpu), "max_calls": 0}
        yield partial(_made, job=job, most=most, resources=resources)


def _made(parts: Iterable[Part], job: Any, most: int | None, resources: dict[str, Any]) -> Iterator[Files]:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    rest = iter(parts)
    while batch := list(itertools.islice(rest, PARTS_AT_A_TIME)):
        made: Any = ray.data.from_arrow([pa.Table.from_pylist([part._asdict()]) for part in batch]).map_batches(
            partial(_make, job=job),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=most),
            **resources,
        )
        for table in made.iter_batches(batch_size=None, batch_format="pyarrow"):
            for row in table.to_pylist():
                if row["error"]:
                    raise InputError(f"A worker says: {row['error']}")
                yield Files(dict(zip(row["names"], row["pictures"], strict=True)), row["lines"])


_MADE = pa.schema(
    {"names": pa.list_(pa.string()), "pictures": pa.list_(pa.binary()), "lines": pa.binary(), "error": pa.string()}
)


def _make(parts: pa.Table, job: Any) -> pa.Table:
    try:
        made = [Part(**row).make(*_loaded(job)) for row in parts.to_pylist()]
    except LatentGuidanceError as error:  # raised, it would come back wrapped in Ray's traceback
        return pa.Table.from_pylist([{"error": str(error)}], _MADE)
    rows = [
        {"names": [*files.pictures], "pictures": [*files.pictures.values()], "lines": files.lines} for files in made
    ]
    return pa.Table.from_pylist(rows, _MADE)


@lru_cache(1)
def _loaded(job: Any) -> tuple[Engine, Settings, int]:
    """Once in each worker process."""
    import ray

    bundle, options, settings = ray.get(job)
    return Engine(bundle, **options), settings, options["threads"]
