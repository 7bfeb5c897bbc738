"""What every stage script does around its own work."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from inference.errors import LatentGuidanceError
from pipeline.environment import tune_allocator
from pipeline.params import Params, load
from pipeline.tracking import Tracker

__all__ = ["Tracker", "clean_exit", "run"]


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised so that it unwinds as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated(number)


def _leave(message: str, code: int) -> NoReturn:
    """Everything is cleaned up by now. A thread may still wait inside Ray, and would crash a normal exit."""
    print(message, file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(code)


@contextmanager
def clean_exit(name: str) -> Iterator[None]:
    """End with a message and an exit code, not a traceback, when the cause is the user's."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    try:
        yield
    except LatentGuidanceError as error:
        _leave(f"{name}: {error}", 1)
    except KeyboardInterrupt as stop:
        number = stop.args[0] if isinstance(stop, Terminated) else signal.SIGINT
        _leave(f"{name}: stopped. `dvc repro` starts again at this stage.", 128 + number)


def run(name: str, main: Callable[[Params, Tracker], None]) -> None:
    with clean_exit(name):
        params = load()
        tune_allocator()
        with Tracker(name, params) as log:
            main(params, log)
