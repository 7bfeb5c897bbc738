"""A bounded number of requests, of bounded size. One too many is refused before its body is read."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from inference.server.limits import MAX_JSON_VALUES, Limits
from inference.server.problems import RETRY


class Admission:
    """Used from the event loop alone, so it needs no lock."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._sizes: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._sizes)

    @contextmanager
    def place(self, request: Request) -> Iterator[None]:
        if len(self) >= self.limits.queue:
            raise HTTPException(429, f"The queue is full, with {len(self)} requests. Try again shortly.", RETRY)
        self._sizes[id(request)] = 0
        try:
            yield
        finally:
            del self._sizes[id(request)]

    async def received(self, request: Request, largest: int) -> Request:
        """The request, which holds a place, once its body has arrived within the limits."""
        too_large = HTTPException(413, f"The body is over the limit of {largest:,} bytes. Send less.")
        if int(request.headers.get("content-length", 0)) > largest:
            raise too_large
        # A page of another site cannot send this type without asking first.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "Send the body as JSON, with `Content-Type: application/json`.")
        chunks, values = [], 0
        try:
            async with asyncio.timeout(self.limits.wait_seconds):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    self._sizes[id(request)] += len(chunk)
                    values += sum(map(chunk.count, b",[{"))
                    if self._sizes[id(request)] > largest:
                        raise too_large
                    if values > MAX_JSON_VALUES:
                        raise HTTPException(413, f"The body has over {MAX_JSON_VALUES:,} commas and brackets.")
                    if len(self) > 1 and sum(self._sizes.values()) > self.limits.queue_bytes:
                        raise HTTPException(429, "The queue is full of uploads. Try again shortly.", RETRY)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The body did not arrive within {self.limits.wait_seconds} s.") from None
        return _Received(request, b"".join(chunks))


class _Received(Request):
    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._whole = body

    async def body(self) -> bytes:
        return self._whole
