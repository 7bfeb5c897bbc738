"""One thread runs the engine, in order of arrival, since one run already uses every core."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from inference.result import Result
from inference.server.problems import RETRY


@dataclass(eq=False)
class Job:
    """Waiting jobs with the same `key` run as one call, with all their seeds."""

    run: Callable[[list[int]], Result]
    seeds: Sequence[int] = ()
    key: Hashable = field(default_factory=object)
    future: Future[Result] = field(default_factory=Future)


class Worker:
    def __init__(self, batch_size: Callable[[], int], wait_seconds: float) -> None:
        self._batch_size, self._wait_seconds = batch_size, wait_seconds
        self._waiting: list[Job] = []
        self._lock = threading.Lock()
        # Its thread starts with the first job, so an app that has only been built can be forked.
        self._thread = ThreadPoolExecutor(1, "engine")
        self._is_due = False

    async def do(self, job: Job, request: Request) -> Result:
        """A job that has not begun is dropped when its client leaves, or when it has waited too long."""
        with self._lock:
            self._waiting.append(job)
            if not self._is_due:
                self._is_due = True
                self._thread.submit(self._drain)
        done, left = asyncio.wrap_future(job.future), asyncio.ensure_future(request.receive())
        try:
            either: list[asyncio.Future[Any]] = [done, left]
            await asyncio.wait(either, timeout=self._wait_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            left.cancel()
            with self._lock:
                if is_dropped := job in self._waiting:
                    self._waiting.remove(job)
        if is_dropped:
            raise HTTPException(503, f"The request waited {self._wait_seconds} s for its turn. Try again.", RETRY)
        return await done

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._is_due = False
                    return
                jobs = [self._waiting.pop(0)]
            try:
                jobs += self._mates(jobs[0])
                whole = jobs[0].run([seed for job in jobs for seed in job.seeds])
                parts, start = [], 0
                for job in jobs:
                    parts.append(whole[start : (start := start + len(job.seeds))] if len(jobs) > 1 else whole)
            except Exception as error:  # whether a query can be met does not depend on the seeds
                for job in jobs:
                    if job.future.set_running_or_notify_cancel():
                        job.future.set_exception(error)
            else:
                for job, part in zip(jobs, parts, strict=True):
                    if job.future.set_running_or_notify_cancel():
                        job.future.set_result(part)

    def _mates(self, first: Job) -> list[Job]:
        mates, room = [], self._batch_size() - len(first.seeds)
        with self._lock:
            for job in [job for job in self._waiting if job.key == first.key]:
                if len(job.seeds) <= room:
                    room -= len(job.seeds)
                    mates.append(job)
                    self._waiting.remove(job)
        return mates
