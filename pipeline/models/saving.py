"""Networks on disk: safetensors, with the arguments that rebuild them."""

import json
from pathlib import Path
from typing import TypeVar

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

Network = TypeVar("Network", bound=nn.Module)
WEIGHTS = "weights.safetensors"


def save(network: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    save_file(tensors, folder / WEIGHTS, {"config": json.dumps(network.config)})


def load(kind: type[Network], folder: Path) -> Network:
    with safe_open(folder / WEIGHTS, "pt") as file:
        network = kind(**json.loads(file.metadata()["config"]))
    network.load_state_dict(load_file(folder / WEIGHTS))
    return network.eval().requires_grad_(False)
