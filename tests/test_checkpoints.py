import io
import json
import os
from argparse import Namespace
from pathlib import Path

import checkpoint_files as files
import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from checkpoint_files import Call, pickled, saved
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inference.errors import InputError
from pipeline.checkpoints import load

seeded = settings(
    max_examples=12, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
shapes = {
    "widths": st.lists(st.integers(2, 6), min_size=1, max_size=4),
    "channels": st.sampled_from([1, 3]),
    "dense": st.lists(st.integers(2, 9), min_size=1, max_size=8),
}
nvidia_shapes = shapes | {"classes": st.sampled_from([0, 3]), "clamp": st.sampled_from([None, 0.5])}


@pytest.fixture
def load_bytes(tmp_path):
    def run(data):
        (tmp_path / "model").write_bytes(data)
        return load(tmp_path / "model")

    return run


def assert_same(found, expected):
    assert found.config == expected.config
    torch.testing.assert_close(found.state_dict(), expected.state_dict())
    assert not found.training and not any(value.requires_grad for value in found.parameters())
    assert not any(value.is_meta for value in found.buffers())
    type(found)(**json.loads(json.dumps(found.config))).load_state_dict(found.state_dict())


@seeded
@given(st.fixed_dictionaries(nvidia_shapes), st.integers(2, 5))
def test_nvidia_pickles_give_the_averaged_generator(load_bytes, shape, protocol):
    model = files.stylegan2(**shape)
    contents = {"G": files.nvidia(files.stylegan2(seed=1)), "D": None, "G_ema": files.nvidia(model)}
    assert_same(load_bytes(pickled(contents, protocol)), model)


@seeded
@given(st.fixed_dictionaries(nvidia_shapes), st.integers(2, 5))
def test_tensorflow_pickles_give_the_averaged_generator(load_bytes, shape, protocol):
    model = files.stylegan2(**shape)
    contents = files.tensorflow(files.stylegan2(seed=1)), None, files.tensorflow(model)
    assert_same(load_bytes(pickled(contents, protocol)), model)


def test_the_first_tensorflow_release_normalises_noise_and_class_together(load_bytes):
    model = files.stylegan2(classes=3, joint_norm=True)
    assert_same(load_bytes(pickled(files.tensorflow(model))), model)


@seeded
@given(st.fixed_dictionaries(shapes), st.booleans())
def test_rosinality_files_give_the_averaged_generator(load_bytes, shape, zipped):
    model = files.stylegan2(**shape)
    contents = {"g": files.rosinality(files.stylegan2(seed=1)), "g_ema": files.rosinality(model)}
    contents |= {"args": Namespace(size=1), "latent_avg": model.mapping.w_avg}
    assert_same(load_bytes(saved(contents, zipped)), model)


def test_e4e_gives_its_decoder(load_bytes):
    model = files.stylegan2()
    state = {"encoder.body.0.weight": torch.ones(2), **files.rosinality(model, "decoder.")}
    assert_same(load_bytes(saved({"state_dict": state, "latent_avg": model.mapping.w_avg.repeat(6, 1)})), model)


def test_a_missing_average_and_missing_noise_are_drawn_the_same_each_time(load_bytes):
    model = files.stylegan2()
    data = saved({name: value for name, value in files.rosinality(model).items() if "noises" not in name})
    before = torch.get_rng_state()
    first = load_bytes(data)
    assert torch.equal(before, torch.get_rng_state())
    assert_same(load_bytes(data), first)
    mean = model.mapping(torch.randn(50_000, 7)).mean(0)
    torch.testing.assert_close(first.mapping.w_avg, mean, atol=0.03, rtol=0)


def test_the_largest_size_is_1024(load_bytes):
    model = load_bytes(saved(files.rosinality(files.stylegan2([2] * 9))))
    assert model.synthesis(torch.zeros(1, 18, 8)).shape == (1, 3, 1024, 1024)
    with pytest.raises(InputError, match="2048², and the limit is 1024²"):
        load_bytes(saved(files.rosinality(files.stylegan2([2] * 10))))


@pytest.mark.parametrize("zipped", [True, False])
def test_lightning_checkpoints_give_the_averaged_autoencoder(load_bytes, zipped):
    model, contents = files.diffae()
    assert_same(load_bytes(saved(contents, zipped)), model)


@pytest.mark.parametrize("wrap", ["pickle", "zip", "old", "storage"])
@pytest.mark.parametrize("function", [os.mkdir, Path])
def test_a_name_outside_the_allow_list_is_refused_and_never_called(load_bytes, tmp_path, wrap, function):
    call = Call(function, str(tmp_path / "made"))
    data = {
        "pickle": pickled(call),
        "zip": saved(call),
        "old": saved(call, zipped=False),
        "storage": pickled(Call(torch.storage._load_from_bytes, saved(call, zipped=False))),
    }[wrap]
    with pytest.raises(InputError, match=f"{function.__name__}', which is outside the allow-list"):
        load_bytes(data)
    assert not (tmp_path / "made").exists()


@settings(seeded, max_examples=40)
@given(st.sampled_from(["pickle", "zip", "old"]), st.floats(0.01, 0.999))
def test_a_file_cut_anywhere_is_called_truncated(load_bytes, kind, share):
    model = files.stylegan2()
    data = pickled(files.nvidia(model)) if kind == "pickle" else saved(files.rosinality(model), kind == "zip")
    with pytest.raises(InputError, match="truncated"):
        load_bytes(data[: int(len(data) * share)])


def test_a_file_cut_within_a_name_is_called_truncated(load_bytes):
    data = saved(files.rosinality(files.stylegan2()), zipped=False)
    start = data.index(name := b"ctorch._utils\n_rebuild_tensor_v2\n")
    for end in range(start, start + len(name) + 1):
        with pytest.raises(InputError, match="truncated"):
            load_bytes(data[:end])


def npz():
    np.savez(file := io.BytesIO(), w=np.zeros(3))
    return file.getvalue()


def rosinality_with(name, value):
    return saved({**files.rosinality(files.stylegan2()), name: value})


def diffae_with(drop="nothing", **changes):
    _, contents = files.diffae()
    contents["hyper_parameters"] |= changes
    contents["state_dict"] = {name: value for name, value in contents["state_dict"].items() if drop not in name}
    return saved(contents)


def stylegan1():
    network = files.tensorflow(files.stylegan2())
    network.components["synthesis"].variables.append(("4x4/Const/StyleMod/bias", np.zeros(2)))
    return pickled(network)


REFUSALS = {
    "empty": lambda: b"",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "web page": lambda: b"\n<!DOCTYPE html><title>Quota exceeded</title>",
    "neither a pickle": lambda: b"\x89PNG\r\n",
    "zip archive": npz,
    r"unknown layout: a dictionary of 1 entries \(fc.weight\)": lambda: saved({"fc.weight": torch.ones(1)}),
    "StyleGAN3": lambda: pickled({"G_ema": files.module(mapping=files.module(), synthesis=files.module(input=1))}),
    "first-generation StyleGAN": stylegan1,
    "unknown variant: it lacks 'mapping'": lambda: pickled({"G_ema": files.module()}),
    "architecture is 'resnet'": lambda: pickled(files.nvidia(files.stylegan2(), "resnet")),
    "nonlinearity is 'relu'": lambda: pickled(files.tensorflow(files.stylegan2(), nonlinearity="relu")),
    "resampling filter": lambda: rosinality_with("convs.0.conv.blur.kernel", torch.ones(4, 4)),
    "attention.weight is unexpected": lambda: rosinality_with("attention.weight", torch.ones(1)),
    r"has shape \[2\], not \[6\]": lambda: rosinality_with("conv1.activate.bias", torch.ones(2)),
    "NaN": lambda: rosinality_with("conv1.activate.bias", torch.full((6,), torch.nan)),
    "the limit is 134": lambda: rosinality_with("conv1.activate.bias", torch.ones(1).expand(1 << 40)),
    "4 channels": lambda: saved(files.rosinality(files.stylegan2(channels=4))),
    "no encoder": lambda: diffae_with(drop="encoder"),
    "out.2.bias is missing": lambda: diffae_with(drop="out.2.bias"),
    "beta_scheduler": lambda: diffae_with(beta_scheduler="cosine"),
    "parameters, and the limit": lambda: diffae_with(net_ch=1 << 16),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_the_file_and_what_it_is(load_bytes, message):
    with pytest.raises(InputError, match=f"checkpoint .*model\\. .*{message}"):
        load_bytes(REFUSALS[message]())


def test_a_folder_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        load(tmp_path)
    with pytest.raises(InputError, match="absent.pkl. It cannot be opened"):
        load(tmp_path / "absent.pkl")


def test_a_layer_equals_the_papers_modulated_weights_and_is_clamped():
    layer = files.stylegan2(clamp=1.0).synthesis.layers[1]
    x, w = torch.randn(1, 5, 8, 8), torch.randn(1, 8)
    weight = layer.weight * layer.affine(w)[:, :, None, None]
    y = F.conv2d(x, weight / weight.square().sum((1, 2, 3), keepdim=True).sqrt(), layer.bias, padding=1)
    y = F.leaky_relu(y + layer.noise * layer.noise_strength, 0.2) * 2**0.5
    assert y.max() > 1
    torch.testing.assert_close(layer(x, w), y.clamp(-1, 1))


def test_w_plus_of_one_repeated_latent_is_that_latent():
    synthesis, w = files.stylegan2().synthesis, torch.randn(2, 8)
    torch.testing.assert_close(synthesis(w[:, None].expand(-1, 6, -1)), synthesis(w))
    with pytest.raises(InputError, match="18 layers, and this generator takes 6"):
        synthesis(torch.zeros(2, 18, 8))


@pytest.mark.parametrize("part", ["unet", "encoder", "synthesis"])
def test_networks_export_with_a_dynamic_batch(part):
    def inputs(n):
        if part == "synthesis":
            return (torch.randn(n, 6, 8),)
        return (torch.randn(n, 1, 8, 8), torch.randint(1000, (n,)), torch.randn(n, 6))[: 3 if part == "unet" else 1]

    unet, _ = files.diffae()
    network = {"unet": unet, "encoder": unet.encoder, "synthesis": files.stylegan2(clamp=2.0).synthesis}[part]
    batch = [{0: torch.export.Dim.DYNAMIC} for _ in inputs(2)]
    program = torch.onnx.export(network, inputs(2), dynamic_shapes=batch, dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for given_inputs in inputs(1), inputs(3):
        feed = {spec.name: value.numpy() for spec, value in zip(session.get_inputs(), given_inputs, strict=True)}
        np.testing.assert_allclose(session.run(None, feed)[0], network(*given_inputs), atol=1e-3)
