"""What an earlier release wrote still opens, and means the same. Nothing under stored/ is ever regenerated."""

from pathlib import Path

import numpy as np
import pytest

from inference import Engine, Result
from pipeline import params

STORED = sorted((Path(__file__).parent / "stored").iterdir())
pytestmark = pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)


def test_a_bundle_gives_the_pictures_that_it_gave(folder):
    engine, composed = Engine(folder / "bundle"), Result.load(folder / "composed.npz")
    again = engine.compose("~smile & age > 45 & hair != black & curl > 40", num_images=4, seed=0)
    for found, stored in ((again, composed), (engine.edit(composed, "smile"), Result.load(folder / "edited.npz"))):
        assert found.seeds == stored.seeds and np.abs(found.images.astype(int) - stored.images).max() <= 1


def test_params_keep_every_value(folder):
    loaded = params.load(folder / "params.yaml").model_dump(mode="json")
    for name, section in params.read(folder / "params.yaml").items():
        assert section.items() <= loaded[name].items() if isinstance(section, dict) else section == loaded[name]
