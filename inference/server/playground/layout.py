"""The page. Dash renders every string as text, so a bundle's names cannot become markup."""

from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from inference.attribute import Attribute
from inference.server.playground import controls
from inference.server.playground.controls import chips, labelled
from inference.server.schemas import Description

# Of the gallery at first: 12 images up to 256², and one at 1024².
GALLERY_IMAGES, GALLERY_PIXELS = 12, 12 * 256**2


def page(model: Description, engine_code: str, is_slow: bool) -> Component:
    usable = [attribute for attribute in model.attributes.values() if attribute.usable]
    count = 1 if is_slow else max(1, min(GALLERY_IMAGES, GALLERY_PIXELS // model.size**2, model.limits.images))
    known = {
        "attributes": list(map(controls.describe, usable)),
        "engine": engine_code,
        "count": count,
        "size": model.size,
        "colour": model.channels == 3,
        "uploadBytes": model.limits.upload_bytes,
    }
    header = [
        html.H1("latent-guidance"),
        html.Span(f"{model.size} × {model.size}", className="quiet"),
        chips(dcc.RadioItems, "mode", ("Compose", "Edit"), 0, "switch"),
        dcc.Upload(html.Button("Upload a picture"), id="upload", className_active="over", style_active={}),
        html.A("API", href="docs", target="_blank"),
    ]
    return html.Div(
        [
            html.Header(header),
            _composing(model, usable, count),
            _editing(model, usable),
            dcc.Store(id="model", data=known),
            dcc.Download(id="file"),
        ]
    )


def _composing(model: Description, usable: list[Attribute], count: int) -> Component:
    side = [controls.asking(attribute, index) for index, attribute in enumerate(usable)]
    if missing := [name for name, attribute in model.attributes.items() if not attribute.usable]:
        side.append(html.P(f"Not learnt: {', '.join(missing)}", className="quiet"))
    seed = dcc.Input(id="seed", value="0", inputMode="numeric", debounce=True)
    side += [
        html.H2("Drawing"),
        labelled("images", _slider("count", 1, model.limits.images, 1, count)),
        labelled("guidance", _slider("scale", 0, 4, 0.1, 1), "Higher is surer and less varied"),
        labelled("seed", html.Div([seed, html.Button("Shuffle", id="shuffle")], className="row")),
    ]
    bar = _query_bar("query", "compose", "Compose", "Anything. Use the controls, or type a query")
    hint = html.P("Click an image to edit it. Beneath each is what the classifiers read in it.", className="quiet")
    main = [bar, _error("compose"), html.Div(id="gallery"), hint, _code("compose")]
    return _view("composing", side, main, hidden=False)


def _editing(model: Description, usable: list[Attribute]) -> Component:
    side = [controls.editing(attribute, index) for index, attribute in enumerate(usable)]
    keep = chips(dcc.Checklist, "keep", [attribute.name for attribute in usable], [])
    side += [
        html.H2("The last edit"),
        labelled("strength", _slider("strength", 0, 2, 0.1, 1), "0 changes nothing, 1 is plain, 2 exaggerates"),
        labelled("hold exactly", keep),
        html.Div(chips(dcc.Checklist, "align", ["find the face in the photo"], []), id="aligning", hidden=True),
    ]
    actions = [
        html.Ol(id="steps"),
        html.Button("Undo", id="undo", disabled=True),
        html.Button("Download", id="download", disabled=True),
    ]
    main = [
        _query_bar("change", "apply", "Apply", "Move a control, or type what should become true"),
        _error("edit"),
        html.Div(html.P("Click a composed image, or upload a picture.", className="empty"), id="pair"),
        html.Div(actions, className="row"),
        _code("edit"),
    ]
    return _view("editing", side, main, hidden=True)


def _view(id: str, side: list[Component], main: list[Any], hidden: bool) -> Component:
    parts = [html.Aside([html.H2("Attributes"), *side]), html.Section(main)]
    return html.Div(parts, id=id, className="view", hidden=hidden)


def _slider(id: str, low: float, high: float, step: float, value: float) -> Component:
    return dcc.Slider(id=id, min=low, max=high, step=step, value=value, marks=None)


def _query_bar(id: str, button: str, action: str, placeholder: str) -> Component:
    box = dcc.Input(id=id, value="", placeholder=placeholder, autoComplete="off", spellCheck=False)
    return html.Div([box, html.Button(action, id=button, className="primary")], className="row query")


def _error(view: str) -> Component:
    return html.Pre(id=f"{view}-error", className="error", role="alert")


def _code(view: str) -> Component:
    copy = dcc.Clipboard(target_id=f"{view}-code", title="Copy")
    return html.Div([html.H2("The same in Python"), copy, html.Pre(id=f"{view}-code")], className="code")
