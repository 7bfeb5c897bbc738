"""Arrays that users bring: latents, scores and noise."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inference.classifier import Floats
from inference.errors import InputError


def read_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Mapped rather than read, so that a header cannot claim more memory than the file has bytes."""
    try:
        return np.asarray(np.lib.format.open_memmap(Path(path).expanduser(), "r"))
    except (OSError, ValueError, EOFError, OverflowError) as error:
        raise InputError(f"Cannot read {path}: {error}. Write it with numpy.save, from a plain array.") from error


def as_finite(given: ArrayLike, name: str, dimensions: int) -> Floats:
    """A float32 copy with at least that many dimensions."""
    try:
        with np.errstate(over="ignore"):
            array = np.array(np.asarray(given), np.float32, ndmin=dimensions, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name.capitalize()} are an array of numbers, not {type(given).__name__}.") from error
    if not np.isfinite(array).all():
        raise InputError(f"The {name} hold NaN or infinity.")
    return array
