"""The parts, put together."""

import os
from collections.abc import Collection
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from inference.engine import Engine
from inference.errors import InputError
from inference.server import api, problems
from inference.server.access import Access
from inference.server.limits import Limits


def create_app(
    engine: Engine,
    *,
    token: str | None = None,
    hosts: Collection[str] = (),
    limits: Limits | None = None,
    playground: bool = True,
    engine_code: str = 'Engine("outputs/bundle")',
) -> FastAPI:
    """An ASGI app that keeps nothing between requests, so any number of processes can serve it side by side.

    `token` defaults to LCG_TOKEN. Without one, the app answers to addresses, localhost and the names in `hosts`.
    `engine_code` is how the playground's Python makes this engine.
    """
    limits, token = limits or Limits(), os.environ.get("LCG_TOKEN") if token is None else token
    if token is not None and not (token and token.isascii() and token.isprintable() and token == token.strip()):
        raise InputError("The token is empty, has spaces at an end, or is not plain ASCII. Set another, or none.")
    app: FastAPI = FastAPIOffline(
        title="latent-guidance",
        summary="Compose and edit images to order.",
        version=version("latent-guidance"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},  # or the page would send its address to swagger.io
        exception_handlers=dict.fromkeys(problems.KINDS, problems.handle),
    )
    # This only puts the token in the schema. `Access` checks it, for every route.
    documented = [Depends(HTTPBearer(auto_error=False))] if token else []
    app.include_router(api.routes(engine, limits), dependencies=documented)
    if playground:
        from inference.server.playground import routes  # Dash is slow to import

        is_slow = engine.manifest.generator.kind == "diffae"
        app.include_router(routes(api.description(engine, limits), engine_code, is_slow))
    app.add_middleware(Access, token=token, hosts=[hosts] if isinstance(hosts, str) else hosts)
    return app
