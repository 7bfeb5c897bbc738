"""The API's routes."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from inference.engine import Engine
from inference.server import jobs, states
from inference.server.admission import Admission
from inference.server.limits import OPTION_BYTES, Limits
from inference.server.schemas import ComposeRequest, Description, EditRequest, Health, Pictures, Problem
from inference.server.worker import Job, Worker

REFUSALS: dict[int | str, dict[str, Any]] = {
    413: {"model": Problem, "description": "The body or the image is too large."},
    422: {"model": Problem, "description": "A field, the query or the image cannot be used, or the query not be met."},
    429: {"model": Problem, "description": "The queue is full."},
    "4XX": {"model": Problem, "description": "No token, another site's page, or a body that is late or not JSON."},
    503: {"model": Problem, "description": "The request waited too long for its turn."},
}


def description(engine: Engine, limits: Limits) -> Description:
    picture = engine.manifest.generator.preprocessing
    limits = replace(limits, images=limits.images_of(picture.size))
    return Description(attributes=dict(engine.attributes), size=picture.size, channels=picture.channels, limits=limits)


def routes(engine: Engine, limits: Limits) -> APIRouter:
    router, admission, described = APIRouter(), Admission(limits), description(engine, limits)
    worker = Worker(partial(jobs.batch_size, engine), limits)

    def queued(path: str, largest: int) -> Callable[[Any], None]:
        class Queued(APIRoute):
            """FastAPI would read a whole body before any dependency could refuse it."""

            def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
                handle = super().get_route_handler()

                async def admitted(request: Request) -> Response:
                    with admission.place(request):
                        return await handle(await admission.received(request, largest))

                return admitted

        options: dict[str, Any] = {"methods": ["POST"], "response_model": Pictures, "responses": REFUSALS}
        return partial(router.add_api_route, path, route_class_override=Queued, **options)

    async def answer(job: Job, request: Request, include_states: bool) -> Response:
        result = await worker.do(job, request)
        return Response(await asyncio.to_thread(jobs.answer, result, include_states), media_type="application/json")

    @router.get("/health")
    async def health() -> Health:
        """Answers however busy the engine is, and needs no token."""
        return Health(queued=len(admission))

    @router.get("/v1/attributes", responses={"4XX": REFUSALS["4XX"]})
    async def attributes() -> Description:
        """What queries can name, and this server's limits."""
        return described

    Limited = ComposeRequest.within(limits, described.size)

    @queued("/v1/compose", OPTION_BYTES)
    async def compose(body: Limited, request: Request) -> Response:  # type: ignore[valid-type]
        """New images that meet a query. An image depends on the options and its own seed alone."""
        return await answer(jobs.compose(engine, limits, body), request, body.include_states)  # type: ignore[attr-defined]

    # Base64 takes four bytes for three, and may have line breaks.
    @queued("/v1/edit", int(1.42 * (limits.upload_bytes + states.largest(engine.manifest.generator))) + OPTION_BYTES)
    async def edit(body: EditRequest, request: Request) -> Response:
        """Change one image as little as makes the query true. To chain edits, send the last answer's state."""
        return await answer(jobs.edit(engine, limits, body), request, body.include_states)

    return router
