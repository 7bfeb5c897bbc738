"""The HTTP API and the playground, as one ASGI app. See docs/serving.md."""

from typing import TYPE_CHECKING, Any

from inference.server.limits import Limits

if TYPE_CHECKING:
    from inference.server.app import create_app

__all__ = ["Limits", "create_app"]


def __getattr__(name: str) -> Any:
    # Imported late, so that `lcg` can describe its options without the `serve` extra.
    if name == "create_app":
        from inference.server.app import create_app

        return create_app
    raise AttributeError(f"module 'inference.server' has no attribute {name!r}")
