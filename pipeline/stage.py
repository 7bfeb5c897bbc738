"""What every stage script does around its own work."""

import ctypes
import errno
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from inference.errors import LatentGuidanceError
from pipeline import services
from pipeline.environment import tune_allocator
from pipeline.params import Params, load
from pipeline.tracking import Tracker

__all__ = ["Tracker", "clean_exit", "run"]

PR_SET_PDEATHSIG = 1


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised so that it unwinds as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated(number)


def _end_with_dvc() -> None:
    """A stage that outlived a killed DVC would hold the cores, and write beside the next one."""
    if sys.platform == "linux" and {"DVC_STAGE", "LCG_DVC_PID"} <= os.environ.keys():
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        if int(os.environ["LCG_DVC_PID"]) not in (parent.pid for parent in psutil.Process().parents()):
            raise Terminated(signal.SIGTERM)  # it died during the stage's imports


def _leave(message: str, code: int) -> NoReturn:
    """Everything is cleaned up by now. A thread may still wait inside Ray, and would crash a normal exit."""
    with suppress(OSError):  # the terminal may be gone, or the log's disk full
        print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
    os._exit(code)


def _disk_is_full(error: Exception) -> bool:
    """NumPy, safetensors and SQLite each say so in a way of their own."""
    phrases = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full"
    return any(phrase in str(error) for phrase in phrases) or shutil.disk_usage(".").free == 0


@contextmanager
def clean_exit(name: str) -> Iterator[None]:
    """End with a message and an exit code, not a traceback, when the cause is the user's."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    try:
        _end_with_dvc()
        yield
    except Exception as error:
        if _disk_is_full(error):
            _leave(f"{name}: the disk is full ({error}). Free some space, and `dvc repro` goes on from here.", 1)
        if isinstance(error, LatentGuidanceError):
            _leave(f"{name}: {error}", 1)
        raise
    except KeyboardInterrupt as stop:
        number = stop.args[0] if isinstance(stop, Terminated) else signal.SIGINT
        _leave(f"{name}: stopped. `dvc repro` goes on from here.", 128 + number)


def run(name: str, main: Callable[[Params, Tracker], None]) -> None:
    with clean_exit(name):
        params = load()
        services.require_cluster(services.cluster_address(params.cluster))
        services.require_tracking_server()
        tune_allocator()
        with Tracker(name, params) as log:
            main(params, log)
