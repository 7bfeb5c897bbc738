"""Writes our networks in other people's formats, under the foreign names that the real files have."""

import io
import pickle
import sys
from collections import OrderedDict
from contextlib import contextmanager
from types import ModuleType
from unittest.mock import patch

import numpy as np
import torch

from pipeline.models.diffae import DiffusionAutoencoder
from pipeline.models.stylegan2 import StyleGAN2

SOURCE = "raise SystemExit('the embedded source ran')"


class Foreign:
    def __init__(self, *_, **state):
        vars(self).update(state)


def foreign(module, name):
    return type(name, (Foreign,), {"__module__": module})


Network = foreign("dnnlib.tflib.network", "Network")
Reconstruct = foreign("torch_utils.persistence", "_reconstruct_persistent_obj")
ModelCheckpoint = foreign("pytorch_lightning.callbacks.model_checkpoint", "ModelCheckpoint")


@contextmanager
def foreign_modules():
    """Pickle writes only names that it can import."""
    modules = {}
    for kind in Network, Reconstruct, ModelCheckpoint:
        parts = kind.__module__.split(".")
        for name in (".".join(parts[: i + 1]) for i in range(len(parts))):
            modules[name] = ModuleType(name)
        setattr(modules[kind.__module__], kind.__name__, kind)
    with patch.dict(sys.modules, modules):
        yield


class Call:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def pickled(contents, protocol=4):
    with foreign_modules():
        return pickle.dumps(contents, protocol)


def saved(contents, zipped=True):
    file = io.BytesIO()
    with foreign_modules():
        torch.save(contents, file, _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def stylegan2(widths=(6, 5, 4), channels=3, clamp=None, dense=(9, 8), classes=0, joint_norm=False, seed=0):
    torch.manual_seed(seed)
    model = StyleGAN2(
        {"noise_dim": 7, "widths": dense, "classes": classes, "class_dim": 5 * bool(classes), "joint_norm": joint_norm},
        {"latent_dim": dense[-1], "widths": widths, "channels": channels, "clamp": clamp},
    )
    for value in model.state_dict().values():
        value += 0.2 * torch.randn_like(value)
    return model.eval().requires_grad_(False)


def convs(model):
    ups, layers = model.synthesis.ups, model.synthesis.layers
    return [layers[0], *(conv for pair in zip(ups, layers[1:], strict=True) for conv in pair)]


def raw(weight):
    """As training with an equalised learning rate stores it."""
    return weight.data * weight[0].numel() ** 0.5


def module(**members):
    state = {"_parameters": OrderedDict(), "_buffers": OrderedDict(), "_modules": OrderedDict(), "_flags": set()}
    groups = {torch.nn.Parameter: "_parameters", torch.Tensor: "_buffers", Call: "_modules"}
    for name, value in members.items():
        (state[groups[type(value)]] if type(value) in groups else state)[name] = value
    return Call(Reconstruct, {"type": "class", "version": 6, "module_src": SOURCE, "state": state})


def nvidia(model, architecture="skip"):
    def dense(weight, bias, gain=1.0):
        gains = {"weight_gain": gain / np.sqrt(weight.shape[1]), "bias_gain": gain}
        return module(weight=raw(weight) / gain, bias=bias / gain, activation="lrelu", **gains)

    def conv(layer, **more):
        affine = dense(layer.affine.weight, layer.affine.bias)
        return module(bias=layer.bias, affine=affine, conv_clamp=layer.clamp, activation="lrelu", **more)

    def styled(layer):
        noise = {"use_noise": True, "noise_const": layer.noise, "noise_strength": layer.noise_strength}
        return conv(layer, weight=layer.weight, **noise)

    net, taps, blocks = model.synthesis, torch.tensor([1.0, 3, 3, 1]), {}
    for i, (layer, rgb) in enumerate(zip(net.layers, net.to_image, strict=True)):
        blocks[f"b{4 << i}"] = module(
            **({"conv0": styled(net.ups[i - 1])} if i else {"const": net.constant[0]}),
            conv1=styled(layer),
            torgb=conv(rgb, weight=raw(rgb.weight), weight_gain=1 / np.sqrt(rgb.weight.shape[1])),
            architecture=architecture,
            resample_filter=torch.outer(taps, taps) / 64,
        )
    mapping = model.mapping
    layers = {f"fc{i}": dense(layer.weight, layer.bias, 0.02) for i, layer in enumerate(mapping.layers)}
    if mapping.classes:
        layers["embed"] = dense(mapping.embedding.weight.T - 1, torch.ones(5))
    return module(
        mapping=module(**layers, num_layers=len(mapping.layers), c_dim=mapping.classes, w_avg=mapping.w_avg),
        synthesis=module(**blocks, block_resolutions=[4 << i for i in range(len(blocks))]),
    )


def tensorflow(model, **settings):
    def network(variables, **components):
        arrays = [(name, value.numpy()[()]) for name, value in variables.items()]
        kwargs = {"conv_clamp": model.synthesis.config["clamp"], **settings}
        return Network(
            version=4, build_module_src=SOURCE, static_kwargs=kwargs, variables=arrays, components=components
        )

    mapping, synthesis = {}, {"4x4/Const/const": model.synthesis.constant}
    named = {f"{4 << i}x{4 << i}/ToRGB": layer for i, layer in enumerate(model.synthesis.to_image)}
    for i, layer in enumerate(convs(model)):
        size = len(layer.noise)
        name = f"{size}x{size}/{'Conv0_up' if layer.up else 'Conv1' if i else 'Conv'}"
        synthesis |= {f"noise{i}": layer.noise[None, None], f"{name}/noise_strength": layer.noise_strength}
        named[name] = layer
    for name, layer in named.items():
        weight = raw(layer.weight).permute(2, 3, 1, 0)
        synthesis |= {f"{name}/weight": weight.flip(0, 1) if "_up" in name else weight, f"{name}/bias": layer.bias}
        synthesis |= {f"{name}/mod_weight": raw(layer.affine.weight).T, f"{name}/mod_bias": layer.affine.bias - 1}
    for i, layer in enumerate(model.mapping.layers):
        mapping |= {f"Dense{i}/weight": raw(layer.weight).T * 100, f"Dense{i}/bias": layer.bias * 100}
    if model.mapping.joint_norm:
        mapping["LabelConcat/weight"] = model.mapping.embedding.weight
    elif model.mapping.classes:
        mapping["LabelEmbed/weight"] = raw(model.mapping.embedding.weight.T - 1).T
        mapping["LabelEmbed/bias"] = torch.ones(5)
    return network({"dlatent_avg": model.mapping.w_avg}, mapping=network(mapping), synthesis=network(synthesis))


def rosinality(model, prefix=""):
    state, named = {"input.input": model.synthesis.constant.data}, {}
    for i, layer in enumerate(model.mapping.layers, 1):
        state |= {f"style.{i}.weight": raw(layer.weight) * 100, f"style.{i}.bias": layer.bias * 100}
    for i, layer in enumerate(convs(model)):
        named[name := f"convs.{i - 1}" if i else "conv1"] = layer
        state |= {f"{name}.activate.bias": layer.bias.data, f"{name}.noise.weight": layer.noise_strength[None]}
        state[f"noises.noise_{i}"] = layer.noise[None, None]
    for i, layer in enumerate(model.synthesis.to_image):
        named[name := f"to_rgbs.{i - 1}" if i else "to_rgb1"] = layer
        state[f"{name}.bias"] = layer.bias[None, :, None, None]
    for name, layer in named.items():
        state[f"{name}.conv.weight"] = raw(layer.weight)[None]
        state[f"{name}.conv.modulation.weight"] = raw(layer.affine.weight)
        state[f"{name}.conv.modulation.bias"] = layer.affine.bias.data
    return OrderedDict((prefix + name, value) for name, value in state.items())


def diffae(dim=6):
    """A small model, and the Lightning checkpoint that holds it as the average."""
    torch.manual_seed(0)
    unet = {"stem": 8, "widths": [8, 16], "blocks": 1, "attention": [4], "time_dim": 12, "heads": 2}
    encoder = {"encoder_widths": [8, 8], "encoder_blocks": 2, "encoder_attention": [4]}
    model = DiffusionAutoencoder(size=8, channels=1, latent_dim=dim, **unet, **encoder).eval().requires_grad_(False)
    settings = {
        **{"img_size": 8, "net_ch": 8, "net_ch_mult": (1, 2), "net_num_res_blocks": 1, "net_attn": (4,)},
        **{"net_beatgans_embed_channels": 12, "net_beatgans_attn_head": 2, "style_ch": dim},
        **{"net_enc_channel_mult": (1, 1), "net_enc_num_res_blocks": 2, "model_conf": None},
    }
    state = {"x_T": torch.zeros(2, 1, 8, 8), "ema_model.latent_net.layers.0.linear.bias": torch.zeros(3)}
    for name, value in model.state_dict().items():
        state |= {f"model.{name}": value + 1, f"ema_model.{name}": value}
    return model, {"state_dict": state, "hyper_parameters": settings, "callbacks": {ModelCheckpoint: {}}}
