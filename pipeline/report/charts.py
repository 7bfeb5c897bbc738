"""Charts as inline SVG that takes its colours and font from the page, so that one drawing suits light and dark."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

Row = Mapping[str, Any]
# Matplotlib accepts only real colours. It draws with these, which then become the style sheet's variables.
COLOURS = {name: f"#00000{i}" for i, name in enumerate(("muted", "rule", "m0", "m1", "m2", "m3"), 1)}
METHODS = ("tilted", "lcg-diffusion", "lcg-linear", "interfacegan")
MARKERS, GLYPHS = "os^D", "●■▲◆"
LABELS = {
    "scale": "Guidance scale",
    "accuracy": "All terms hold",
    "term_accuracy": "Each term holds",
    "recall": "Recall",
    "success": "Success",
    "oracle_distance": "Distance to the oracle",
    "real_distance": "Distance to real images",
    "identity_distance": "Identity distance",
    "side_effects": "Side effects",
}
SHARES = ("accuracy", "term_accuracy", "recall", "success")
WIDE = 15  # values that span more than this ratio would flatten the best curve on a linear axis
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": COLOURS["rule"],
    "axes.labelcolor": COLOURS["muted"],
    "grid.color": COLOURS["rule"],
    "lines.markersize": 4.5,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.color": COLOURS["muted"] for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
}


def slot(method: str) -> int:
    """Which colour and marker a method has, in every chart and legend."""
    return METHODS.index(method) if method in METHODS else len(METHODS) - 1


@contextmanager
def _axes(x: str, y: str) -> Iterator[Axes]:
    # The defaults come first so that a matplotlibrc changes nothing, and the salt makes ids repeatable.
    with style.context(["default", STYLE | {"svg.hashsalt": f"{x} {y}"}]):
        axes = Figure((4, 2.8)).add_axes((0.14, 0.17, 0.82, 0.79))
        axes.set_xlabel(LABELS[x])
        for axis, key in ((axes.xaxis, x), (axes.yaxis, y)):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(PercentFormatter(1) if key in SHARES else "{x:g}")
        yield axes


def _plot(axes: Axes, method: str, rows: Sequence[Row], x: str, y: str, line: str) -> None:
    points = np.array([(row[x], row[y]) for row in rows], float).reshape(-1, 2)
    colour, fill = COLOURS[f"m{slot(method)}"], "none" if line == "--" else "full"
    axes.plot(*points.T, color=colour, marker=MARKERS[slot(method)], linestyle=line, fillstyle=fill, clip_on=False)


def _svg(axes: Axes, x: str, y: str) -> Markup:
    low, high = axes.dataLim.intervaly
    if y not in SHARES and 0 < WIDE * low < high:
        axes.set_yscale("log")
        axes.set_ylabel("Logarithmic scale")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.set_ylim(0, 1 if y in SHARES else None)
    if x in SHARES:
        axes.set_xlim(max(0, axes.get_xlim()[0]), 1)
    file = io.StringIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(file, format="svg", transparent=True)
    drawing = file.getvalue().partition("</defs>")[2]  # past the prologue, the date and a style sheet for `*`
    drawing = re.sub(r'(?<=<g) id="[^"]*"|font-family: [^;"]*;?', "", drawing)  # groups' ids recur in every chart
    for name, colour in COLOURS.items():
        drawing = drawing.replace(colour, f"var(--{name})")
    width, height = axes.figure.get_size_inches() * 72
    label = f"{LABELS[y]} against {LABELS[x].lower()}"
    return Markup(f'<svg role="img" aria-label="{label}" viewBox="0 0 {width:g} {height:g}">{drawing}')


def _of(curves: Sequence[Row], queries: str) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in curves:
        if row["queries"] == queries:
            rows.setdefault(row["method"], []).append(row)
    return rows


def over_scale(curves: Sequence[Row], y: str) -> Markup:
    """Solid for plain queries, dashed for those with negation."""
    with _axes("scale", y) as axes:
        for queries, line in (("plain", "-"), ("negated", "--")):
            for method, rows in _of(curves, queries).items():
                _plot(axes, method, rows, "scale", y, line)
        axes.set_xscale("symlog", base=2, linthresh=1)
        ticks = sorted({row["scale"] for row in curves if not row["scale"] or np.log2(row["scale"]).is_integer()})
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        return _svg(axes, "scale", y)


def against_accuracy(curves: Sequence[Row], oracle: Row, y: str) -> Markup:
    with _axes("accuracy", y) as axes:
        for method, rows in _of(curves, "all").items():
            _plot(axes, method, rows, "accuracy", y, "-")
        if oracle[y] is not None:
            axes.axhline(oracle[y], color=COLOURS["muted"], linestyle=":")
        return _svg(axes, "accuracy", y)


def against_success(curves: Mapping[str, Sequence[Row]], y: str) -> Markup:
    """Points without lines, since a method's settings vary more than one option."""
    with _axes("success", y) as axes:
        for method, rows in curves.items():
            _plot(axes, method, rows, "success", y, "none")
        return _svg(axes, "success", y)
