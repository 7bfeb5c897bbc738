"""The sampler against exact answers."""

import numpy as np
import pytest
from mixture import Mixture, request
from scipy.stats import multivariate_normal, truncnorm

from inference import UnsatisfiableError
from inference.guidance import tilted
from inference.methods import Edit

MIXTURE = Mixture(
    [0.3, 0.25, 0.15, 0.12, 0.1, 0.08],
    [[1.2, 1, 0, 0], [-1.2, 1, 1, 0], [1, -1.2, -1, 1], [-1, -1, 1, -1], [0, 0.3, -1.5, -1], [2.2, 0, 1, 1.5]],
    deviation=0.45,
)
DIRECTIONS = {
    "is_a": [1, 0, 0, 0],
    "is_b": [0, 1, 0, 0],
    "is_c": [1, 0.6, 0, 0],
    "x": [0, 0, 1, 0],
    "y": [0.5, 0, 0.5, 1],
}
INF = np.inf
# Each query as a signed sum of boxes, whose Gaussian probabilities are known.
EXACT = {
    "is_a & is_b": [(1, {"is_a": (0, INF), "is_b": (0, INF)})],
    "~is_a": [(1, {"is_a": (-INF, 0)})],
    "is_a & ~is_b & x > 0": [(1, {"is_a": (0, INF), "is_b": (-INF, 0), "x": (0, INF)})],
    "-0.5 < x < 0.6": [(1, {"x": (-0.5, 0.6)})],
    "0.4 < x < 0.6 & ~is_c": [(1, {"x": (0.4, 0.6), "is_c": (-INF, 0)})],
    "~(-1 < y < 1)": [(1, {"y": (-INF, -1)}), (1, {"y": (1, INF)})],
    "is_a | is_c": [(1, {"is_a": (0, INF)}), (1, {"is_c": (0, INF)}), (-1, {"is_a": (0, INF), "is_c": (0, INF)})],
    "x > 1 | y > 1": [(1, {"x": (1, INF)}), (1, {"y": (1, INF)}), (-1, {"x": (1, INF), "y": (1, INF)})],
    "~(is_a & is_b) & x < 0": [(1, {"x": (-INF, 0)}), (-1, {"x": (-INF, 0), "is_a": (0, INF), "is_b": (0, INF)})],
}


@pytest.fixture(scope="module")
def model():
    return MIXTURE.model(DIRECTIONS)


def exact_shares(boxes):
    mass = np.zeros(len(MIXTURE.weights))
    for sign, box in boxes:
        rows, (low, high) = np.array([DIRECTIONS[name] for name in box]), np.array(list(box.values())).T
        for k, mean in enumerate(MIXTURE.means):
            gaussian = multivariate_normal(rows @ mean, MIXTURE.deviation**2 * rows @ rows.T, seed=0)
            mass[k] += sign * MIXTURE.weights[k] * gaussian.cdf(high, lower_limit=low)
    return mass / mass.sum()


@pytest.mark.parametrize("query", EXACT)
def test_each_component_gets_its_exact_conditional_share(model, query):
    samples = request(model, query, scale=0).sample(range(3000), check=True)
    assert MIXTURE.membership(samples).mean(0) == pytest.approx(exact_shares(EXACT[query]), abs=0.05)


def test_unguided_samples_have_the_mixtures_weights_and_spread(model):
    assert MIXTURE.membership(model.prior.anchors).mean(0) == pytest.approx(MIXTURE.weights, abs=0.02)
    assert model.prior.anchors.var(0) == pytest.approx(MIXTURE.sample(20000).var(0), rel=0.08)


@pytest.mark.parametrize(("query", "low", "high"), [("x > 1.5", 1.5, INF), ("x < -3", -INF, -3), ("0 < x < 1", 0, 1)])
def test_on_a_gaussian_the_guided_mean_is_the_exact_conditional_mean(query, low, high):
    model = Mixture([1.0], [[0, 0]], 1.0).model({"x": [1, 0]}, anchors=0)
    x, sigma = np.array([[0.5, 1.0], [-2.0, 0.0]], np.float32), 2.0
    mean, deviation = x / (1 + sigma**2), sigma / np.hypot(1, sigma)
    expected = truncnorm.mean((low - mean[:, 0]) / deviation, (high - mean[:, 0]) / deviation, mean[:, 0], deviation)
    guided = tilted(model.prior, model.classifiers, request(model, query, scale=0).goal)(x, sigma)
    assert guided[:, 0] == pytest.approx(expected, abs=0.06)
    assert guided[:, 1] == pytest.approx(mean[:, 1], abs=1e-5)


def test_a_query_too_rare_for_any_anchor_is_still_drawn_from_its_conditional():
    model = Mixture([1.0], [[0] * 6], 1.0).model({f"x{i}": np.eye(6)[i] for i in range(6)}, anchors=1000)
    rare = request(model, " & ".join(f"x{i} > 1.5" for i in range(5)), scale=0)
    samples = rare.sample(range(2000), check=True)
    assert len(rare.sampler.matches) == 0
    assert samples[:, :5].mean(0) == pytest.approx([truncnorm.mean(1.5, INF)] * 5, abs=0.08)
    assert samples[:, :5].std(0) == pytest.approx([truncnorm.std(1.5, INF)] * 5, abs=0.08)
    assert samples[:, 5].std() == pytest.approx(1, abs=0.06)


def test_an_image_depends_on_its_own_seed_alone(model):
    query = request(model, "0.4 < x < 0.6 & (is_a | y < -1)")
    together = query.sample(range(200), check=True)
    alone = np.concatenate([query.sample([seed], check=True) for seed in range(0, 200, 7)])
    assert alone == pytest.approx(together[::7], abs=1e-3)


def test_a_conflict_names_only_the_terms_that_cause_it(model):
    with pytest.raises(UnsatisfiableError) as raised:
        request(model, "x > 0 & is_a & is_b & ~is_c & y < 1").sample([0], check=True)
    assert "`is_a`, `is_b` together with `~is_c`" in str(raised.value)


@pytest.mark.parametrize("method", ["lcg-diffusion", "lcg-linear"])
def test_the_papers_methods_meet_a_negation_without_leaving_the_data(model, method):
    query = request(model, "~is_a & x > 0", method, scale=2.0 if method == "lcg-diffusion" else 0.5, steps=50)
    samples = query.sample(range(300), check=True)
    assert (samples[:, 0] < 0).all() and (samples[:, 2] > 0).all()
    assert np.abs(samples).max() < 4.5


def test_terms_that_the_data_keeps_apart_are_refused_though_guidance_could_force_them():
    model = Mixture([0.5, 0.5], [[1, 1], [-1, -1]], 0.25).model({"is_a": [1, 0], "is_b": [0, 1]})
    forced = request(model, "is_a & ~is_b")
    assert model.accepts(forced.goal, forced.sample(range(100), check=False)).mean() > 0.2
    for query in ("is_a & ~is_b", "is_a & ~is_b | ~is_a & is_b"):
        with pytest.raises(UnsatisfiableError, match="is_b"):
            request(model, query).sample([0], check=True)


def test_an_edit_fails_rather_than_hold_a_class_that_never_goes_with_its_target():
    mixture = Mixture([0.4, 0.4, 0.2], [[1, 1, 0], [-1, -1, 0], [-1, 1, 0]], 0.15)
    model = mixture.model({"is_a": [1, 0, 0], "is_b": [0, 1, 0]})
    starts = mixture.means[1:].astype(np.float32)
    _, failed = request(model, "is_a").edit(starts, [0, 1], Edit({"is_b"}, 1.0, None, check=True))
    assert failed.tolist() == [True, False]
