"""From the attributes to balance to their combinations, and how many images each gets."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inference.attribute import Attribute
from inference.classifier import Floats, Mask
from inference.dataset.record import Combination, Record, Sampling, Settings, Stated
from inference.engine import Engine
from inference.errors import InputError, UnsatisfiableError
from inference.query import bind
from inference.result import table_headings
from inference.syntax import quote

MAX_COMBINATIONS = 10_000
# Bins divide the span of this many samples, less the share at each end that would stretch it for a few.
POOL, TAIL = 4096, 0.02
# A combination is rare when it occurs this many times less often than independent attributes would make it.
RARE = 10
# A part is what one call draws, what one task on a cluster makes, and what a kill can lose.
PART_IMAGES, PART_BYTES = 1024, 16 << 20


@dataclass(frozen=True)
class Level:
    label: str  # in the table
    term: str  # in a query


def requested_headings(settings: Settings) -> list[str]:
    return [f"requested_{name}" for name in settings.balance]


def even_edges(values: Sequence[float], bins: int) -> tuple[float, ...]:
    """Bins of equal width. Those of equal share would only repeat the skew that balancing should remove."""
    low, high = np.quantile(values, [TAIL, 1 - TAIL]).tolist()
    if not (width := (high - low) / bins):
        return (low,)
    digits = 1 - math.floor(math.log10(width))
    return tuple(round(low + width * k, digits) + 0.0 for k in range(1, bins))


def levels(attribute: Attribute, edges: Sequence[float]) -> list[Level]:
    name = quote(attribute.name)
    if attribute.kind == "binary":
        return [Level("no", f"~{name}"), Level("yes", name)]
    if attribute.kind == "categorical":
        return [Level(one, f"{name} == {quote(one, as_class=True)}") for one in attribute.classes]
    cuts = [repr(edge).removesuffix(".0") for edge in edges]
    inner = [Level(f"from {low} to {high}", f"{low} <= {name} < {high}") for low, high in itertools.pairwise(cuts)]
    return [
        Level(f"below {cuts[0]}", f"{name} < {cuts[0]}"),
        *inner,
        Level(f"from {cuts[-1]}", f"{name} >= {cuts[-1]}"),
    ]


def plan(engine: Engine, settings: Settings) -> Record:
    pool = engine.sample(settings.query, num_images=POOL, seed=0, truncation=settings.sampling.truncation)
    choices = _choices(engine, settings, pool)
    if (total := math.prod(map(len, choices))) > MAX_COMBINATIONS:
        raise InputError(
            f"That makes {total:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Balance fewer attributes, "
            "use fewer bins, or narrow the query."
        )
    cells = list(itertools.product(*choices))
    queries = [_query(settings.query, cell) for cell in cells]
    refusals = [_refusal(engine, query, settings.sampling) for query in queries]
    if not (reachable := refusals.count(None)):
        raise UnsatisfiableError(f"No combination can be reached. {refusals[0] if refusals else ''}".strip())
    if settings.num_images < reachable:
        raise InputError(f"-n {settings.num_images} cannot fill {reachable:,} combinations. It counts all the images.")
    # The remainder is spread along the list, so that it does not all go to the first attribute's first class.
    ends = (settings.num_images * k // reachable for k in range(reachable + 1))
    counts = (end - start for start, end in itertools.pairwise(ends))
    holds = {level: engine.satisfies(pool, level.term) for each in choices for level in each}
    combinations = tuple(
        Combination(
            requested=tuple(level.label for level in cell),
            query=query,
            count=0 if why else next(counts),
            rare=not why and _is_rare([holds[level] for level in cell]),
            unreachable=why,
        )
        for cell, query, why in zip(cells, queries, refusals, strict=True)
    )
    kinds = {name: Stated(kind=a.kind, classes=a.classes) for name, a in engine.attributes.items()}
    picture = engine.manifest.generator.preprocessing
    return Record(
        settings=settings,
        mlflow_run=engine.manifest.mlflow_run,
        columns={name: kinds.get(name) for name in table_headings(kinds, requested_headings(settings))},
        part_size=min(PART_IMAGES, max(1, PART_BYTES // (picture.size**2 * picture.channels))),
        combinations=combinations,
    )


def _choices(engine: Engine, settings: Settings, pool: Floats) -> list[list[Level]]:
    """Each attribute's levels, less those that the user's own query rules out."""
    attributes, seen = [engine.attributes[name] for name in settings.balance], engine.classify(pool)
    edges = {a.name: even_edges(seen[a.name].tolist(), settings.bins) for a in attributes if a.kind == "continuous"}
    edges |= settings.edges

    def binds(query: str) -> bool:
        try:
            bind(query, engine.attributes)
        except UnsatisfiableError:
            return False
        return True

    return [
        [x for x in levels(a, edges.get(a.name, ())) if binds(_query(settings.query, [x])) or not binds(x.term)]
        for a in attributes
    ]


def _query(base: str, cell: Iterable[Level]) -> str:
    return " & ".join([*([f"({base})"] if base.strip() else []), *(level.term for level in cell)])


def _is_rare(masks: Sequence[Mask]) -> bool:
    by_chance = len(masks[0]) * math.prod(mask.mean() for mask in masks)
    return bool(by_chance > RARE * (np.all(masks, 0).sum() + 1))


def _refusal(engine: Engine, query: str, sampling: Sampling) -> str | None:
    """First draws are never refused, so without the check it is the default sampler that decides."""
    options: dict[str, Any] = sampling.model_dump() if sampling.check else {"truncation": sampling.truncation}
    try:
        engine.sample(query, seed=0, **options)
    except UnsatisfiableError as error:
        return str(error)
    return None
