import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference import ddim
from inference.errors import InputError

SPREAD = 0.1
NOISE = np.random.default_rng(0).standard_normal((2, 1, 8, 8), np.float32)
MEANS = np.array([[0.3], [-0.2]], np.float32)


def gaussian(x, t, z):
    """The exact predictor when pixels are N(z, SPREAD²)."""
    share = ddim.signal_shares()[t][:, None, None, None]
    return np.sqrt(1 - share) * (x - np.sqrt(share) * z[:, :, None, None]) / (share * SPREAD**2 + 1 - share)


def test_decoding_carries_noise_to_the_same_quantile_of_a_gaussian():
    images = ddim.decode(gaussian, NOISE, MEANS, 1000)
    assert images.dtype == np.float32
    np.testing.assert_allclose(images, MEANS[:, :, None, None] + SPREAD * NOISE, atol=0.01)


def test_inversion_undoes_decoding():
    images = ddim.decode(gaussian, NOISE, MEANS, 1000)
    np.testing.assert_allclose(ddim.invert(gaussian, images, MEANS, 1000), NOISE, atol=0.15)


def test_images_stay_in_range_whatever_the_predictor_says():
    assert np.abs(ddim.decode(lambda x, t, z: -9 * x, NOISE, MEANS, 5)).max() == 1


@settings(derandomize=True)
@given(st.integers(1, 1000))
def test_a_schedule_has_the_steps_asked_for(steps):
    times = ddim.schedule(steps)
    assert len(times) == steps and times[0] == 0 and times[-1] < 1000 and (np.diff(times) > 0).all()


def test_schedules_have_the_official_stride():
    assert ddim.schedule(10).tolist() == list(range(0, 1000, 100))
    assert ddim.schedule(30).tolist() == list(range(0, 1000, 34))


@pytest.mark.parametrize("steps", [0, 1001, 2.5])
def test_an_impossible_number_of_steps_is_refused(steps):
    with pytest.raises(InputError, match="from 1 to 1000"):
        ddim.schedule(steps)


def counting(eps):
    def counted(x, t, z):
        assert x.dtype == np.float32
        counted.passes += 1
        return eps(x, t, z)

    counted.passes = 0
    return counted


def test_the_default_solver_beats_ddim_in_fewer_passes():
    exact = MEANS[:, :, None, None] + SPREAD * NOISE
    for solve, start, end, steps, passes in ((ddim.decode, NOISE, exact, 20, 10), (ddim.invert, exact, NOISE, 250, 40)):
        eps = counting(gaussian)
        ours, theirs = solve(eps, start, MEANS), solve(gaussian, start, MEANS, steps)
        assert eps.passes == passes and ours.dtype == np.float32
        assert np.abs(ours - end).max() < np.abs(theirs - end).max()


def test_the_default_solver_treats_each_image_alone_and_keeps_it_in_range():
    np.testing.assert_array_equal(ddim.decode(gaussian, NOISE[1:], MEANS[1:]), ddim.decode(gaussian, NOISE, MEANS)[1:])
    assert np.abs(ddim.decode(lambda x, t, z: -9 * x, NOISE, MEANS)).max() <= 1
