"""Process-wide switches. Libraries read them on import, and the user's own settings always win."""

import ctypes
import os
import platform
import sys

SWITCHES = {
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head node can post one report even with the statistics off. No client has this scheme, so nothing connects.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
}

# glibc's variable: (its number in mallopt, bytes).
ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**30),
    "MALLOC_TOP_PAD_": (-2, 2**26),
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**30),
}


def keep_private() -> None:
    """Turn off every library's telemetry, here and in child processes."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)


def tune_allocator() -> None:
    """Keep freed memory for reuse. By default glibc returns each large tensor to the kernel, which halves CPU speed."""
    if platform.libc_ver()[0] == "glibc":
        for name, (option, size) in ALLOCATOR.items():
            if name not in os.environ:
                ctypes.CDLL(None).mallopt(option, size)


def prepare_worker(threads: int) -> None:
    tune_allocator()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
