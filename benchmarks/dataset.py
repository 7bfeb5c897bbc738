"""`lcg dataset` beside `lcg compose` to a folder: python -m benchmarks.dataset BUNDLE A,B QUERY N"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import cli_megabytes, medians


def main(bundle: str, balance: str, query: str, count: int) -> None:
    commands = {
        "compose": ["compose", bundle, query, "-n", count],
        "dataset": ["dataset", bundle, "--balance", balance, "-n", count],
    }
    peaks: dict[str, float] = {}

    def timed(name: str, *more: object) -> float:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            peaks[name] = cli_megabytes(*commands[name], *more, "--seed", 0, "-o", Path(folder, "out"))
            return time.perf_counter() - start

    times = medians(lambda: timed("compose"), lambda: timed("dataset"), warm=False)
    for name, seconds in zip(commands, times, strict=True):
        print(f"{name}, {count:,} images: {seconds:.1f} s ({seconds / times[0]:.2f}), {peaks[name]:.0f} MB")
    print(f"dataset, {10 * count:,} images: {timed('dataset', '-n', 10 * count):.1f} s, {peaks['dataset']:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
