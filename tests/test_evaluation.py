"""The evaluation's measures, against closed forms."""

import numpy as np
import onnx
import pytest
from scipy.linalg import sqrtm

from inference import InputError
from inference.images import Preprocessing
from pipeline.data.labels import Column
from pipeline.data.store import write_index
from pipeline.evaluation import features, viewer
from pipeline.evaluation.distances import frechet, least_at, recalled
from pipeline.models.judge import Judge


@pytest.mark.parametrize("seed", range(3))
def test_frechet_distance_equals_the_textbook_formula(seed):
    random = np.random.default_rng(seed)
    a, b = (random.normal(size=(n, 5)) @ random.normal(size=(5, 5)) + random.normal(size=5) for n in (40, 90))
    first, second = np.cov(a.T, ddof=0), np.cov(b.T, ddof=0)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * sqrtm(first @ second).real)
    assert frechet(a, b) == pytest.approx(expected)
    counts = random.integers(1, 4, len(b))
    assert frechet(a, b, counts) == pytest.approx(frechet(a, np.repeat(b, counts, 0)))


def test_recall_misses_the_mode_that_was_dropped():
    near, generated = np.random.default_rng(0).normal(size=(2, 300, 3))
    assert recalled(near, generated).mean() > 0.9
    assert not recalled(near + 20, generated).any()


def test_a_rival_is_given_its_cheapest_way_to_an_accuracy():
    accuracies, costs = [0.5, 0.9, 0.8, 0.7], [10, 50, 100, 90]
    assert [least_at(level, accuracies, costs) for level in (0.4, 0.7, 0.9)] == pytest.approx([10, 30, 50])


def test_any_onnx_network_can_supply_the_features(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    mean (float[N, 3, 112, 112] x) => (float[N, 3, 1, 1] y) { y = GlobalAveragePool(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "mean.onnx")
    images = np.stack([np.full((8, 8, 1), grey, np.uint8) for grey in (0, 255)])
    assert features.load(str(tmp_path / "mean.onnx"))(images) == pytest.approx(np.array([[-1] * 3, [1] * 3]), abs=1e-4)
    with pytest.raises(InputError, match="inception"):
        features.load("inception")


def test_the_judge_sees_more_real_images_than_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(viewer, "MOST_PIXELS", 3 * 8**2)
    monkeypatch.setattr(viewer, "MOST_REAL", 7)
    images, parts = np.random.default_rng(0).integers(0, 255, (16, 8, 8, 1), np.uint8), {}
    for side, starts in (("train", range(0, 10, 2)), ("held_out", range(10, 16, 2))):
        parts[side] = {"shards": [f"{at}.npy" for at in starts], "names": [side] * 2 * len(starts)}
        for at in starts:
            np.save(tmp_path / f"{at}.npy", images[at : at + 2])
    looking = viewer.Viewer(Judge(8, 1, 2, [1]).eval(), [Column("row", "continuous", np.arange(16.0), ())])
    train, held_out = viewer.Real.both_sides(write_index(tmp_path, Preprocessing(8, 1), parts, []), looking)
    assert np.array_equal(held_out.images, images[10:13])
    for side, rows in ((train, list(range(7))), (held_out, list(range(10, 16)))):
        assert side.labels["row"].tolist() == rows
        assert np.allclose(side.seen.features, looking.see(images[rows]).features, atol=1e-5)
