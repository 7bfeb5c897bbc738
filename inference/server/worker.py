"""One thread runs the engine, in order of arrival, since one run already uses every core."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from inference.errors import InputError
from inference.interruption import interruptible
from inference.result import Result
from inference.server.limits import Limits
from inference.server.problems import RETRY


@dataclass(eq=False)
class Job:
    """Waiting jobs with the same `key` run as one call, with all their seeds."""

    run: Callable[[list[int]], Result]
    seeds: Sequence[int] = ()
    key: Hashable = field(default_factory=object)
    future: Future[Result] = field(default_factory=Future)  # cancelled once nobody waits for it


class Worker:
    def __init__(self, batch_size: Callable[[], int], limits: Limits) -> None:
        self._batch_size, self._limits = batch_size, limits
        self._waiting: list[Job] = []
        self._lock = threading.Lock()
        # Its thread starts with the first job, so an app that has only been built can be forked.
        self._thread = ThreadPoolExecutor(1, "engine")
        self._is_running = False

    async def do(self, job: Job, request: Request) -> Result:
        """The job is dropped when its client leaves, or when it has waited too long to begin."""
        with self._lock:
            self._waiting.append(job)
            if not self._is_running:  # a task for each job would pile up, since one task runs a whole batch
                self._is_running = True
                self._thread.submit(self._run_all)
        either: list[asyncio.Future[Any]] = [asyncio.wrap_future(job.future), asyncio.ensure_future(request.receive())]
        try:
            await asyncio.wait(either, timeout=self._limits.wait_seconds, return_when=asyncio.FIRST_COMPLETED)
            if not self._withdraw(job):
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not either[0].done():
                raise HTTPException(503, f"The request waited {self._limits.wait_seconds} s for its turn.", RETRY)
            result: Result = either[0].result()
            return result
        finally:
            self._withdraw(job)
            for future in either:
                future.cancel()

    def _withdraw(self, job: Job) -> bool:
        with self._lock:
            if is_waiting := job in self._waiting:
                self._waiting.remove(job)
        return is_waiting

    def _run_all(self) -> None:
        while first := self._next():
            self._settle([first])

    def _next(self) -> Job | None:
        with self._lock:
            self._is_running = bool(self._waiting)
            return self._waiting.pop(0) if self._waiting else None

    def _settle(self, jobs: list[Job]) -> None:
        outcomes: list[Any]
        try:
            jobs += self._mates(jobs[0])
            outcomes = self._run(jobs)
        except Exception as error:  # whether a query can be met does not depend on the seeds
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            if job.future.set_running_or_notify_cancel():
                if isinstance(outcome, Exception):
                    job.future.set_exception(outcome)
                else:
                    job.future.set_result(outcome)

    def _mates(self, first: Job) -> list[Job]:
        mates, room = [], self._batch_size() - len(first.seeds)
        with self._lock:
            for job in [job for job in self._waiting if job.key == first.key]:
                if len(job.seeds) <= room:
                    room -= len(job.seeds)
                    mates.append(job)
                    self._waiting.remove(job)
        return mates

    def _run(self, jobs: list[Job]) -> list[Result]:
        seconds, began = self._limits.run_seconds, time.monotonic()

        def check() -> None:
            if time.monotonic() - began > seconds or all(job.future.cancelled() for job in jobs):
                raise InputError(
                    f"The request was stopped at the limit of {seconds} s. Ask for fewer images or steps, shorten the "
                    "query, or start the server with a larger --max-run."
                )

        with interruptible(check):
            whole = jobs[0].run([seed for job in jobs for seed in job.seeds])
        if len(jobs) == 1:
            return [whole]
        start = 0
        return [whole[start : (start := start + len(job.seeds))] for job in jobs]
