"""What every stage script does around its own work."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inference.errors import LatentGuidanceError
from pipeline.environment import tune_allocator
from pipeline.params import Params, load
from pipeline.tracking import Tracker

__all__ = ["Tracker", "clean_exit", "run"]


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised so that it unwinds as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated(number)


@contextmanager
def clean_exit(name: str) -> Iterator[None]:
    """End with a message and an exit code, not a traceback, when the cause is the user's."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    try:
        yield
    except LatentGuidanceError as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt as stop:
        print(f"{name}: stopped. `dvc repro` starts again at this stage.", file=sys.stderr)
        sys.exit(128 + (stop.args[0] if isinstance(stop, Terminated) else signal.SIGINT))


def run(name: str, main: Callable[[Params, Tracker], None]) -> None:
    with clean_exit(name):
        params = load()
        tune_allocator()
        with Tracker(name, params) as log:
            main(params, log)
