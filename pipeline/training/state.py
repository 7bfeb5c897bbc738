"""Everything that a training changes as it goes, as bytes and back."""

import io
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


Part = Tensor | torch.Generator | Stateful


def dump(step: int, parts: Sequence[Part]) -> bytes:
    def state(part: Part) -> Any:
        if isinstance(part, Tensor):
            return part
        return part.get_state() if isinstance(part, torch.Generator) else part.state_dict()

    buffer = io.BytesIO()
    torch.save((step, list(map(state, parts))), buffer)
    return buffer.getvalue()


def restore(data: bytes, parts: Sequence[Part]) -> int:
    """Put `parts` back as they were dumped, in place. Returns the step."""
    step, states = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    for part, state in zip(parts, states, strict=True):
        if isinstance(part, Tensor):
            part.copy_(state)
        elif isinstance(part, torch.Generator):
            part.set_state(state)
        else:
            part.load_state_dict(state)
    return int(step)
