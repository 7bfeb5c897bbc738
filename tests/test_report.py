import base64
import io
import re
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipeline.report import charts, page, wording, write

AWKWARD = ["<b>x</b>", "$x^$", "笑顔", "ابتسامة", '"><script>x</script>', "items", "{{ 1 }}", "#000001"]
RIVALS = ["lcg-diffusion", "lcg-linear"]


def attribute(**changes):
    scores = {"constant": 0.5, "classifier": 0.9, "judge": 0.95, "judge_on_reconstructions": 0.93}
    described = {"kind": "binary", "model": "mlp", "labelled": 1200, "metric": "accuracy", "usable": True}
    return described | scores | changes


def evaluation(names, size=8, channels=1, real=4.0):
    """Figures and pictures of the evaluation stage's shape. `real` is None when no real image matches a query."""
    images = np.random.default_rng(0).integers(0, 256, (2, size, size, channels), np.uint8)
    methods, query = ["tilted", *RIVALS], " & ".join(names[:3])
    drawn = {"term_accuracy": 0.9, "accuracy": 0.812, "oracle_distance": 3.0, "real_distance": real}
    drawn["recall"] = real and 0.5
    costs = {"identity_distance": 0.2, "real_distance": 7.0, "side_effects": 0.0}
    edit = costs | {"options": {"pull": 1.0}, "success": 0.734, "changes": dict.fromkeys(names, 0.1)}
    edit["classes_kept"] = {names[0]: {"all": 0.9, "compatible": 0.0, "where_compatible": None}}
    versus = {"tilted": 3.0, "rival": 12.0, "rival_least": 9.0}
    figures = {
        "attributes": {name: attribute() for name in names},
        "generator": {"held_out_images": 50, "psnr": 24.9, "real_distance": {"held_out": 1.0, "samples": 2.0}},
        "composition": {
            "default": drawn,
            "oracle": drawn,
            "at_equal_accuracy": {
                rival: {"accuracy": 0.8, "oracle_distance": versus} | ({"real_distance": versus} if real else {})
                for rival in RIVALS
            },
            "queries": [
                {"query": query, "share": 0.01, "term_accuracy": [0.9], "oracle_distance": 3.0, "noise_floor": floor}
                for floor in (2.0, 1.0, 0.0)
            ],
            "curves": [
                drawn | {"method": method, "scale": scale, "queries": group, "oracle_distance": 1 + 99 * scale}
                for method in methods
                for scale in (0.0, 1.0)
                for group in ("all", "plain", "negated")
            ],
        },
        "edits": {
            "images": 50,
            "sequence": names[:3],
            "single": {method: dict.fromkeys(names[:6], edit) for method in methods},
            "sequential": dict.fromkeys(methods, edit),
            "at_equal_success": {r: {"success": 0.7} | dict.fromkeys(costs, {"tilted": 2, "rival": 1}) for r in RIVALS},
            "curves": dict.fromkeys(methods, [edit]),
        },
        "cosines": {"names": names, "matrix": np.eye(len(names)).tolist()},
        "settings": {"samples": 8, "rarest": 0.005, "sequence": names[:3], "features": "judge", "identity": "judge"},
    }
    rows = dict.fromkeys(methods, images)
    pictures = {
        "showcase": dict.fromkeys(names[:20], images),
        "overview": {"held out": images},
        "composition": {query: rows},
        "edits": {"sequence": rows, "single": dict.fromkeys(["original", *names[:6]], images)},
    }
    return figures, pictures


class Page(HTMLParser):
    def __init__(self, figures, pictures, folder):
        super().__init__()
        self.tags, self.attributes, self.pieces = [], [], []
        write(figures, pictures, folder / "report/index.html")
        self.source = (folder / "report/index.html").read_text("utf-8")
        self.feed(self.source)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag != "style":
            self.pieces.append(data)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return Page(*evaluation(AWKWARD), tmp_path_factory.mktemp("awkward"))


def test_names_stay_text(awkward):
    assert set(AWKWARD) <= set(awkward.pieces)
    assert "script" not in awkward.tags and "<b>x" not in awkward.source


def test_the_page_needs_no_other_file(awkward):
    ids = [value for key, value in awkward.attributes if key == "id"]
    links = [value for key, value in awkward.attributes if key in ("src", "href", "xlink:href")]
    links += re.findall(r"url\((.*?)\)", awkward.source)
    assert len(ids) == len(set(ids)) and awkward.tags.count("svg") == 10
    assert all(link.startswith("data:") or link.removeprefix("#") in ids for link in links)
    assert not re.search(r"https?://|@import", awkward.source)


def test_charts_take_every_colour_from_the_page(awkward):
    drawings = "".join(re.findall(r"<svg.*?</svg>", awkward.source, re.DOTALL))
    assert not re.search(r"(fill|stroke): #", drawings)
    assert all(awkward.source.count(f"--{name}:") == 2 for name in charts.COLOURS)


def test_the_words_follow_the_numbers(awkward):
    for words in ("8 of 8 attributes", "81.2% of composed", "73.4% of images", "for 1 of 3 queries", "4.00× lower"):
        assert words in awkward.text
    assert "Logarithmic scale" in awkward.text and "9.00 at any accuracy" in awkward.text
    assert "2.00× higher" in awkward.text and "FID" not in awkward.text


def test_the_bytes_depend_only_on_the_input(awkward, tmp_path):
    figures, pictures = evaluation(AWKWARD)
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9}):
        assert Page(figures | {"added": 1}, pictures | {"added": 1}, tmp_path).source == awkward.source


def test_forty_attributes_with_missing_figures(tmp_path):
    figures, pictures = evaluation([f"a{i}" for i in range(40)], channels=3, real=None)
    figures["attributes"]["a1"] = attribute(usable=False)
    figures["attributes"]["a2"] = attribute(metric="rmse", kind="continuous", judge=None, judge_on_reconstructions=None)
    report = Page(figures, pictures, tmp_path)
    assert all(words in report.text for words in ("38 of 40", "queries refuse", "Unchecked", "not measured"))
    assert not re.search(r"\b(None|nan)\b", report.text)
    assert report.tags.count("svg") == 7


def test_one_attribute_and_no_composition(tmp_path):
    figures, pictures = evaluation(["only"])
    report = Page(figures | {"composition": {}}, pictures | {"composition": {}}, tmp_path)
    assert "Lower evaluate.rarest" in report.text and "How attributes overlap" not in report.text


@pytest.mark.parametrize("size, channels", [(8, 1), (64, 3), (128, 1), (256, 3), (1024, 3)])
def test_pictures_keep_their_order_and_colours_and_large_ones_shrink(size, channels):
    colours = np.array([[200, 30, 90], [10, 220, 140]], np.uint8)[:, :channels]
    uri = page.strip(np.broadcast_to(colours[:, None, None], (2, size, size, channels)))
    pixels, side = np.atleast_3d(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))), min(size, 128)
    assert pixels.shape == (side, 2 * side, channels)
    np.testing.assert_allclose(pixels[0, [0, -1]].astype(int), colours, atol=0 if size <= 64 else 3)


@pytest.mark.parametrize(
    "changes, verdict",
    [
        ({}, "Reliable"),
        ({"constant": 0.94}, "Weak judge"),
        ({"judge_on_reconstructions": 0.6}, "Lost by the generator"),
        ({"classifier": 0.6}, "Weak classifier"),
        ({"metric": "rmse", "constant": 10}, "Reliable"),
        ({"metric": "rmse", "constant": 10, "classifier": 6}, "Weak classifier"),
    ],
)
def test_trust_names_the_weak_link(changes, verdict):
    assert wording.trust(attribute(**changes)).text == verdict


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(0, 1e9), st.floats(0, 1e9))
def test_a_comparison_favours_neither_side(a, b):
    one, other = wording.compare(a, b), wording.compare(b, a)
    assert {one.tone, other.tone} in ({"fair"}, {"good", "bad"})
    assert one.tone != "good" or a < b


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-1e12, 1e12, allow_subnormal=False))
def test_numbers_keep_three_digits(value):
    assert float(wording.number(value).replace(",", "")) == pytest.approx(value, rel=0.0051, abs=0)


def test_the_closest_pair_may_be_opposite():
    matrix = [[1, 0.3, 0.1], [0.3, 1, -0.8], [0.1, -0.8, 1]]
    assert wording.closest_pair({"names": list("abc"), "matrix": matrix}) == ("b", "c", -0.8)
