"""From the values in a file to a network that is known to be complete and of the right shape."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from inference.errors import InputError
from pipeline.checkpoints.unpickling import Array

MAX_SIZE = 1024
MAX_TENSOR = 1 << 27  # numbers; the largest in an official model has 5 million
MAX_PARAMETERS = 2_000_000_000

Network = TypeVar("Network", bound=nn.Module)


def tensor(value: Any) -> Tensor:
    """A tensor, array or number as float32, in memory of its own rather than the file's."""
    if isinstance(value, Array):
        value = torch.from_numpy(value.numpy().astype("float32"))
    value = torch.as_tensor(value).detach()
    if value.numel() > MAX_TENSOR:
        raise InputError(f"It has a tensor of shape {list(value.shape)}, and the limit is {MAX_TENSOR:,} numbers.")
    return value.to(torch.float32, copy=True)


def check_images(size: int, channels: int) -> None:
    if size > MAX_SIZE:
        raise InputError(f"It draws images of {size}², and the limit is {MAX_SIZE}².")
    if channels not in (1, 3):
        raise InputError(f"It draws images with {channels} channels. Only greyscale (1) and colour (3) are supported.")


def assemble(kind: type[Network], config: dict[str, Any], tensors: dict[str, Tensor]) -> Network:
    """A frozen network holding exactly `tensors`. Nothing is allocated or initialised on the config's word alone."""
    with torch.device("meta"):
        network = kind(**config)
    expected = network.state_dict()
    if (count := sum(value.numel() for value in expected.values())) > MAX_PARAMETERS:
        raise InputError(f"It describes a network of {count:,} parameters, and the limit is {MAX_PARAMETERS:,}.")
    variant = f"It is an unknown variant of {kind.__name__}"
    if odd := sorted(expected.keys() ^ tensors.keys()):
        how = "missing" if odd[0] in expected else "unexpected"
        raise InputError(f"{variant}: the tensor {odd[0]} is {how} ({len(odd)} differ in all).")
    for name, value in tensors.items():
        if value.shape != expected[name].shape:
            raise InputError(f"{variant}: {name} has shape {list(value.shape)}, not {list(expected[name].shape)}.")
        if not value.isfinite().all():
            raise InputError(f"Its tensor {name} holds NaN or infinity: training diverged. Use an earlier snapshot.")
    network.load_state_dict({name: value.contiguous() for name, value in tensors.items()}, assign=True)
    return network.eval().requires_grad_(False)
