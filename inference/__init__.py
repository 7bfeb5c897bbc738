"""Compose and edit images to order, without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from inference.errors import BundleError, ImageError, InputError, LatentGuidanceError, QueryError, UnsatisfiableError

if TYPE_CHECKING:
    from inference.attribute import Attribute
    from inference.engine import Engine
    from inference.result import Result

__all__ = [
    "Attribute",
    "BundleError",
    "Engine",
    "ImageError",
    "InputError",
    "LatentGuidanceError",
    "QueryError",
    "Result",
    "UnsatisfiableError",
]


def __getattr__(name: str) -> Any:
    # Imported late, so that a training stage that only needs the errors does not depend on the whole engine.
    if name in ("Attribute", "Engine", "Result"):
        return getattr(import_module(f"inference.{name.lower()}"), name)
    raise AttributeError(f"module 'inference' has no attribute {name!r}")
