"""The .pt of rosinality/stylegan2-pytorch, and the same generator inside e4e and pSp checkpoints."""

import re
from itertools import count, takewhile
from typing import Any

from inference.errors import InputError
from pipeline.checkpoints.stylegan2 import Conv, Dense, build, equalised, require_filter
from pipeline.checkpoints.weights import tensor
from pipeline.models.stylegan2 import StyleGAN2

Weights = dict[str, Any]

MAPPING_GAIN = 0.01  # the file does not record it, and the training script has no option for it
_CONSTANT = re.compile(r"((?:module\.)?(?:decoder\.)?(?:module\.)?)input\.input")
_KNOWN = re.compile(
    r"input\.input|latent_avg|noises\.noise_\d+|style\.\d+\.(weight|bias)|(conv1|to_rgb1|(convs|to_rgbs)\.\d+)\."
    r"(bias|activate\.bias|noise\.weight|upsample\.kernel|conv\.(weight|blur\.kernel|modulation\.(weight|bias)))"
)


def find(contents: Any) -> Weights | None:
    """The averaged generator's tensors, or the only generator's, with `latent_avg` among them when there is one."""
    if not isinstance(contents, dict):
        return None
    states = [contents[name] for name in ("g_ema", "state_dict", "g") if isinstance(contents.get(name), dict)]
    for state in (*states, contents):
        for key in state:
            if match := _CONSTANT.fullmatch(str(key)):
                weights = {name.removeprefix(match[1]): state[name] for name in state if name.startswith(match[1])}
                return weights | {"latent_avg": contents.get("latent_avg")}
    return None


def convert(weights: Weights) -> StyleGAN2:
    for name, value in weights.items():
        if not _KNOWN.fullmatch(name):
            raise InputError(f"It is an unknown variant of rosinality's StyleGAN2: the tensor {name} is unexpected.")
        if name.endswith(".kernel"):
            require_filter(value)

    def numbered(group: str, start: int, member: str) -> list[str]:
        return list(takewhile(lambda name: f"{name}.{member}" in weights, (f"{group}.{i}" for i in count(start))))

    convs = ["conv1", *numbered("convs", 0, "conv.weight")]
    w_avg = None if weights["latent_avg"] is None else tensor(weights["latent_avg"])
    return build(
        dense=[_dense(weights, name, MAPPING_GAIN) for name in numbered("style", 1, "weight")],
        constant=tensor(weights["input.input"]),
        convs=[_conv(weights, name, "activate.bias", f"noises.noise_{i}") for i, name in enumerate(convs)],
        to_image=[_conv(weights, name, "bias") for name in ["to_rgb1", *numbered("to_rgbs", 0, "conv.weight")]],
        # e4e and pSp repeat the average for every layer.
        w_avg=None if w_avg is None else w_avg.reshape(-1, w_avg.shape[-1])[0],
    )


def _dense(weights: Weights, name: str, gain: float = 1) -> Dense:
    return Dense(equalised(tensor(weights[f"{name}.weight"])) * gain, tensor(weights[f"{name}.bias"]) * gain)


def _conv(weights: Weights, name: str, bias: str, noise: str | None = None) -> Conv:
    weight = equalised(tensor(weights[f"{name}.conv.weight"])[0])
    noises = [tensor(weights[key]) for key in (f"{name}.noise.weight", noise) if key in weights]
    return Conv(weight, tensor(weights[f"{name}.{bias}"]), _dense(weights, f"{name}.conv.modulation"), *noises)
