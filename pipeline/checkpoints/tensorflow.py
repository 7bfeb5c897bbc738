"""The .pkl of NVIDIA's TensorFlow releases, stylegan2 and stylegan2-ada: the networks (G, D, Gs), or Gs alone."""

from itertools import count, takewhile
from typing import Any

from inference.errors import InputError
from pipeline.checkpoints.stylegan2 import Conv, Dense, build, equalised, require, require_filter
from pipeline.checkpoints.unpickling import Record
from pipeline.checkpoints.weights import tensor
from pipeline.models.stylegan2 import StyleGAN2

Variables = dict[str, Any]


def find(contents: Any) -> Record | None:
    """Gs, the averaged generator."""
    if isinstance(contents, tuple | list) and len(contents) == 3:
        contents = contents[2]
    is_network = isinstance(contents, Record) and isinstance(contents.state, dict) and "variables" in contents.state
    return contents if is_network else None


def convert(generator: Record) -> StyleGAN2:
    parts = [generator.state["components"][name].state for name in ("mapping", "synthesis")]
    mapping, synthesis = (dict(part["variables"]) for part in parts)
    if any("StyleMod" in name for name in synthesis):
        raise InputError("It is a first-generation StyleGAN, which is not supported. Use a StyleGAN2.")
    settings = {**generator.state["static_kwargs"], **parts[0]["static_kwargs"], **parts[1]["static_kwargs"]}
    growing = any(name.startswith("ToRGB_lod") for name in synthesis)
    require("architecture", "progressive" if growing else settings.get("architecture", "skip"), "skip")
    for name, supported in ("nonlinearity", "lrelu"), ("mapping_nonlinearity", "lrelu"), ("normalize_latents", True):
        require(name, settings.get(name, supported), supported)
    require_filter(settings.get("resample_kernel", [1, 3, 3, 1]) or [1, 1])

    blocks = list(takewhile(lambda b: f"{b}/ToRGB/weight" in synthesis, (f"{4 << i}x{4 << i}" for i in count())))
    convs = ["4x4/Conv", *(f"{block}/{name}" for block in blocks[1:] for name in ("Conv0_up", "Conv1"))]
    dense = takewhile(lambda name: f"{name}weight" in mapping, (f"Dense{i}/" for i in count()))
    embedding, joint_norm = None, "LabelConcat/weight" in mapping
    if joint_norm:
        embedding = tensor(mapping["LabelConcat/weight"])
    elif "LabelEmbed/weight" in mapping:
        embed = _dense(mapping, "LabelEmbed/")
        embedding = embed.weight.T + embed.bias
    return build(
        dense=[_dense(mapping, name, settings.get("mapping_lrmul", 0.01)) for name in dense],
        constant=tensor(synthesis["4x4/Const/const"]),
        convs=[_conv(synthesis, name, f"noise{i}") for i, name in enumerate(convs)],
        to_image=[_conv(synthesis, f"{block}/ToRGB") for block in blocks],
        w_avg=tensor(dict(generator.state["variables"])["dlatent_avg"]),
        embedding=embedding,
        joint_norm=joint_norm,
        clamp=settings.get("conv_clamp"),
    )


def _dense(variables: Variables, prefix: str, gain: float = 1) -> Dense:
    weight, bias = tensor(variables[f"{prefix}weight"]), tensor(variables[f"{prefix}bias"])
    return Dense(equalised(weight.T) * gain, bias * gain)


def _conv(variables: Variables, name: str, noise: str | None = None) -> Conv:
    weight = equalised(tensor(variables[f"{name}/weight"]).permute(3, 2, 0, 1))
    if name.endswith("_up"):
        weight = weight.flip(2, 3)
    affine = _dense(variables, f"{name}/mod_")
    noises = [tensor(variables[key]) for key in (f"{name}/noise_strength", noise) if key in variables]
    return Conv(weight, tensor(variables[f"{name}/bias"]), Dense(affine.weight, affine.bias + 1), *noises)
