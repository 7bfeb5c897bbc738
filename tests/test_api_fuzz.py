"""No request gives a 500, or hangs. LCG_FUZZ=20 makes twenty times as many."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from serving import PATIENCE, png, running, text

from inference.methods import COMPOSERS, EDITORS
from inference.server import Limits, create_app

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def fuzz(count):
    count *= int(os.environ.get("LCG_FUZZ", 1))
    return settings(
        max_examples=count, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


@pytest.fixture(scope="module")
def server(engine):
    app = create_app(engine, limits=Limits(run_seconds=2), playground=False)
    with running(app) as client, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")  # Schemathesis has a session of its own
        yield client


@pytest.fixture(scope="module")
def start(engine):
    return engine.compose(seed=0)


@pytest.fixture(scope="module")
def schema(server):
    return schemathesis.openapi.from_dict(server.get("/openapi.json").json())


@pytest.mark.parametrize("mode", schemathesis.GenerationMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize("path", ["/v1/compose", "/v1/edit"])
def test_requests_made_from_the_schema(server, schema, start, path, mode):
    statuses = set()

    @fuzz(40)
    @given(schema[path]["POST"].as_strategy(generation_mode=mode), st.booleans())
    def ask(case, is_mended):
        if is_mended and isinstance(case.body, dict):  # or next to none would get as far as the engine
            dropped = ("image", "full_size", "keep")
            case.body = {key: value for key, value in case.body.items() if key not in dropped} | {"query": "~smile"}
            case.body |= {"state": text(start.to_bytes())} if path == "/v1/edit" else {}
        statuses.add(case.call_and_validate(server.url, checks=CHECKS, timeout=PATIENCE).status_code)

    ask()
    assert (200 if mode.value == "positive" else 422) in statuses


def test_the_rest_of_the_schema(server, schema):
    assert set(schema) == {"/health", "/v1/attributes", "/v1/compose", "/v1/edit"}
    for path in ("/health", "/v1/attributes"):
        schema[path]["GET"].Case().call_and_validate(server.url, checks=CHECKS)


numbers = st.integers(-10, 90) | st.floats()
terms = st.sampled_from(["smile", "glasses", "frown", "noise", "hair == blond", "hair != '=red'", "digit in (1, 10)"])
terms |= st.builds("{} {} {}".format, st.sampled_from(["age", "curl", "digit"]), st.sampled_from("<>=≠"), numbers)
formulas = st.recursive(
    terms,
    lambda part: st.builds("~{}".format, part) | st.builds("({} {} {})".format, part, st.sampled_from("&|"), part),
)
anything = st.text(st.characters(exclude_categories=()) | st.sampled_from("()[]&|~<>=,'\"\\ \0"), max_size=30)
spliced = st.builds(lambda query, at, junk: query[:at] + junk + query[at:], formulas, st.integers(0, 40), anything)


def answered(response):
    assert response.status_code == 200 or (response.status_code == 422 and response.json()["detail"]), response.text


@fuzz(60)
@given(formulas | spliced | anything, st.sampled_from(COMPOSERS), st.sampled_from([0, 1, 1, 3, 10_000]))
def test_fuzzed_queries_to_compose(server, query, method, scale):
    answered(server.post("compose", query=query, method=method, guidance_scale=scale, num_inference_steps=4, seed=0))


@fuzz(40)
@given(
    formulas | spliced, st.sampled_from(EDITORS), st.floats(0, 10), st.sampled_from([[], ["age"], ["smile", "hair"]])
)
def test_fuzzed_queries_to_edit(server, start, query, method, strength, keep):
    options = {"method": method, "strength": strength, "keep": keep, "num_inference_steps": 4}
    answered(server.post("edit", state=text(start.to_bytes()), query=query, **options))


@fuzz(80)
@given(
    st.sampled_from(["state", "PNG", "JPEG", "GIF", "TIFF", "WEBP", "BMP"]),
    st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4),
    st.none() | st.integers(0, 1000),
)
@pytest.mark.filterwarnings("ignore")
def test_damaged_uploads_and_states(server, start, kind, changes, cut):
    data = bytearray(start.to_bytes() if kind == "state" else png(start.images[0], kind))
    for at, value in changes:
        data[at % len(data)] = value
    response = server.post("edit", query="smile", **{"state" if kind == "state" else "image": text(data[:cut])})
    assert response.status_code in (200, 413, 422), response.text
