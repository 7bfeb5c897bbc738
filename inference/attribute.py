"""What a bundle knows of one attribute."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, model_validator
from scipy.special import softmax

from inference.classifier import Floats

Kind = Literal["binary", "categorical", "continuous"]


class Attribute(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    kind: Kind
    classes: tuple[str, ...] = ()  # ("no", "yes") for a binary attribute
    range: tuple[float, float] | None = None  # of a continuous attribute's labels
    deviation: float | None = None  # of those labels
    tolerance: float | None = None  # `name == x` means within this of x
    margins: tuple[float, ...]  # to clear at guidance_scale 1: logits for each class, or one in the attribute's units
    model: Literal["linear", "mlp"]
    labelled: int
    metric: Literal["accuracy", "rmse"]
    score: float  # on held-out images
    constant_score: float  # of always giving the same answer
    usable: bool  # whether it beat that constant by more than chance

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "continuous":
            fits = bool(self.range and self.range[0] <= self.range[1]) and not self.classes
            fits = fits and all(x is not None and x >= 0 for x in (self.deviation, self.tolerance))
        else:
            fits = self.range is None and (len(self.classes) == 2 if self.kind == "binary" else bool(self.classes))
        if not fits or len(self.margins) != max(1, len(self.classes)):
            raise ValueError(f"the classes, range, tolerance or margins of {self.name!r} do not fit a {self.kind} one")
        return self

    def read(self, outputs: Floats) -> NDArray[Any]:
        """A classifier's outputs [N, K] as probabilities of yes, class names or values."""
        if self.kind == "categorical":
            return np.array(self.classes)[outputs.argmax(1)]
        return np.asarray(softmax(outputs, axis=1)[:, 1] if self.kind == "binary" else outputs[:, 0])

    @property
    def scores(self) -> str:
        return f"{self.metric} {self.score:.3g} on held-out images, against {self.constant_score:.3g} for a constant"
