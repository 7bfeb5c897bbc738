"""`lcg inspect`: what the pipeline would read, without opening an image."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.attributes import read_attributes
from pipeline.data.folder import scan
from pipeline.data.labels import Column
from pipeline.data.notes import Notes, listing, name_values, printed
from pipeline.params import LabelParams, load


def run(images: str | Path, labels: str | Path | None = None, as_json: bool = False) -> None:
    """Print the attributes on stdout, and notes on stderr."""
    with printed() as notes:
        found = scan(images)
        if found.other_files:
            notes.append(f"Not images: {name_values(found.other_files)}.")
        notes.extend(f"Skipped the folder {name!r}: {reason}." for name, reason in found.skipped_folders.items())
        columns = read_attributes(images, found.images, labels, _project_params(notes), notes)
    if as_json:
        attributes = {column.name: summary(column) for column in columns}
        print(json.dumps({"images": len(found.images), "attributes": attributes}, indent=2))
    else:
        print(overview(len(found.images), columns))


def _project_params(notes: Notes) -> LabelParams:
    if not Path("params.yaml").is_file():
        return LabelParams()
    params = load().labels
    if params != LabelParams():
        notes.append("Following the labels section of params.yaml.")
    return params


def summary(column: Column) -> dict[str, Any]:
    known = column.values[column.known]
    described: dict[str, Any] = {"kind": column.kind, "labelled": len(known)}
    if column.kind == "categorical":
        counts = np.bincount(known.astype(int), minlength=len(column.classes))
        return described | {"classes": dict(zip(column.classes, counts.tolist(), strict=True))}
    figures = {"mean": known.mean(dtype=float)}
    if column.kind == "continuous":
        figures |= {"min": known.min(), "max": known.max()}
    # Seven digits are all that float32 holds.
    return described | {key: float(f"{value:.7g}") for key, value in figures.items()}


def overview(images: int, columns: Sequence[Column]) -> str:
    width = max((len(column.name) for column in columns), default=0)
    lines = [f"{images:,} images, {len(columns)} {'attribute' if len(columns) == 1 else 'attributes'}"]
    for column in columns:
        found = summary(column)
        if column.kind == "categorical":
            counts = (f"{name!r} {count:,}" for name, count in found["classes"].items())
            detail = listing(counts, len(column.classes), 12)
        elif column.kind == "binary":
            detail = f"{found['mean']:.1%} yes"
        else:
            detail = f"{found['min']:g} to {found['max']:g}, mean {found['mean']:.4g}"
        lines.append(f"  {column.name:<{width}}  {column.kind:<11}  {found['labelled']:>7,} labelled  {detail}")
    return "\n".join(lines)
