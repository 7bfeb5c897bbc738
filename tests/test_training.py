"""The training functions, without Ray, on data whose answers are known."""

import numpy as np
import pytest
import torch
from mixture import Mixture
from scipy.special import expit
from torch import nn
from trainings import tiny, weights

from inference import InputError
from pipeline.data.labels import Column
from pipeline.models.autoencoder import to_float
from pipeline.models.judge import Judge
from pipeline.params import ClassifierParams, GeneratorParams, PriorParams
from pipeline.training import batches, inverter
from pipeline.training.classifier import train_classifier
from pipeline.training.generator import train_generator
from pipeline.training.loop import optimise
from pipeline.training.prior import draw_anchors, nearest_distance, train_prior
from pipeline.training.worker import Worker

RANDOM = np.random.default_rng(0)
LATENTS, FRESH = RANDOM.standard_normal((2, 3000, 12), np.float32) * 3 + 5


def standard(latents):
    return (latents - 5) / 3


def fit(values, kind="binary", classes=(), labelled=slice(None)):
    known = np.full(len(values), np.nan, np.float32)
    known[labelled] = values[labelled]
    return train_classifier(
        Column("a", kind, known, classes), torch.from_numpy(LATENTS), 2400, ClassifierParams(steps=250), 0
    )


def coin(chances, seed=1):
    return np.random.default_rng(seed).random(len(chances)) < chances


def test_probabilities_are_calibrated():
    attribute, best, _ = fit(coin(expit(2 * standard(LATENTS)[:, 0] - 1)))
    assert np.abs(attribute.read(best(FRESH)) - expit(2 * standard(FRESH)[:, 0] - 1)).mean() < 0.04


def test_an_mlp_is_chosen_where_no_plane_separates_the_classes():
    attribute, best, linear = fit(standard(LATENTS)[:, :2].prod(1) > 0, "categorical", ("odd", "even"))
    truth = standard(FRESH)[:, :2].prod(1) > 0
    assert attribute.model == "mlp"
    assert np.mean(best(FRESH).argmax(1) == truth) > 0.9 > 0.6 > np.mean(linear(FRESH).argmax(1) == truth)


def test_a_continuous_attribute_comes_out_in_its_own_units():
    attribute, best, _ = fit(1990 + 10 * standard(LATENTS)[:, 3] + 2 * RANDOM.standard_normal(3000), "continuous")
    assert attribute.score == pytest.approx(2, rel=0.15)
    assert np.abs(best(FRESH)[:, 0] - 1990 - 10 * standard(FRESH)[:, 3]).mean() < 0.6


def test_fifty_labels_give_a_usable_attribute():
    attribute, best, _ = fit(standard(LATENTS)[:, 0] > 0, labelled=slice(50))
    assert attribute.usable and attribute.labelled == 50
    assert np.mean(best(FRESH).argmax(1) == (standard(FRESH)[:, 0] > 0)) > 0.82


def test_a_rare_class_keeps_a_margin_that_its_members_clear():
    attribute, best, _ = fit(standard(LATENTS)[:, 0] + 0.3 * RANDOM.standard_normal(3000) > 2.15)
    lead = np.diff(best(FRESH))[:, 0]
    assert attribute.usable
    assert np.mean(lead > attribute.margins[1]) > 0.004


def test_noise_is_seldom_usable():
    assert sum(fit(coin(np.full(3000, 0.4), seed), labelled=slice(200))[0].usable for seed in range(8)) == 0


@pytest.mark.parametrize("labelled", [2, 3, 7])
def test_a_handful_of_labels_is_refused_rather_than_a_crash(labelled):
    assert not fit(np.arange(3000) == 0, labelled=slice(labelled))[0].usable


def test_the_prior_learns_a_mixture_without_memorising_it():
    mixture = Mixture([0.6, 0.4], [[3, 3, 0, 0, 0, 0], [-3, -3, 0, 0, 0, 0]], 0.7)
    train, held_out = mixture.sample(1000) + 10, mixture.sample(300, seed=1) + 10
    params = PriorParams(steps=800, width=48, depth=2, batch_size=256)
    denoiser, space = train_prior(Worker(), torch.from_numpy(train), torch.from_numpy(held_out), params, 0)
    samples = space.to_latents(draw_anchors((0, 0, 2000), denoiser))
    assert mixture.membership(samples - 10).mean(0) == pytest.approx([0.6, 0.4], abs=0.06)
    assert np.mean(np.abs(samples[:, :2].mean(1) - 10 + 0.6) < 1) < 0.03  # the gap that a Gaussian would fill
    assert nearest_distance(samples, train) == pytest.approx(nearest_distance(held_out, train), rel=0.15)


def random_resnet():
    weights, inputs = {}, 64

    def add(conv, norm, shape):
        weights[f"{conv}.weight"] = torch.randn(shape) / np.sqrt(np.prod(shape[1:]))
        for name, value in (("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)):
            weights[f"{norm}.{name}"] = torch.full(shape[:1], value)

    add("conv1", "bn1", (64, 3, 7, 7))
    for stage, width in enumerate((64, 128, 256), 1):
        for name in (f"layer{stage}.0", f"layer{stage}.1"):
            add(f"{name}.conv1", f"{name}.bn1", (width, inputs, 3, 3))
            add(f"{name}.conv2", f"{name}.bn2", (width, width, 3, 3))
            if inputs != width:
                add(f"{name}.downsample.0", f"{name}.downsample.1", (width, inputs, 1, 1))
            inputs = width
    return weights


def test_the_generator_learns_with_perceptual_and_adversarial_losses():
    torch.manual_seed(0)
    colours = np.broadcast_to(np.random.default_rng(0).integers(0, 255, (64, 1, 1, 3), np.uint8), (64, 16, 16, 3))
    images, reports = torch.from_numpy(colours.copy()), []
    params = GeneratorParams(
        steps=60,
        batch_size=8,
        latent_dim=4,
        width=8,
        max_width=16,
        adversarial=0.05,
        focus=1,
        perceptual=0.1,
        learning_rate=0.01,
    )
    generator = train_generator(
        Worker(report=lambda _, m: reports.append(m)), [colours], images, params, random_resnet(), 0
    )
    assert {"pixel", "perceptual", "adversarial", "critic"} <= reports[-1].keys()
    error = generator.synthesis(generator.encoder(to_float(images))) - to_float(images)
    assert error.square().mean() < 0.4 * to_float(images).var(0).mean()


def test_a_loss_that_turns_nan_stops_the_run():
    model = nn.Linear(2, 2)
    with pytest.raises(InputError, match="diverged"):
        list(optimise(Worker(), model, lambda: {"loss": model.weight.sum() * torch.nan}, steps=100, learning_rate=0.1))


def test_a_batch_has_no_repeats_however_large_the_images(monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_BYTES", 1)
    stream = batches.Batches(np.split(np.zeros((64, 1, 1, 1), np.uint8), 32), 8, torch.Generator().manual_seed(0))
    assert sorted(torch.cat([next(stream)[1] for _ in range(8)]).tolist()) == list(range(64))


def test_an_encoder_learns_the_same_from_a_batch_in_parts(monkeypatch):
    monkeypatch.setattr(Worker, "autocast", lambda self: torch.autocast("cpu", enabled=False))

    def trained():
        (train, arguments), reports = tiny("inverter", steps=3, batch_size=34), []
        return weights(train(Worker(report=lambda step, means: reports.append(means)), *arguments)), reports[0]

    whole, losses = trained()
    monkeypatch.setitem(inverter.PART_PIXELS, "cpu", 4 * 8**2)
    parted, summed = trained()
    assert torch.allclose(parted, whole, atol=1e-4)
    assert summed | {"held_out_psnr": 0} == pytest.approx(losses | {"held_out_psnr": 0}, rel=1e-4)


def test_the_judge_reads_a_large_picture_at_the_size_of_a_smaller():
    large, small = Judge(512, 1, 2, [1]).eval(), Judge(256, 1, 2, [1]).eval()
    small.load_state_dict(large.state_dict())
    image = torch.randn(1, 1, 256, 256)
    assert torch.allclose(large(image.repeat_interleave(2, 2).repeat_interleave(2, 3))[0], small(image)[0], atol=1e-6)


def test_batches_visit_every_image_with_its_own_row_in_bounded_windows(monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_BYTES", 25)
    shards = np.split(np.arange(60, dtype=np.uint8).reshape(60, 1, 1, 1), 6)
    stream = batches.Batches(shards, 5, torch.Generator().manual_seed(0))
    images, rows = (torch.cat(parts) for parts in zip(*(next(stream) for _ in range(12)), strict=True))
    assert images.flatten().tolist() == rows.tolist() != sorted(rows.tolist()) == list(range(60))
    assert len(set((rows[:20] // 10).tolist())) == 2
