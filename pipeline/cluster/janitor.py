"""Cleans up after a stage that was killed. As a script, it waits until its input closes with the stage."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def scratch(prefix: str, parent: str | None = None) -> Iterator[tuple[str, Callable[[int], object]]]:
    """A temporary folder that goes even after SIGKILL, and a function to name each process that must end with it."""
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [sys.executable, "-P", __file__, folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of a signal to the stage's group
        ) as janitor,
    ):
        yield folder, lambda pid: janitor.stdin and janitor.stdin.write(b"%d\n" % pid)


def family(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    for process in list(found):
        with suppress(psutil.NoSuchProcess):
            found.update(process.children(recursive=True))
    return found


def kill(processes: set[psutil.Process]) -> None:
    """With their descendants. They are stopped first, or one could start another meanwhile."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    for process in family(processes):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def main(folder: str) -> None:
    named = set()
    for line in sys.stdin:
        with suppress(psutil.NoSuchProcess):
            named.add(psutil.Process(int(line)))  # at once, since the number may later be another's
    kill(named)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
