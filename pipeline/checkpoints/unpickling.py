"""A checkpoint's contents as plain data. A pickle may name only what is listed here, and most of that is inert."""

import codecs
import io
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inference.errors import InputError

_ZIP = b"PK\x03\x04"
_OLD_TORCH = b"\x8a\x0a" + torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_OTHER_FILES = {
    rb"\Z": "empty. Download it again.",
    rb"version https://git-lfs": "a Git LFS pointer, not the weights. Run `git lfs pull`, or download the file itself.",
    rb"/annex/objects/|(\.\./)*\.git/annex/": "a git-annex pointer, not the weights. Run `git annex get`.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page, probably a download's error or consent page. Download it again.",
    rb"\x1f\x8b": "a gzip archive. Unpack it first.",
    rb'(?s).{8}\{"': "a safetensors file. Give the original .pkl, .pt or .ckpt.",
}


class Record:
    """Stands in for an object of someone else's class: it keeps the object's state and does nothing."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Dtype(Record):
    """NumPy's own unpickling trusts the file with object pointers, so arrays are rebuilt from their bytes alone."""

    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def parse(self, data: bytes) -> np.ndarray:
        return np.frombuffer(data, np.dtype(self.code).newbyteorder(self.state[1]))


class Array(Record):
    """A pickled NumPy array."""

    def __init__(self, *_: Any) -> None:
        self.axes = None

    def numpy(self) -> np.ndarray:
        shape, dtype, fortran, data = self.state[-4:]
        array = dtype.parse(data).reshape(shape, order="F" if fortran else "C")
        return array if self.axes is None else array.transpose(self.axes)


def _array_from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: str, axes: Any = None) -> Array:
    array = Array()
    array.state, array.axes = (shape, dtype, order == "F", data), axes
    return array


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return dtype.parse(data).item()


def _persistent(meta: dict[str, Any]) -> Record:
    """NVIDIA's own function executes meta["module_src"]."""
    record = Record()
    record.state = meta["state"]
    return record


def _storage(data: bytes) -> Any:
    """torch's own function unpickles these bytes without restriction."""
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "argparse.Namespace": Record,
    "dnnlib.tflib.network.Network": Record,
    "dnnlib.util.EasyDict": dict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": Array,
    **{f"numpy.{core}.multiarray._reconstruct": Array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _array_from_buffer for core in ("core", "_core")},
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint": Record,
    "pytorch_lightning.utilities.parsing.AttributeDict": dict,
    "torch_utils.persistence._reconstruct_persistent_obj": _persistent,
}
# Files that torch.save wrote get torch's own list of tensors and containers in place of these.
_PLAIN: dict[str, Callable[..., Any]] = {
    "__builtin__.set": set,
    "builtins.set": set,
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch.storage._load_from_bytes": _storage,
}


def _refusal(name: str) -> InputError:
    return InputError(
        f"It names {name[:200]!r}, which is outside the allow-list, and nothing in it was run. "
        "If you trust the file, save its weights alone with the code that made it."
    )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = (_STAND_INS | _PLAIN).get(f"{module}.{name}")
        if allowed is None:
            raise _refusal(f"{module}.{name}")
        # A pickle can set attributes on whatever it names, so it gets a wrapper and never a shared function.
        return allowed if isinstance(allowed, type) else lambda *args: allowed(*args)


def read(path: Path) -> Any:
    """A plain pickle, or either of torch.save's formats, told apart by their first bytes."""
    if path.is_dir():
        raise InputError("It is a folder. Name the .pkl, .pt or .ckpt file itself.")
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise InputError(f"It cannot be opened: {error.strerror}.") from error
    for pattern, what in _OTHER_FILES.items():
        if re.match(pattern, head):
            raise InputError(f"It is {what}")
    zipped = head.startswith(_ZIP)
    if not zipped and not head.startswith(pickle.PROTO):
        raise InputError(f"It is neither a pickle nor a PyTorch file: it starts with {head[:12]!r}.")
    try:
        if zipped or head.startswith(_OLD_TORCH, 2):
            with torch.serialization.safe_globals([(value, name) for name, value in _STAND_INS.items()]):
                # Mapped, the optimiser's state and the other networks are never read.
                return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
        with path.open("rb") as file:
            return _Unpickler(file).load()
    except InputError:
        raise
    except Exception as error:  # damaged bytes can raise anything
        raise _explain(error, path) from error


def _explain(error: Exception, path: Path) -> InputError:
    """torch's messages advise turning the allow-list off, so only their facts are passed on."""
    text = str(error)
    truncated = InputError(f"It is truncated or damaged ({path.stat().st_size:,} bytes). Download it again.")
    if named := re.search(r"GLOBAL (\S+)", text):
        return truncated if _ends_in(path, named[1]) else _refusal(named[1])
    if "TorchScript" in text:
        return InputError("It is a TorchScript program. Give the checkpoint that it was made from.")
    if "file in archive is not in a subdirectory" in text or "failed locating file data.pkl" in text:
        return InputError("It is a zip archive that PyTorch did not write. Unpack it first.")
    if unsupported := re.search(r"WeightsUnpickler error:\s*(.+)", text):
        return InputError(f"It is damaged, or holds more than weights and settings: {unsupported[1][:200]}")
    return truncated


def _ends_in(path: Path, name: str) -> bool:
    """torch takes a name that is cut off for an unknown one, and drops its last letter."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(name) - 2))
        return name.strip(".").encode() in file.read().replace(b"\n", b".")
