"""Calls that may never return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def start(work: Callable[[], T]) -> Future[T]:
    """On a thread that, unlike an executor's, does not hold up the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, work: Callable[[], T]) -> T:
    """For clients that retry for minutes, and have no setting against it."""
    if not wait([future := start(work)], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} s")
    return future.result()
