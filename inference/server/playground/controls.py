"""An attribute's controls: one for asking, and one for editing."""

import math
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from inference.attribute import Attribute
from inference.syntax import quote

# More classes than this go in a list that can be searched.
MAX_CHIPS = 12


def describe(attribute: Attribute) -> dict[str, Any]:
    """What the page's scripts know of it. `spelt` and `spellings` are its name and classes as a query has them."""
    known = {"name": attribute.name, "spelt": quote(attribute.name), "kind": attribute.kind}
    if attribute.range is None:
        spellings = [quote(name, as_class=True) for name in attribute.classes]
        return known | {"classes": attribute.classes, "spellings": spellings}
    low, high = attribute.range
    digits = -math.floor(math.log10((high - low or 1) / 50))  # 50 to 500 steps, each a power of ten
    step = 10.0**-digits
    ends = {"low": round(math.floor(low / step) * step, digits), "high": round(math.ceil(high / step) * step, digits)}
    return known | ends | {"step": step, "digits": max(0, digits), "tolerance": attribute.tolerance}


def chips(kind: Any, id: Any, labels: Any, value: Any, style: str = "chips") -> Component:
    """Their values are the labels' positions."""
    options = [{"label": label, "value": index} for index, label in enumerate(labels)]
    if len(options) > MAX_CHIPS:
        return dcc.Dropdown(id=id, options=options, value=value, multi=kind is dcc.Checklist, placeholder="any")
    return kind(id=id, options=options, value=value, className=style)


def labelled(name: str, control: Component, hint: str | None = None) -> Component:
    label = html.Div(name, className="name", title=hint)
    return html.Div([label, control], className="control", role="group", **{"aria-label": name})  # type: ignore[arg-type]


def _scale(attribute: Attribute) -> dict[str, Any]:
    known = describe(attribute)
    return {"min": known["low"], "max": known["high"], "step": known["step"], "marks": None}


def asking(attribute: Attribute, index: int) -> Component:
    id = {"role": "want", "index": index}
    control: Component
    if attribute.kind == "continuous":
        scale = _scale(attribute)
        control = dcc.RangeSlider(id=id, value=[scale["min"], scale["max"]], allowCross=False, **scale)
    elif attribute.kind == "binary":
        control = chips(dcc.RadioItems, id, ("no", "yes", "any"), 2, "switch")
    else:
        control = chips(dcc.Checklist, id, attribute.classes, [])
    return labelled(attribute.name, control, attribute.scores)


def editing(attribute: Attribute, index: int) -> Component:
    id = {"role": "set", "index": index}
    control: Component
    if attribute.kind == "continuous":
        scale = _scale(attribute)
        control = dcc.Slider(id=id, value=scale["min"], **scale)
    else:
        control = chips(dcc.RadioItems, id, attribute.classes, 0, "switch" if attribute.kind == "binary" else "chips")
    return labelled(attribute.name, control, attribute.scores)
