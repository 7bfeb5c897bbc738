"""The options of `lcg dataset`, and what it says. Every `lcg` call imports this file, so the work is imported late."""

from __future__ import annotations

import argparse
import hashlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inference import seeds, sources
from inference.bundle import Bundle
from inference.engine import Engine
from inference.errors import InputError
from inference.query import usable_names
from inference.result import Files

if TYPE_CHECKING:
    from inference.dataset.parts import Part
    from inference.dataset.record import Record, Settings

SUMMARY = "make a labelled dataset, with every combination of some attributes equally filled"
OUTPUT_HELP = "a new folder, or one that the same command began"
MAX_BINS, MOST_LISTED = 100, 100
Maker = Callable[[Iterable["Part"]], Iterable[Files]]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("query", nargs="?", default="", metavar="QUERY", help="what every image should also meet")
    add("--balance", action="append", required=True, metavar="A,B", help="the attributes to combine")
    add("-n", "--num-images", type=int, required=True, metavar="N", help="images in all")
    add("--bins", type=int, default=3, metavar="K", help="for each continuous attribute; default: %(default)s")
    add("--edges", type=_edges, action="append", default=[], metavar="A=X,Y", help="own bins, as in age=18,40,65")
    add("--truncation", type=float, default=1.0, metavar="PSI", help="below 1 is more typical")
    add("--dry-run", action="store_true", help="list the combinations, and write nothing")
    parser.set_defaults(maker=here, cluster=None)


def _edges(text: str) -> tuple[str, tuple[float, ...]]:
    name, _, numbers = text.rpartition("=")
    try:
        if name and all(map(math.isfinite, edges := sorted(set(map(float, numbers.split(",")))))):
            return name, tuple(edges)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not an attribute and its bins' edges, such as age=18,40,65")


def runtime(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("backend", "device", "precision", "threads")}


@contextmanager
def here(args: argparse.Namespace, bundle: Bundle, engine: Engine, settings: Settings) -> Iterator[Maker]:
    """Makes the parts in this process. The pipeline adds `--cluster`, with a function like this one."""
    yield lambda parts: (part.make(engine, settings, args.threads) for part in parts)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from inference.dataset import folder
    from inference.dataset.parts import parts
    from inference.dataset.plan import plan

    output = Path(args.output).expanduser()
    record, bundle = folder.stored(output), sources.read(args.bundle)
    engine = Engine(bundle, **({} if args.cluster else runtime(args)))  # the workers may have a GPU that this lacks
    settings = _settings(args, engine, record)
    if record:
        folder.require_same(output, record.settings, settings)
        if folder.is_finished(output):
            print("This dataset is already finished.", file=sys.stderr)
            return print(output)
    record = record or plan(engine, settings)
    print(*_described(record), sep="\n", file=sys.stderr, flush=True)
    if args.dry_run:
        for c in record.combinations:
            print(c.count, c.query, c.unreachable or ("rare" if c.rare else ""), sep="\t")
        return None

    with args.maker(args, bundle, engine, settings) as make, folder.filling(output, record) as (table, done):
        if done:
            print(f"Resuming after {done:,} images.", file=sys.stderr)
        wait = 0.2 if sys.stderr.isatty() else 15
        with tqdm(initial=done, total=settings.num_images, unit="image", mininterval=wait, delay=wait) as bar:
            for files in make(part for part in parts(record) if part.start >= done):
                files.write(output, table)
                bar.update(len(files.pictures))
    print(output)


def _settings(args: argparse.Namespace, engine: Engine, begun: Record | None) -> Settings:
    from inference.dataset.record import Sampling, Settings

    balance = usable_names(engine.attributes, (n for names in args.balance for n in names.split(",")), "--balance")
    edges = {usable_names(engine.attributes, [name], "--edges")[0]: cuts for name, cuts in args.edges}
    if odd := [name for name in edges if name not in balance or engine.attributes[name].kind != "continuous"]:
        raise InputError(f"--edges names {odd[0]!r}, which is not a continuous attribute in --balance.")
    return Settings(
        bundle=hashlib.sha256(engine.manifest.model_dump_json(exclude={"mlflow_run"}).encode()).hexdigest(),
        query=args.query,
        balance=balance,
        bins=seeds.whole_number("--bins", args.bins, 2, MAX_BINS),
        edges=edges,
        num_images=seeds.whole_number("-n", args.num_images, 1, seeds.MAX_IMAGES),
        seed=begun.settings.seed if begun and args.seed is None else next(seeds.stream(args.seed)),
        sampling=Sampling(**{name: getattr(args, name) for name in Sampling.model_fields}),
    )


def _described(record: Record) -> Iterator[str]:
    settings, combinations = record.settings, record.combinations
    for index, name in enumerate(settings.balance):
        yield f"{name}: {', '.join(dict.fromkeys(c.requested[index] for c in combinations))}"
    left_out, rare = [c.query for c in combinations if c.unreachable], [c.query for c in combinations if c.rare]
    for title, queries in (("Unreachable, and left out", left_out), ("Rare together, so check their pictures", rare)):
        if queries:
            yield f"{title} ({len(queries):,} of {len(combinations):,} combinations):"
            yield from (f"  {query}" for query in queries[:MOST_LISTED])
        if len(queries) > MOST_LISTED:
            yield "  and more, which --dry-run lists"
    reachable = len(combinations) - len(left_out)
    each, spare = divmod(settings.num_images, reachable)
    share = f"{each:,} or {each + 1:,} each (-n {reachable * (each + 1)} would be even)" if spare else f"{each:,} each"
    yield f"{settings.num_images:,} images in {reachable:,} combinations, {share}, from --seed {settings.seed}."
