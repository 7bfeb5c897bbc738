"""Attributes as later stages see them, and their form on disk."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["binary", "categorical", "continuous"]


@dataclass(frozen=True, eq=False)
class Column:
    """One attribute of every image.

    `values` is float32 [N], NaN where unknown: the probability of yes (binary), an index into `classes`
    (categorical), or the number itself (continuous).
    """

    name: str
    kind: Kind
    values: NDArray[np.float32]
    classes: tuple[str, ...] = ()

    @property
    def known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)


def write_columns(path: str | Path, columns: Sequence[Column]) -> None:
    """Write into the folder `path`. The same labels give the same bytes, so DVC reruns nothing needlessly."""
    folder = Path(path)
    folder.mkdir(parents=True, exist_ok=True)
    described = [{"name": column.name, "kind": column.kind, "classes": column.classes} for column in columns]
    (folder / "columns.json").write_text(json.dumps(described, indent=2) + "\n", encoding="utf-8")
    np.save(folder / "values.npy", np.array([column.values for column in columns], dtype=np.float32))


def read_columns(path: str | Path) -> list[Column]:
    folder = Path(path)
    described = json.loads((folder / "columns.json").read_text(encoding="utf-8"))
    values = np.load(folder / "values.npy", allow_pickle=False)
    return [
        Column(entry["name"], entry["kind"], row, tuple(entry["classes"]))
        for entry, row in zip(described, values, strict=True)
    ]
