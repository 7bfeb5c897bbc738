"""A way to stop a long call of the engine from outside its thread. Python cannot do that safely at just any point."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)


@contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[None]:
    """In this block and thread, the engine calls `check` between its steps, and stops with whatever that raises."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def stopping_point() -> None:
    _check.get()()
