"""What a training depends on, as one hash. Workers read no files, so that is its code and its arguments."""

import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
from pydantic import BaseModel

from pipeline import imports


def fingerprint(f: Callable[..., Any], args: tuple[Any, ...]) -> str:
    buffer = io.BytesIO()
    _Canonical(buffer).dump((f, args, imports.checksums(f.__module__), version("torch")))
    return hashlib.sha256(buffer.getvalue()).hexdigest()[:32]


def digest(array: np.ndarray) -> str:
    return f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"


class _Canonical(pickle.Pickler):
    """Equal values give equal bytes in any process. A plain pickle holds addresses, and sets in a random order."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # or it would matter whether two equal values are one object

    def persistent_id(self, value: Any) -> str | None:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            raw = value.detach().cpu().contiguous().flatten().view(torch.uint8)
            return f"{value.dtype} {value.shape} {digest(raw.numpy())}"
        if isinstance(value, np.ndarray):
            return digest(value)
        if isinstance(value, BaseModel):
            return value.model_dump_json()
        if isinstance(value, set | frozenset):
            return repr(sorted(value))
        return repr(value.fingerprint()) if hasattr(type(value), "fingerprint") else None
