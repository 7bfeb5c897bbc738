"""params.yaml as typed values, checked before any work."""

import difflib
import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError, field_validator
from ruamel.yaml import YAML, YAMLError

from inference.errors import InputError


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataParams(Section):
    images: Path = Path("data/digits/images")
    labels: Path | None = Path("data/digits/labels.csv")
    size: Literal[8, 16, 32, 64, 128, 256, 512, 1024] = 32
    channels: Literal["auto", 1, 3] = "auto"
    crop: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt] | None = None
    fit: Literal["crop", "pad"] = "crop"
    held_out: float = Field(0.1, gt=0, le=0.5)
    group: str | None = None

    @property
    def table(self) -> Path | None:
        """The label table, or None for one class per folder, where `labels` names the image folder."""
        return None if self.labels in (None, self.images) else self.labels

    @property
    def latents(self) -> Path | None:
        """The file of latents that stands in for the images, if one does."""
        return self.images if self.images.suffix.lower() == ".npy" else None

    @field_validator("crop")
    @classmethod
    def _is_a_box(cls, box: tuple[int, int, int, int] | None) -> tuple[int, int, int, int] | None:
        if box and (box[0] >= box[2] or box[1] >= box[3]):
            raise ValueError("should be [left, top, right, bottom] with left < right and top < bottom")
        return box

    @field_validator("group")
    @classmethod
    def _captures(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("should have a group in parentheses that names the item, as in '^([^/]+)/'")
        except re.error as error:
            raise ValueError(f"should be a regular expression ({error})") from None
        return pattern


class LabelParams(Section):
    """Columns are named by their heading, in any letter case, or by the name that `rename` gives them."""

    columns: list[str] | None = Field(default=None, min_length=1)
    ignore: list[str] = []
    rename: dict[str, str] = {}
    kinds: dict[str, Literal["binary", "categorical", "continuous"]] = {}
    positive: dict[str, list[str | int]] = {}
    negative: dict[str, list[str | int]] = {}
    min_examples: PositiveInt | None = None
    # "None" is absent on purpose: it is a class in columns such as glasses or beard.
    missing: list[str | int] = ["NA", "N/A", "<NA>", "NaN", "null", "unknown", "?", "-"]
    file_column: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None


class ClusterParams(Section):
    workers: PositiveInt | Literal["auto"] = "auto"
    address: str | None = None
    storage: str | None = Field(None, min_length=1)

    @field_validator("storage")
    @classmethod
    def _is_a_folder_or_s3(cls, storage: str | None) -> str | None:
        if storage and "://" in storage and not re.fullmatch(r"s3://[\w.-]+([/?].*)?", storage):
            raise ValueError("should be a folder or s3://BUCKET/FOLDER, with any keys in the environment")
        return storage


class GeneratorParams(Section):
    checkpoint: Path | None = None
    steps: PositiveInt = 4400
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(0.003, gt=0)
    latent_dim: int = Field(28, ge=2, le=1024)
    width: PositiveInt = 16
    max_width: PositiveInt = 64
    jitter: float = Field(0.08, ge=0, le=0.5)
    mirror: bool = False
    focus: float = Field(0.0, ge=0, le=10)
    perceptual_network: str | None = None
    perceptual: float = Field(1.0, ge=0)
    adversarial: float = Field(0.0, ge=0)


class EncodeParams(Section):
    route: Literal["auto", "invert", "sample"] = "auto"
    refine_steps: NonNegativeInt = 0
    samples: int = Field(100_000, ge=256, le=10_000_000)
    labelled: int = Field(20_000, ge=256, le=1_000_000)


class PriorParams(Section):
    steps: PositiveInt = 2500
    batch_size: int = Field(512, ge=2)
    learning_rate: float = Field(0.003, gt=0)
    width: PositiveInt = 192
    depth: PositiveInt = 3
    anchors: int = Field(65536, ge=256, le=2**20)


class ClassifierParams(Section):
    steps: PositiveInt = 1500
    width: PositiveInt = 160


class JudgeParams(Section):
    steps: PositiveInt = 1500
    width: PositiveInt = 16
    jitter: float = Field(0.0, ge=0, le=0.5)


class EvaluateParams(Section):
    queries: PositiveInt = 6
    samples: int = Field(150, ge=8)
    rarest: float = Field(0.005, ge=0.0005, lt=1)
    edits: int = Field(100, ge=8)
    sequence: tuple[str, ...] | None = None
    ddim_steps: int = Field(50, ge=2, le=1000)
    features: str = "judge"
    identity: str = "judge"


class RegistryParams(Section):
    name: str | None = None
    min_term_accuracy: float | None = Field(0.85, ge=0, le=1)
    min_accuracy: float | None = Field(None, ge=0, le=1)
    min_recall: float | None = Field(0.4, ge=0, le=1)
    min_edit_success: float | None = Field(0.7, ge=0, le=1)
    min_psnr: float | None = Field(None, ge=0)
    max_real_distance: float | None = Field(None, ge=0)

    @field_validator("name")
    @classmethod
    def _fits_an_address(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w.-]{0,199}", name):
            raise ValueError("should be letters, digits and `_`, and after the first also `.` and `-`")
        return name


class Params(Section):
    seed: int = Field(0, ge=0, lt=2**32)
    data: DataParams = DataParams()
    labels: LabelParams = LabelParams()
    cluster: ClusterParams = ClusterParams()
    generator: GeneratorParams = GeneratorParams()
    encode: EncodeParams = EncodeParams()
    prior: PriorParams = PriorParams()
    classifiers: ClassifierParams = ClassifierParams()
    judge: JudgeParams = JudgeParams()
    evaluate: EvaluateParams = EvaluateParams()
    registry: RegistryParams = RegistryParams()


def load(path: str | Path = "params.yaml") -> Params:
    return validate(read(path), path)


def read(path: str | Path = "params.yaml") -> dict[str, Any]:
    """The file as DVC reads it: YAML 1.2, where 1e-4 is a number and a repeated key is an error."""
    try:
        values = YAML(typ="safe").load(Path(path)) or {}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Run this in a project, or see `lcg init`.") from None
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} should hold sections such as `data:`, but holds a {type(values).__name__}.")
    return values


def validate(values: dict[str, Any], source: str | Path = "params.yaml") -> Params:
    """Raises one InputError that lists every bad key. An empty section takes its defaults."""
    values = {key: {} if value is None and key != "seed" else value for key, value in values.items()}
    try:
        # As JSON, strict mode takes a list for a tuple and a string for a path, but never "3" or true for a number.
        return Params.model_validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as error:
        raise InputError("\n".join(f"{source}: {problem}" for problem in _problems(error))) from None


def _keys(model: type[BaseModel] = Params, prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.default, BaseModel):
            keys += _keys(type(field.default), f"{prefix}{name}.")
    return keys


def _problems(error: ValidationError) -> list[str]:
    known, unknown = _keys(), []
    wanted: dict[tuple[str, str], list[str]] = {}
    for item in error.errors():
        place = ".".join(map(str, item["loc"]))
        if item["type"] == "extra_forbidden":
            unknown.append(f"`{place}` is not a param. The nearest is `{_nearest(place, known)}`.")
        else:
            # A union reports once for each of its members, under a longer name.
            key = max((key for key in known if f"{place}.".startswith(f"{key}.")), key=len, default=place)
            found = json.dumps(item["input"], ensure_ascii=False, default=str)
            message = item["msg"].removeprefix("Input ").removeprefix("Value error, ")
            message = message.replace("an object", "a section of keys").replace("Field required", "needs more items")
            wanted.setdefault((key, found), []).append(message[0].lower() + message[1:])
    return unknown + [f"`{key}` has {found}, but {' or '.join(rules)}." for (key, found), rules in wanted.items()]


def _nearest(key: str, known: list[str]) -> str:
    """Judged by the last part, so that a key in the wrong section is found too."""

    def likeness(other: str) -> float:
        last = difflib.SequenceMatcher(None, key.split(".")[-1], other.split(".")[-1]).ratio()
        return last + difflib.SequenceMatcher(None, key, other).ratio()

    return max(known, key=likeness)
