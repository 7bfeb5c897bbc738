"""Waiting for other processes, with patience enough for a busy machine."""

import time
from contextlib import suppress

import psutil

PATIENCE = 180  # seconds, after which something counts as hung


def wait_until(condition, seconds=PATIENCE):
    """Returns the condition's first true value."""
    started = time.monotonic()
    while not (value := condition()):
        assert (waited := time.monotonic() - started) < seconds
        time.sleep(min(0.01 + waited / 20, 0.2))
    return value


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
