"""Whether the judge's figures are good enough for a champion."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.params import RegistryParams


@dataclass(frozen=True)
class Check:
    key: str  # in params.yaml: min_ or max_, then the figure's name
    limit: float
    value: float | None

    @property
    def passed(self) -> bool:
        """A figure that was not measured proves nothing, so it fails."""
        if self.value is None:
            return False
        return self.value >= self.limit if self.key.startswith("min_") else self.value <= self.limit

    def __str__(self) -> str:
        side, _, figure = self.key.partition("_")
        if self.value is None:
            return f"{figure} was not measured, and registry.{self.key} asks for {self.limit:g} (null would not)"
        relation = {"min": ("below", "at least"), "max": ("above", "at most")}[side][self.passed]
        # With as many digits as it takes to tell the two apart.
        shown = next((text for n in range(3, 17) if float(text := f"{self.value:.{n}g}") != self.limit), self.value)
        return f"{figure} is {shown}, {relation} {self.limit:g} (registry.{self.key})"


def figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Those of outputs/metrics.json that a threshold can name, as far as they were measured."""
    composed = metrics.get("composition", {}).get("default", {})
    edits = [each["success"] for each in metrics.get("edits", {}).get("single", {}).get("tilted", {}).values()]
    found = {name: composed.get(name) for name in ("term_accuracy", "accuracy", "recall", "real_distance")}
    found["edit_success"] = statistics.mean(edits) if edits else None
    found["psnr"] = metrics.get("generator", {}).get("psnr")
    return {name: value for name, value in found.items() if value is not None and math.isfinite(value)}


def checks(params: RegistryParams, measured: Mapping[str, float]) -> list[Check]:
    limits = params.model_dump(exclude={"name"}, exclude_none=True)
    return [Check(key, limit, measured.get(key.partition("_")[2])) for key, limit in limits.items()]
