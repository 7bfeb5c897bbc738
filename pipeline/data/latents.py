"""The dataset as latents, with what the bundle must say of the generator that made them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inference.bundle import GeneratorInfo
from inference.classifier import Floats


@dataclass(frozen=True)
class Latents:
    generator: GeneratorInfo
    train: Floats  # [N, D], in the order of the image store
    held_out: Floats
    unlabelled: Floats  # more training latents, for the prior alone

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "generator.json").write_text(self.generator.model_dump_json(indent=1))
        np.savez(folder / "latents.npz", train=self.train, held_out=self.held_out, unlabelled=self.unlabelled)

    @classmethod
    def read(cls, folder: Path) -> Latents:
        with np.load(folder / "latents.npz") as arrays:
            return cls(GeneratorInfo.model_validate_json((folder / "generator.json").read_bytes()), **arrays)
