"""Checkpoints written by each format's official code, against the outputs of that code."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from inference import ddim
from inference.errors import InputError
from pipeline.checkpoints import load
from pipeline.checkpoints.diffae import Settings
from pipeline.models.diffae import DiffusionAutoencoder

pytestmark = pytest.mark.skipif(not os.environ.get("LCG_TEST_DATA"), reason="LCG_TEST_DATA is not set")
ROOT = Path(os.environ.get("LCG_TEST_DATA", ""), "checkpoints")


def load_with_expected(name):
    with np.load((ROOT / name).with_suffix(".expected.npz")) as arrays:
        return load(ROOT / name), {key: torch.from_numpy(value) for key, value in arrays.items()}


def predictor(model):
    return lambda *arrays: model(*map(torch.from_numpy, arrays)).numpy()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["ada.pkl", "conditional.pkl", "tensorflow.pkl", "rosinality.pt"])
def test_stylegan2_reproduces_the_official_outputs(name):
    model, expected = load_with_expected(f"stylegan2-{name}")
    w = model.mapping(expected["z"], expected.get("label"))
    assert_close(w, expected["w"])
    assert_close(model.synthesis(w), expected["images"])
    assert_close(model.synthesis(expected["w_plus"]), expected["images_w_plus"])
    if name != "rosinality.pt":  # which stores no average
        assert_close(model.mapping.w_avg, expected["w_avg"])


def test_stylegan3_is_refused_by_name():
    with pytest.raises(InputError, match="It is a StyleGAN3"):
        load(ROOT / "stylegan3-other-network.pkl")


def test_diffusion_autoencoder_reproduces_the_official_outputs():
    model, expected = load_with_expected("diffae/last.ckpt")
    assert_close(model.encoder(expected["x"]), expected["z_sem"])
    assert_close(model(expected["x_T"], expected["t"], expected["z_sem"]), expected["eps"])
    x, noise, z = (expected[key].numpy() for key in ("x", "x_T", "z_sem"))
    assert_close(ddim.decode(predictor(model), noise, z, 10), expected["images_ddim10"])
    assert_close(ddim.invert(predictor(model), x, z, 10), expected["x_T_of_x_ddim10"])


def test_the_official_256_settings_give_exactly_the_listed_tensors():
    settings = Settings.model_validate_json((ROOT / "diffae-ffhq256.hyper_parameters.json").read_bytes())
    with torch.device("meta"):
        model = DiffusionAutoencoder(**settings.config(3))
    lines = (line.split(" ", 1) for line in (ROOT / "diffae-ffhq256.shapes.txt").read_text().splitlines())
    listed = {name: json.loads(shape) for name, shape in lines}
    assert {f"ema_model.{name}": list(value.shape) for name, value in model.state_dict().items()} == listed


@pytest.mark.parametrize(("name", "size", "latent_dim"), [("digits", 32, 64), ("faces", 64, 128)])
def test_trained_stylegan2_draws_smooth_and_varied_pictures(name, size, latent_dim):
    model = load(ROOT / f"trained/stylegan2-{name}.pkl")
    images = model.synthesis(model.mapping.sample(16, torch.Generator().manual_seed(0)))
    assert (model.size, model.latent_dim) == (size, latent_dim)
    assert (images.abs() < 1.2).float().mean() > 0.98
    assert images.diff(dim=3).abs().mean() < images.diff(dim=0).abs().mean() * 0.7


def test_trained_diffusion_autoencoder_reconstructs_digits():
    digits, model = load(ROOT / "trained/stylegan2-digits.pkl"), load(ROOT / "trained/diffae-digits/last.ckpt")
    images = digits.synthesis(digits.mapping.sample(2, torch.Generator().manual_seed(0))).clamp(-1, 1)
    images = images.expand(-1, 3, -1, -1).contiguous()
    x, z, eps = images.numpy(), model.encoder(images).numpy(), predictor(model)
    assert np.square(ddim.decode(eps, ddim.invert(eps, x, z, 20), z, 10) - x).mean() < 0.03
