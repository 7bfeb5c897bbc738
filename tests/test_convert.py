"""Checkpoints as bundles, through the Engine."""

import os
from pathlib import Path

import checkpoint_files as files
import numpy as np
import pytest
import torch
import toy

from inference import BundleError, Engine, InputError, Result, UnsatisfiableError, ddim
from inference.bundle import Bundle
from inference.cli import main
from inference.photos import as_floats, as_pixels
from pipeline.convert import convert

OFFICIAL = Path(os.environ.get("LCG_TEST_DATA", ""), "checkpoints")
official = pytest.mark.skipif(not os.environ.get("LCG_TEST_DATA"), reason="LCG_TEST_DATA is not set")


def assert_within_a_level(images, expected):
    assert np.abs(images.astype(int) - as_pixels(np.asarray(expected))).max() <= 1


@pytest.fixture(scope="module")
def stylegan(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("stylegan"), files.stylegan2(widths=(6, 5), classes=3)
    (folder / "g.pkl").write_bytes(files.pickled({"G_ema": files.nvidia(model)}))
    assert main(["convert", str(folder / "g.pkl"), str(folder / "bundle")]) == 0
    return Engine(folder / "bundle"), model, folder


def test_a_stylegan2_decodes_w_and_w_plus(stylegan):
    engine, model, _ = stylegan
    codes = model.mapping.sample(12, torch.Generator().manual_seed(0)).view(3, 4, 8)
    assert_within_a_level(engine.decode(codes), model.synthesis(codes))
    assert_within_a_level(engine.decode(codes[:, 0]), model.synthesis(codes[:, 0]))
    with pytest.raises(InputError, match=r"\[N, 8\] or \[N, 4, 8\]"):
        engine.decode(codes[:, :3])
    for options in ({"noise": np.zeros((3, 3, 8, 8))}, {"num_inference_steps": 5}):
        with pytest.raises(InputError, match="Only a Diffusion Autoencoder"):
            engine.decode(codes, **options)


def test_without_a_prior_it_composes_from_the_mapping_network(stylegan):
    engine, model, _ = stylegan
    drawn, own = engine.sample(num_images=4000, seed=0), model.mapping.sample(4000, torch.Generator().manual_seed(0))
    assert np.abs((drawn.mean(0) - own.mean(0).numpy()) / drawn.std(0)).max() < 0.1
    result, average = engine.compose(num_images=3, seed=0, truncation=0.5), model.mapping.w_avg.numpy()
    np.testing.assert_allclose(result.latents, (drawn[:3] + average) / 2, atol=1e-5)
    assert (engine.compose(seed=result.seeds[2], truncation=0.5).images == result.images[2]).mean() > 0.99


def test_what_a_converted_bundle_lacks_is_explained(stylegan):
    engine, _, folder = stylegan
    result = engine.compose(seed=0)
    for call in (lambda: engine.compose("a"), lambda: engine.edit(result, "a"), lambda: engine.encode(result.images)):
        with pytest.raises(BundleError, match="lcg init --checkpoint"):
            call()
    with pytest.raises(InputError, match="already exists"):
        convert(folder / "g.pkl", folder / "bundle")


@official
@pytest.mark.parametrize("name", ["ada.pkl", "conditional.pkl", "tensorflow.pkl", "rosinality.pt"])
def test_official_stylegan2_outputs_come_through_the_engine(name, tmp_path):
    convert(file := OFFICIAL / f"stylegan2-{name}", tmp_path)
    engine, expected = Engine(tmp_path, precision="float32"), np.load(file.with_suffix(".expected.npz"))
    assert_within_a_level(engine.decode(expected["w"]), expected["images"])
    assert_within_a_level(engine.decode(expected["w_plus"]), expected["images_w_plus"])


@official
def test_official_diffusion_autoencoder_outputs_come_through_the_engine(tmp_path):
    convert(OFFICIAL / "diffae/last.ckpt", tmp_path)
    engine, expected = Engine(tmp_path, precision="float32"), np.load(OFFICIAL / "diffae/last.expected.npz")
    images = engine.decode(expected["z_sem"], noise=expected["x_T"], num_inference_steps=10)
    assert_within_a_level(images, expected["images_ddim10"])
    np.testing.assert_allclose(engine.encode(as_pixels(expected["x"])), expected["z_sem"], atol=0.01)


@pytest.fixture(scope="module")
def diffusion(tmp_path_factory):
    """A converted Diffusion Autoencoder, and the same with the toy prior and attributes."""
    folder, (model, contents) = tmp_path_factory.mktemp("diffae"), files.diffae(toy.DIM)
    (folder / "last.ckpt").write_bytes(files.saved(contents))
    convert(folder / "last.ckpt", folder / "alone")
    alone, latent_side = Bundle.read(folder / "alone"), Bundle.read(toy.write(folder / "toy", toy.faces()))
    manifest = alone.manifest.model_copy(update={"attributes": latent_side.manifest.attributes})
    Bundle(manifest, {**latent_side.contents, **alone.contents}).write(folder / "guided")
    return Engine(folder / "alone"), Engine(folder / "guided"), model


def test_a_diffusion_autoencoder_encodes_and_decodes(diffusion):
    engine, _, model = diffusion
    random = np.random.default_rng(0)
    images, noise = random.integers(0, 256, (3, 8, 8, 1), np.uint8), random.standard_normal((3, 1, 8, 8), np.float32)
    latents = engine.encode(images)
    np.testing.assert_allclose(latents, model.encoder(torch.from_numpy(as_floats(images))), atol=1e-4)
    expected = ddim.decode(lambda *arrays: model(*map(torch.from_numpy, arrays)).numpy(), noise, latents, 4)
    assert_within_a_level(engine.decode(latents, noise=noise, num_inference_steps=4), expected)
    with pytest.raises(InputError, match=r"take \(3, 1, 8, 8\)"):
        engine.decode(latents, noise=noise[:2])
    with pytest.raises(BundleError, match="no prior"):
        engine.compose()


def test_each_image_keeps_its_own_stochastic_code_through_edits(diffusion):
    engine = diffusion[1]
    result = engine.compose("~smile & ~glasses", num_images=3, seed=0)
    assert (engine.compose("smile", seed=result.seeds[2]).noise == result.noise[2]).all()
    assert np.abs(np.corrcoef(result.noise.reshape(3, -1)) - np.eye(3)).max() < 0.5
    edited = engine.edit(Result.load(engine.edit(result, "smile", seed=5).to_bytes()), "glasses")
    assert (edited.noise == result.noise).all() and (edited.images != result.images).any()
    assert (engine.decode(edited.latents, noise=result.noise) == edited.images).all()


def test_a_photo_gets_the_stochastic_code_that_inversion_finds(diffusion):
    _, engine, model = diffusion
    photos = engine.compose(num_images=2, seed=0).images
    start = engine.edit(photos, "")
    found = ddim.invert(lambda *x: model(*map(torch.from_numpy, x)).numpy(), as_floats(photos), start.latents)
    np.testing.assert_allclose(start.noise, found, atol=1e-2)
    assert (start.images == photos).all()


@pytest.mark.parametrize("psi", [0.4, 0.7])
def test_truncation_narrows_the_samples_and_the_query_still_holds(engine, psi):
    latents = engine.sample("smile & age > 45", num_images=1000, seed=0, truncation=psi)
    assert engine.satisfies(latents, "smile & age > 45").all()
    assert toy.standardised(latents)[:, 20:].std() == pytest.approx(psi, rel=0.06)


def test_truncation_to_the_mean_leaves_only_what_the_mean_meets(engine):
    np.testing.assert_allclose(engine.sample("age < 50", seed=0, truncation=0), toy.latents(), atol=1e-6)
    with pytest.raises(UnsatisfiableError):
        engine.sample("age > 50", truncation=0)
    with pytest.raises(InputError, match="truncation"):
        engine.sample(truncation=-1)
