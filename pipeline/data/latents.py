"""The dataset as latents, with what the bundle must say of the generator that made them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inference.bundle import GeneratorInfo
from inference.classifier import Floats

MOST_HELD_OUT = 4096


@dataclass(frozen=True)
class Samples:
    """Latents from a mapping network, and what an image model needs to label some latents without decoding them."""

    latents: Floats  # [S, D], for the prior
    labelled: Floats  # [M, D]: some around the encoded images, then the first of `latents`
    features: Floats  # [M, F], of their pictures
    real_features: Floats  # [N, F], in the order of the image store


@dataclass(frozen=True)
class Latents:
    generator: GeneratorInfo
    train: Floats  # [N, D], in the order of the image store
    held_out: Floats
    unlabelled: Floats  # more training latents, for the prior alone
    samples: Samples | None = None  # if given, the prior and the classifiers learn from these instead

    def for_prior(self) -> tuple[Floats, Floats]:
        """Training and held-out latents."""
        if self.samples is None:
            return np.concatenate([self.train, self.unlabelled]), self.held_out
        count = min(MOST_HELD_OUT, len(self.samples.latents) // 10)
        return self.samples.latents[:-count], self.samples.latents[-count:]

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "generator.json").write_text(self.generator.model_dump_json(indent=1))
        np.savez(folder / "latents.npz", train=self.train, held_out=self.held_out, unlabelled=self.unlabelled)
        (folder / "samples.npz").unlink(missing_ok=True)
        if self.samples:
            np.savez(folder / "samples.npz", **vars(self.samples))

    @classmethod
    def read(cls, folder: Path) -> Latents:
        info = GeneratorInfo.model_validate_json((folder / "generator.json").read_bytes())
        samples = Samples(**_arrays(file)) if (file := folder / "samples.npz").exists() else None
        return cls(info, samples=samples, **_arrays(folder / "latents.npz"))


def _arrays(file: Path) -> dict[str, Floats]:
    with np.load(file) as arrays:
        return dict(arrays)
