"""What every experiment works with."""

from dataclasses import dataclass
from functools import cached_property

from inference import Engine
from pipeline.evaluation.features import Features
from pipeline.evaluation.terms import Term, plain_terms
from pipeline.evaluation.viewer import Real, Viewer
from pipeline.params import EvaluateParams


@dataclass(frozen=True)
class Setting:
    engine: Engine
    viewer: Viewer
    identity: Features | None  # None stands for the judge's features
    train: Real
    held_out: Real
    params: EvaluateParams
    seed: int

    @cached_property
    def choices(self) -> dict[str, list[Term]]:
        """The plain terms of each attribute that queries may use."""
        attributes = self.engine.attributes
        return {name: plain_terms(a, self.train.labels[name]) for name, a in attributes.items() if a.usable}
