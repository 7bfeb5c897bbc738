"""Start a private Ray, or join a given one, and leave nothing behind."""

import logging
import os
import re
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from inference.errors import InputError, needs
from pipeline import background, imports, services
from pipeline.cluster import janitor
from pipeline.cluster.nodes import SECONDS_FOR_CORES

DEFAULTS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # a submitted job may have a working_dir of its own
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(SECONDS_FOR_CORES),  # after which the stage asks for what is free
}
SECONDS_TO_JOIN = 30
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# Ray adds about 65 characters, and the path of a Unix socket has at most 103.
LONGEST_TEMP_FOLDER = 24
# One for the process, since Ray caches the first that it reads.
TOKEN = secrets.token_hex(32)


@contextmanager
def private_settings() -> Iterator[None]:
    """To be entered before Ray's first import."""
    settings = {
        "GLOO_SOCKET_IFNAME": LOOPBACK,
        "NCCL_SOCKET_IFNAME": LOOPBACK,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": TOKEN,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with patch.dict(os.environ, settings):
        yield


@contextmanager
def private(cpus: int, gpus: int, threads: int) -> Iterator[None]:
    """A cluster of this machine alone, on loopback, with its own temporary folder and HOME."""
    from ray._private import ray_constants
    from ray._private.node import Node

    parent = tempfile.gettempdir()
    with ExitStack() as stack:
        short = len(os.fsencode(parent)) <= LONGEST_TEMP_FOLDER
        home, watch = stack.enter_context(janitor.scratch("lcg-", parent if short else "/tmp"))
        # Without this file, a head node asks cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {
            "HOME": home,
            "OMP_NUM_THREADS": str(threads),
            "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_TMPDIR": home,
        }
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # if Ray was imported earlier
        others = set(psutil.Process().children())
        ours: set[psutil.Process] = set()
        stack.callback(_stop, ours)
        # The dashboard's head, the autoscaler and the log monitor take seconds to start, and have no switch.
        for unused in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(patch.object(Node, unused))
        stack.enter_context(_settings())
        try:
            with patch.dict(os.environ, inherited):
                _init(
                    "local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    _temp_dir=home,
                    _system_config={"enable_metrics_collection": False, "task_events_report_interval_ms": 0},
                )
        finally:
            ours.update(set(psutil.Process().children()) - others)
        for process in janitor.family(ours):  # Ray's agents would outlive a killed stage by two minutes
            watch(process.pid)
        yield


@contextmanager
def joined(address: str) -> Iterator[None]:
    """A running cluster, which is left running. Its workers get this very code, whatever they have installed."""
    services.require_cluster(address)
    import ray
    from ray.exceptions import AuthenticationError

    with ExitStack() as stack:
        stack.enter_context(_settings())
        code, _ = stack.enter_context(janitor.scratch("lcg-code-"))
        for package in imports.PACKAGES:
            shutil.copytree(imports.ROOT / package, Path(code, package), ignore=shutil.ignore_patterns("__pycache__"))
        handler = signal.getsignal(signal.SIGTERM)
        try:
            background.within(SECONDS_TO_JOIN, lambda: ray.init(address, runtime_env={"working_dir": code}, **QUIET))
        except (OSError, ValueError, RuntimeError, AuthenticationError) as error:
            raise services.cannot_join(address, error) from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # in place of Ray's, which prints a stack trace
        stack.callback(_stop, set())
        try:
            yield
        except Exception as error:
            if missing := re.search(r"Traceback(?s:.*)No module named '([\w.]+)'", str(error)):
                raise InputError(f"A worker cannot import {missing[1]}. Each node needs {needs('pipeline')}.") from None
            raise


def _settings() -> Any:
    return patch.dict(os.environ, DEFAULTS | dict(os.environ))


def _init(address: str, **options: Any) -> None:
    import ray

    # Ray answers SIGTERM with SystemExit. A stage's own handler, which also says what happened, goes back in.
    ours = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, **QUIET, **options)
    except SystemExit as stop:
        if stop.code == signal.SIGTERM and callable(ours):
            ours(signal.SIGTERM, None)
        raise
    finally:
        if callable(ours):
            signal.signal(signal.SIGTERM, ours)


def _stop(started: set[psutil.Process]) -> None:
    """Disconnect, and end what we started. A second Ctrl-C must not cut this short."""
    import ray

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        family = janitor.family(started)
        try:
            ray.shutdown()
        finally:
            janitor.kill(family)
