"""The .pkl of stylegan2-ada-pytorch and of the stylegan3 repository: a dictionary of pickled modules."""

from typing import Any

from inference.errors import InputError
from pipeline.checkpoints.stylegan2 import Conv, Dense, build, require, require_filter
from pipeline.checkpoints.unpickling import Record
from pipeline.checkpoints.weights import tensor
from pipeline.models.stylegan2 import StyleGAN2

Module = dict[str, Any]


def find(contents: Any) -> Record | None:
    """The averaged generator, or the only one."""
    if isinstance(contents, dict):
        contents = contents.get("G_ema") or contents.get("G")
    is_module = isinstance(contents, Record) and isinstance(contents.state, dict) and "_modules" in contents.state
    return contents if is_module else None


def convert(generator: Record) -> StyleGAN2:
    mapping, synthesis = (_members(_members(generator)[name]) for name in ("mapping", "synthesis"))
    if "input" in synthesis:
        raise InputError(
            "It is a StyleGAN3 (alias-free) generator, which is not supported. "
            "Use a StyleGAN2: the stylegan3 repository's stylegan2-*.pkl files load."
        )
    blocks = [_members(synthesis[f"b{size}"]) for size in synthesis["block_resolutions"]]
    for block in blocks:
        require("architecture", block["architecture"], "skip")
        require_filter(block["resample_filter"])
    convs = [_members(block[name]) for block in blocks for name in ("conv0", "conv1") if name in block]
    to_image = [_members(block["torgb"]) for block in blocks]
    dense = [_members(mapping[f"fc{i}"]) for i in range(mapping["num_layers"])]
    for layer in convs + dense:
        require("activation", layer["activation"], "lrelu")
    for layer in convs + to_image:
        require("conv_clamp in one layer", layer["conv_clamp"], convs[0]["conv_clamp"])
    embed = _dense(_members(mapping["embed"])) if mapping["c_dim"] else None
    return build(
        dense=[_dense(layer) for layer in dense],
        constant=tensor(blocks[0]["const"]),
        convs=[_conv(layer) for layer in convs],
        to_image=[_conv(layer) for layer in to_image],
        w_avg=tensor(mapping["w_avg"]) if "w_avg" in mapping else None,
        embedding=embed.weight.T + embed.bias if embed else None,
        clamp=convs[0]["conv_clamp"],
    )


def _members(module: Record) -> Module:
    """Everything that was an attribute of the module."""
    state = module.state
    return {**state, **state["_parameters"], **state["_buffers"], **state["_modules"]}


def _dense(layer: Module) -> Dense:
    return Dense(tensor(layer["weight"]) * layer["weight_gain"], tensor(layer["bias"]) * layer["bias_gain"])


def _conv(layer: Module) -> Conv:
    # Demodulated layers have no gain, since it would cancel.
    weight = tensor(layer["weight"]) * layer.get("weight_gain", 1)
    noise = [tensor(layer[name]) for name in ("noise_strength", "noise_const") if layer.get("use_noise")]
    return Conv(weight, tensor(layer["bias"]), _dense(_members(layer["affine"])), *noise)
