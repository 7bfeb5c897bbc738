"""Latents and their scores as NumPy files, in place of images and a label table. A row's number is its name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from inference.arrays import read_array
from inference.classifier import Floats
from inference.errors import InputError
from pipeline.data.attributes import table_columns
from pipeline.data.labels import Column
from pipeline.data.notes import Notes
from pipeline.data.table import Table, read_table
from pipeline.params import LabelParams

MAX_COLUMNS = 1000


def read_latents(path: Path, latent_dim: int) -> Floats:
    """[N, D]. W+ codes count as the mean of their layers."""
    array = read_array(path)
    if array.ndim < 2 or array.shape[-1] != latent_dim or array.dtype.kind != "f" or not array.size:
        raise InputError(
            f"{path} holds {array.dtype} in the shape {array.shape}. This generator's latents are floats, "
            f"[N, {latent_dim}] or [N, layers, {latent_dim}]."
        )
    latents: Floats = np.asarray(array.mean(tuple(range(1, array.ndim - 1)), dtype=np.float32))
    if len(bad := np.flatnonzero(~np.isfinite(latents).all(1))):
        raise InputError(f"{path} holds NaN or infinity, first in row {bad[0]}. Remove those rows and their scores.")
    return latents


def read_scores(source: Path | None, names: Sequence[str], params: LabelParams, notes: Notes) -> list[Column]:
    """The attributes of the rows `names`, from an .npy, a folder of them, or a table with one row a latent."""
    if source is None:
        raise InputError("Latents need scores. Name an .npy, a folder of them or a table: --labels, or data.labels.")
    files = sorted(source.glob("*.npy")) if source.is_dir() else [source] if source.suffix.lower() == ".npy" else None
    found = {file: _cells(file) for file in files or ()}
    try:
        if files == []:
            raise InputError("this folder holds no .npy file. Give one for each attribute, such as smile.npy.")
        if files is None:
            table = read_table(source, params, notes)
            _require_rows("the table", len(table.cells), len(names))
        else:
            for file, cells in found.items():
                _require_rows(file.name, len(cells), len(names))
            headings = [
                file.stem if cells.shape[1] == 1 else f"{file.stem}_{index}"
                for file, cells in found.items()
                for index in range(cells.shape[1])
            ]
            table = Table(pd.DataFrame(np.hstack(list(found.values()))), headings)
        rows = np.argsort(list(map(int, names)))
        if not (columns := table_columns(table, -1, rows, len(names), params, notes, classes=False)):
            raise InputError("no column is usable as an attribute. labels.kinds takes one that was set aside.")
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return columns


def _cells(file: Path) -> NDArray[Any]:
    """[N, K] texts, so that scores pass through the same checks and params as a table's cells."""
    array = read_array(file)
    if not array.ndim or not array.size or array.dtype.kind not in "biufU" or array[0].size > MAX_COLUMNS:
        raise InputError(
            f"{file} holds {array.dtype} in the shape {array.shape}. "
            f"Scores are numbers or text, [N] or [N, up to {MAX_COLUMNS:,} attributes]."
        )
    return np.asarray(array.reshape(len(array), -1).astype(str), object)


def _require_rows(name: str, rows: int, latents: int) -> None:
    if rows != latents:
        raise InputError(f"{name} has {rows:,} rows for {latents:,} latents. Give one for each, in the same order.")
