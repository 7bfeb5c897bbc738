"""The playground: a Dash page whose callbacks all run in the browser, as a client of the API.

Dash builds the page once, and never sees a request. So the page adds only a fixed list of files to what the server
answers, and shares the API's limits, queue and lack of state.
"""

from importlib.resources import files
from pathlib import Path

from dash import ALL, ClientsideFunction, Dash, Input, State
from dash.fingerprint import check_fingerprint
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from inference.server.playground.layout import page
from inference.server.schemas import Description

ASSETS = Path(__file__).with_name("assets")
INDEX = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title><link rel="icon" href="assets/icon.svg">{%css%}</head>
<body>{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}</footer></body>
</html>"""


def _each(role: str, prop: str) -> Input:
    return Input({"role": role, "index": ALL}, prop)


def _callbacks() -> dict[str, list[Input | State]]:
    """The functions of assets/, and what each is given."""
    query = State("query", "value")
    return {
        "start": [Input("model", "data")],
        "want": [_each("want", "value"), query],
        "compose": [Input("compose", "n_clicks"), Input("query", "n_submit"), query],
        "settings": [Input("count", "value"), Input("seed", "value"), Input("scale", "value"), query],
        "shuffle": [Input("shuffle", "n_clicks")],
        "pick": [_each("card", "n_clicks")],
        "upload": [Input("upload", "contents"), State("upload", "filename")],
        "align": [Input("align", "value")],
        "set": [_each("set", "value")],
        "apply": [Input("apply", "n_clicks"), Input("change", "n_submit"), State("change", "value")],
        "adjust": [Input("strength", "value"), Input("keep", "value")],
        "undo": [Input("undo", "n_clicks")],
        "download": [Input("download", "n_clicks")],
        "mode": [Input("mode", "value")],
    }


def routes(model: Description, engine_code: str, is_slow: bool) -> APIRouter:
    dash = Dash(
        __name__,
        title="latent-guidance",
        update_title=None,
        index_string=INDEX,
        assets_folder=str(ASSETS),
        include_pages_meta=False,
        add_log_handler=False,
        shared_storage=None,
    )
    dash.init_app(requests_pathname_prefix="./")  # so that the page works under any prefix
    dash.layout = page(model, engine_code, is_slow)
    for name, given in _callbacks().items():
        dash.clientside_callback(ClientsideFunction("playground", name), *given, prevent_initial_call=name != "start")

    router, client = APIRouter(include_in_schema=False), dash.server.test_client()
    for path in ("/", "/_dash-layout", "/_dash-dependencies", *(f"/assets/{file.name}" for file in ASSETS.iterdir())):
        with client.get(path) as built:
            _add(router, path, built.data, built.content_type)
    scripts = {path: str(files("dash") / path) for path in dash.registered_paths["dash"] if path.endswith(".js")}

    @router.get("/_dash-component-suites/dash/{name:path}")
    async def script(name: str) -> Response:
        if (file := scripts.get(check_fingerprint(name)[0])) is None:
            raise HTTPException(404)
        return FileResponse(file, media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})

    return router


def _add(router: APIRouter, path: str, content: bytes, kind: str) -> None:
    @router.get(path)
    async def built() -> Response:
        return Response(content, headers={"Content-Type": kind, "Cache-Control": "no-cache"})
