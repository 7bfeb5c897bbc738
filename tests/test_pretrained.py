"""The pipeline from a checkpoint: a tiny real `dvc repro`, and the parts that it does not reach."""

import checkpoint_files as files
import numpy as np
import pandas as pd
import pytest
import torch
from dvc.repo import Repo
from test_pipeline import repro

from inference import Engine, InputError, QueryError
from inference.cli import main
from inference.generator import HALF_FADED, faded
from inference.images import to_pil
from inference.photos import as_pixels
from pipeline import generators, params, project
from pipeline.data.arrays import read_latents, read_scores
from pipeline.models.inverter import Inverter, gradient
from pipeline.params import LabelParams
from pipeline.training.encoding import decode, encode

TINY = {
    "cluster.workers": 2,
    "generator.steps": 150,
    "generator.jitter": 0.0,
    "encode.samples": 4000,
    "encode.labelled": 2000,
    "prior.steps": 50,
    "prior.width": 32,
    "prior.anchors": 2048,
    "classifiers.steps": 80,
}


def write_checkpoint(path, seed=0):
    model = files.stylegan2(widths=(12, 12), seed=seed)
    for layer in model.synthesis.to_image:  # so that few pixels are clipped
        layer.weight /= 6
    path.write_bytes(files.pickled({"G_ema": files.nvidia(model)}))
    return model


def pictures(model, count, seed):
    return as_pixels(model.synthesis(model.mapping.sample(count, torch.Generator().manual_seed(seed))).numpy())


def tone(images):
    return images[:, :4, :, 0].mean((1, 2))


def error(images, others):
    return np.square(images - others.astype(float)).mean()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """`generator.checkpoint` is set by hand, in a project made for images of another size."""
    root = tmp_path_factory.mktemp("pretrained")
    model = write_checkpoint(root / "g.pkl")
    (root / "pictures").mkdir()
    for index, image in enumerate(images := pictures(model, 1200, 0)):
        to_pil(image).save(root / f"pictures/{index}.png")
    coin = np.random.default_rng(0).random(1200) < 0.5
    pd.DataFrame({"file": [f"{i}.png" for i in range(1200)], "tone": tone(images), "coin": coin}).to_csv(
        root / "labels.csv", index=False
    )
    project.init(folder := root / "project", root / "pictures", root / "labels.csv", 16, TINY)
    text = (folder / "params.yaml").read_text()
    (folder / "params.yaml").write_text(text.replace("checkpoint: null", "checkpoint: ../g.pkl"))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        repro(folder, "export")
        yield Engine(folder / "outputs/bundle"), model, np.quantile(tone(images), [0.3, 0.7]), folder


def test_labels_reach_the_generators_samples_and_chance_is_still_refused(trained):
    engine, _, (low, high), _ = trained
    result = engine.compose(f"tone > {high}", num_images=100, seed=0)
    assert result.images.shape == (100, 8, 8, 3) and np.mean(tone(result.images) > high) > 0.9
    assert np.mean(tone(engine.compose(f"tone < {low}", num_images=100, seed=0).images) < low) > 0.9
    with pytest.raises(QueryError, match="not learnt"):
        engine.compose("coin")


def test_photos_invert_to_w_plus_around_the_encoders_w(trained):
    engine, model, (_, high), _ = trained
    photos = pictures(model, 40, 1)
    plain, codes = engine.encode(photos, refine_steps=0), engine.encode(photos)
    assert plain.shape == (40, 4, 8) and plain.std(1).mean() > 1e-3
    np.testing.assert_allclose(codes.mean(1), plain.mean(1), atol=1e-4)
    assert error(photos, engine.decode(codes)) < error(photos, engine.decode(plain)) / 1.5
    assert error(photos, engine.decode(plain)) < error(photos, photos.mean(0)) / 3
    assert np.mean(tone(engine.edit(photos, f"tone > {high}", check=False).images) > high) > 0.85


def test_a_photos_layers_close_up_as_edits_move_it_and_part_again_when_it_returns():
    codes = np.random.default_rng(0).standard_normal((2, 4, 8))
    np.testing.assert_allclose(faded(codes, codes, 2.0), codes)
    far = faded(codes + 2 * HALF_FADED, codes, 2.0)
    np.testing.assert_allclose(far.mean(1), codes.mean(1) + 2 * HALF_FADED)
    np.testing.assert_allclose(far.std(1), codes.std(1) / 2)
    np.testing.assert_allclose(faded(far - 2 * HALF_FADED, codes, 2.0), codes)


def test_w_plus_codes_from_elsewhere_are_edited_by_moving_every_layer(trained, tmp_path):
    engine, _, (low, high), folder = trained
    codes = engine.sample(f"tone < {low}", num_images=12, seed=0).reshape(3, 4, 8)
    edited = engine.edit(codes, f"tone > {high}")
    moves = edited.latents - codes
    assert np.ptp(moves, axis=1).max() < 1e-4 and engine.satisfies(edited.latents, f"tone > {high}").all()
    assert (edited.images == engine.decode(edited.latents)).all()
    np.save(tmp_path / "codes.npy", codes)
    words = [folder / "outputs/bundle", tmp_path / "codes.npy", f"tone > {high}", "-o", tmp_path / "out.npz"]
    assert main(["edit", *map(str, words)]) == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["latents"], edited.latents, atol=1e-5)


def test_dvc_notices_a_checkpoint_that_is_replaced_in_place(trained, monkeypatch):
    folder = trained[3]
    write_checkpoint(folder.parent / "g.pkl", seed=1)
    monkeypatch.chdir(folder)
    assert Repo().status(["generator"])["generator"][0]["changed deps"]["outputs/checkpoint"] == "modified"


def test_the_written_out_gradient_is_autograds():
    model, random = files.stylegan2(), torch.Generator().manual_seed(0)
    codes, images = torch.randn(2, 6, 8, generator=random), torch.randn(2, 3, 16, 16, generator=random)
    leaf = codes.clone().requires_grad_()
    (expected,) = torch.autograd.grad((model.synthesis(leaf) - images).square().mean((1, 2, 3)).sum(), leaf)
    assert (gradient(model.synthesis, images, codes) - expected).norm() < 0.01 * expected.norm()


def test_optimisation_improves_the_datasets_latents(tmp_path):
    model = write_checkpoint(tmp_path / "g.pkl")
    inverter, images = Inverter(3, 8, [8, 8], 4).requires_grad_(False), pictures(model, 8, 0)
    inverter.span(model.mapping.sample(1000, torch.Generator().manual_seed(0)))
    generator = generators.StyleGAN(model, inverter)
    before, after = (error(images, decode(encode(images, generator, steps), generator)) for steps in (0, 40))
    assert after < before / 3


def test_scores_follow_their_latents_rows_in_every_form(tmp_path):
    yaw, smile = np.linspace(-30, 30, 60, dtype=np.float32), np.arange(60) % 3 == 0
    (tmp_path / "each").mkdir()
    np.save(tmp_path / "each/smile.npy", smile)
    np.save(tmp_path / "each/yaw.npy", np.where(np.arange(60) == 5, np.nan, yaw)[:, None])
    np.save(tmp_path / "all.npy", np.stack([smile, yaw], 1)[:, :, None])
    pd.DataFrame({"smile": smile, "yaw": yaw}).to_csv(tmp_path / "table.csv", index=False)
    rows = np.random.default_rng(0).permutation(60)
    for source, rename in (("each", {}), ("all.npy", {"all_0": "smile", "all_1": "yaw"}), ("table.csv", {})):
        first, second = read_scores(tmp_path / source, list(map(str, rows)), LabelParams(rename=rename), [])
        assert (first.name, first.kind, second.name, second.kind) == ("smile", "binary", "yaw", "continuous")
        assert (first.values == smile[rows]).all() and second.known.sum() == 60 - (source == "each")
        np.testing.assert_allclose(second.values[second.known], yaw[rows][second.known], rtol=1e-6)
    with pytest.raises(InputError, match="60 rows for 59 latents"):
        read_scores(tmp_path / "each", list(map(str, range(59))), LabelParams(), [])


def test_latent_files_are_checked(tmp_path):
    codes = np.random.default_rng(0).standard_normal((5, 1, 4, 8))
    np.save(file := tmp_path / "w.npy", codes)
    np.testing.assert_allclose(read_latents(file, 8), codes[:, 0].mean(1), atol=1e-6)
    for array, message in [(codes[..., :7], r"\[N, 8\]"), (codes * np.nan, "row 0"), (np.array([{}]), "Cannot read")]:
        np.save(file, array)
        with pytest.raises(InputError, match=message):
            read_latents(file, 8)


def test_init_follows_the_checkpoint_and_refuses_what_it_cannot_do(tmp_path):
    write_checkpoint(checkpoint := tmp_path / "g.pkl")
    np.save(latents := tmp_path / "w.npy", np.random.default_rng(0).standard_normal((50, 8)))
    np.save(scores := tmp_path / "yaw.npy", np.load(latents)[:, 0])
    for arguments, message in [
        ({"images": latents, "labels": scores}, "--checkpoint"),
        ({"images": latents, "checkpoint": checkpoint}, "need scores"),
        ({"size": 64, "checkpoint": checkpoint}, "8x8"),
        ({"checkpoint": latents}, "Cannot load the checkpoint"),
        ({"settings": {"encode.route": "sample"}}, "needs a StyleGAN2"),
        ({"settings": {"encode.refine_steps": 5}, "checkpoint": checkpoint}, "route: invert"),
    ]:
        with pytest.raises(InputError, match=message):
            project.init(tmp_path / "project", **arguments)
    project.init(tmp_path / "project", latents, scores, checkpoint=checkpoint)
    found = params.load(tmp_path / "project/params.yaml")
    assert (found.data.size, found.data.channels, found.data.latents) == (8, 3, latents)
    assert found.generator.checkpoint == checkpoint
