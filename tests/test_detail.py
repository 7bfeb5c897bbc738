"""Carrying a photo's detail over to its edit."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from inference.detail import motion_between, with_detail
from inference.photos import misfit


def scene(size, seed=0):
    """A smooth picture that a generator could draw, and a photo of it with a mole that the generator misses."""
    waves = gaussian_filter(np.random.default_rng(seed).standard_normal((1, size, size, 3)), size / 20, axes=(1, 2))
    drawn = (128 + 30 * waves / waves.std()).clip(40, 255).astype(np.uint8)
    photo = drawn.copy()
    photo[:, size // 2 : size // 2 + size // 32, size // 2 : size // 2 + size // 32] -= 40
    return drawn, photo


@pytest.mark.parametrize("size", [8, 32, 64, 512])
def test_no_change_gives_the_photo_back(size):
    drawn, photo = np.random.default_rng(size).integers(0, 256, (2, 3, size, size, 1), np.uint8)
    assert np.array_equal(with_detail(drawn, drawn, photo), photo)


@pytest.mark.parametrize("size", [64, 512])
@pytest.mark.parametrize("shift", [(0, 2), (-3, 1)])
def test_detail_moves_with_the_picture(size, shift):
    drawn, photo = scene(size)
    moved, expected = (np.roll(x, np.multiply(shift, size // 64), (1, 2)) for x in (drawn, photo))
    planes = (x.transpose(0, 3, 1, 2).astype(np.float32) for x in (moved, drawn))
    assert -64 * motion_between(*planes)[0, :, 32, 32] == pytest.approx(shift, abs=0.3)
    middle = np.s_[:, size // 4 : -size // 4, size // 4 : -size // 4]
    found = (with_detail(moved, drawn, photo).astype(int) - moved)[middle]
    mole = (expected != moved)[middle]
    assert found[mole].mean() < -30 and np.abs(found[~mole]).mean() < 1


def test_detail_goes_where_the_edit_redraws_and_stays_elsewhere():
    drawn, _ = scene(64)
    photo, edited = drawn - 10, drawn.copy()
    edited[:, :, :24] = 255
    found = with_detail(edited, drawn, photo).astype(int)
    assert np.abs(found - edited)[:, :, :16].max() <= 1 and np.abs(found - photo)[:, :, 52:].mean() < 1


def test_an_image_does_not_depend_on_its_batch():
    edited, drawn, photos = (np.concatenate([scene(64, seed + k)[0] for seed in range(20)]) for k in range(3))
    alone = with_detail(edited[17:18], drawn[17:18], photos[17:18])
    assert np.abs(with_detail(edited, drawn, photos)[17].astype(int) - alone).max() <= 1


def test_a_misfit_does_not_depend_on_the_size():
    photo, other = scene(128)[1], scene(128, seed=1)[0]
    pairs = np.concatenate([photo, photo]), np.concatenate([photo // 2 + other // 2, other])
    small, large = (misfit(*(x.repeat(n, 1).repeat(n, 2) for x in pairs)) for n in (1, 8))
    assert 0.1 < small[0] < 0.5 < small[1] and np.allclose(large, small, atol=1e-4)
