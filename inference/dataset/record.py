"""dataset.json, which decides every image of a dataset and says what its table's columns are."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from inference.errors import InputError

RECORD = "dataset.json"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Sampling(_Frozen):
    """Arguments of `Engine.compose`."""

    method: str
    guidance_scale: float | dict[str, float]
    num_inference_steps: int | None
    truncation: float
    check: bool


class Settings(_Frozen):
    """What the user asked for. A run resumes only with the same."""

    bundle: str  # a hash of the model, wherever it came from
    query: str
    balance: tuple[str, ...]
    bins: int
    edges: dict[str, tuple[float, ...]]
    num_images: int
    seed: int
    sampling: Sampling


class Combination(_Frozen):
    requested: tuple[str, ...]  # a label for each balanced attribute
    query: str
    count: NonNegativeInt
    rare: bool = False
    unreachable: str | None = None  # why


class Stated(_Frozen):
    kind: Literal["binary", "categorical", "continuous"]
    classes: tuple[str, ...]


class Record(_Frozen):
    format: Literal["lcg dataset 1"] = "lcg dataset 1"
    settings: Settings
    mlflow_run: str | None
    # By heading. Those with None say how an image was made, and are no attributes of it.
    columns: dict[str, Stated | None]
    part_size: PositiveInt
    combinations: tuple[Combination, ...]

    @classmethod
    def read(cls, folder: Path) -> Record | None:
        if not (file := folder / RECORD).is_file():
            return None
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError:
            raise InputError(f"{file} is damaged, or is not from `lcg dataset`. Give a new or empty folder.") from None
