"""Holds a fork back while another thread is inside a runtime. The child would inherit its locks held, for ever."""

import logging  # noqa: F401  # calls in flight may log, so its hook, which locks it, has to run after ours
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Both waits end: a call may need a lock that the forking thread holds, and another library's threads may never rest.
SECONDS_FOR_CALLS, SECONDS_TO_SETTLE = 60.0, 1.0


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.inside: list[int] = []  # a thread once for each call
        self.forking, self.used = 0, False


_gate = _Gate()


@contextmanager
def held_back() -> Iterator[None]:
    gate, me = _gate, threading.get_ident()
    with gate.changed:
        gate.changed.wait_for(lambda: not gate.forking or me in gate.inside)
        gate.inside.append(me)
        gate.used = True
    try:
        yield
    finally:
        with gate.changed:
            gate.inside.remove(me)
            gate.changed.notify_all()


def _close() -> None:
    with _gate.changed:
        _gate.forking += 1
        _gate.changed.wait_for(lambda: set(_gate.inside) <= {threading.get_ident()}, SECONDS_FOR_CALLS)
    # After a run, OpenVINO's workers take a lock of their pool on their way to sleep. One that wakes another can
    # slip through a single look.
    deadline = time.monotonic() + SECONDS_TO_SETTLE
    while _gate.used and (_native_threads_run() or _native_threads_run()) and time.monotonic() < deadline:
        time.sleep(0.001)


def _native_threads_run() -> bool:
    pythons = {str(thread.native_id) for thread in threading.enumerate()}
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has ended
            if task.name not in pythons and (task / "stat").read_bytes().rpartition(b") ")[2][:1] in b"RD":
                return True
    return False


def _open() -> None:
    with _gate.changed:
        _gate.forking -= 1
        _gate.changed.notify_all()


def _forget() -> None:
    global _gate
    _gate = _Gate()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close, after_in_parent=_open, after_in_child=_forget)
