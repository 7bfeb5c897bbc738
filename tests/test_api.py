import base64
import io
import signal
import socket
import struct
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import toy
from matplotlib import cbook
from PIL import Image
from serving import PATIENCE, Client, close, example, pixels, png, running, text

from inference import Engine, InputError, Result, cli, landmarks
from inference.server import Limits, create_app

LIMITS = Limits(images=8, query_length=100, upload_bytes=100_000, upload_pixels=400_000)


@pytest.fixture(scope="module")
def server(engine):
    with running(create_app(engine, limits=LIMITS, hosts=["faces.example:8000"])) as client:
        yield client


def refused(response, status, cause):
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text


def test_it_describes_the_bundle_and_its_limits(server, engine):
    described = server.get("/v1/attributes").json()
    assert list(described["attributes"]) == list(engine.attributes)
    assert described["attributes"]["hair"]["classes"] == list(toy.HAIR)
    assert (described["size"], described["limits"]["images"]) == (toy.SIZE, 8)
    assert Limits().images_of(1024) == 16


@pytest.mark.parametrize(
    "options",
    [
        {"query": "smile & age > 50", "num_images": 3, "seed": 2**63 - 1},
        {"query": {"smile": False, "hair": ["blond", "=red"], "age": 30, "digit": 10}, "seed": [5, 6]},
        {"query": "glasses", "seed": 1, "method": "lcg-linear", "guidance_scale": {"glasses": 2}, "check": False},
        {"query": "glasses", "seed": 1, "truncation": 0.5, "num_inference_steps": 4},
    ],
)
def test_compose_gives_what_the_engine_does(server, engine, options):
    answer, wanted = server.ok("compose", **options), engine.compose(**options)
    assert np.array_equal(pixels(answer), wanted.images) and answer["seeds"] == wanted.seeds
    assert answer["attributes"] == {name: values.tolist() for name, values in wanted.attributes.items()}
    assert "states" not in answer


def test_a_random_seed_is_told_and_gives_its_image_again(server):
    first, second = server.ok("compose", num_images=2), server.ok("compose")
    assert second["seeds"][0] not in first["seeds"]
    assert close(pixels(server.ok("compose", seed=float(first["seeds"][1]), num_images=1.0)), pixels(first)[1:])


def test_edits_chain_through_a_server_that_never_saw_the_last(server, engine, toy_bundle):
    photo = png(engine.compose("~smile & ~glasses", seed=0).images[0])
    first = server.ok("edit", image=f"data:image/png;base64,{text(photo)}", query="smile", strength=1.5)
    with running(create_app(Engine(toy_bundle), playground=False)) as other:
        second = other.ok("edit", state=first["states"][0], query="glasses", keep=["age"])
    wanted = engine.edit(engine.edit(photo, "smile", strength=1.5), "glasses", keep=["age"])
    assert np.array_equal(pixels(second), wanted.images)
    assert Result.load(base64.b64decode(second["states"][0])).edited == ("glasses", "smile")


def test_each_composed_image_has_its_own_state(server, engine):
    states = server.ok("compose", query="~smile", num_images=3, seed=0, include_states=True)["states"]
    edited = server.ok("edit", state=states[2], query="smile", include_states=False)
    wanted = engine.edit(engine.compose("~smile", num_images=3, seed=0)[2], "smile")
    assert np.array_equal(pixels(edited), wanted.images) and edited["seeds"] == wanted.seeds and "states" not in edited


@pytest.mark.skipif(not landmarks.model_path().is_file(), reason="there is no landmark model")
def test_a_chain_of_aligned_edits_goes_back_into_the_whole_photo(server, engine):
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as original:
        photo, other = (png(x.reduce(2), "JPEG") for x in (original, original.transpose(Image.FLIP_LEFT_RIGHT)))
    loose = {"check": False}  # the toy generator knows no faces
    first = server.ok("edit", image=text(photo), align=True, query="age > 70", **loose)
    again = {"state": first["states"][0], "align": True, "full_size": True, "query": "~smile", **loose}
    wanted = engine.edit(engine.edit(photo, "age > 70", align=True, **loose), "~smile", **loose)
    assert pixels(first).shape == (1, toy.SIZE, toy.SIZE, 3)
    assert np.array_equal(pixels(server.ok("edit", image=text(photo), **again)), wanted.full_size())
    refused(server.post("edit", image=text(other), **again), 422, "did not begin from this face")


@pytest.mark.parametrize(
    "path, body, status, cause",
    [
        ("compose", {"query": "smile & glases"}, 422, "Did you mean 'glasses'?"),
        ("compose", {"query": "smile & frown"}, 422, "cannot produce"),
        ("compose", {"query": "\ud800"}, 422, ""),
        ("compose", {"query": "smile | " * 20}, 422, "limit is 100"),
        ("compose", {"query": {"age": list(range(100))}}, 422, "limit is 100"),
        ("compose", {"query": "x" * 200_000}, 413, "limit of 131,072 bytes"),
        ("compose", {"num_images": 9}, 422, "less than or equal to 8"),
        ("compose", {"seed": list(range(9))}, 422, "may have 8 images"),
        ("compose", {"seed": [1, 2], "num_images": 3}, 422, "2 seeds for 3 images"),
        ("compose", {"seed": True}, 422, "seed: Input should be a valid integer"),
        ("compose", {"seed": 2.0**60}, 422, "seed: Input should be a valid integer"),
        ("compose", {"num_image": 2}, 422, "Did you mean 'num_images'?"),
        ("edit", {"query": "smile"}, 422, "Give `image`"),
        ("edit", {"image": "AAAA", "state": "AAAA"}, 422, "Give `image` or `state`"),
        ("edit", {"image": "AAAA", "full_size": True}, 422, "needs the photo"),
        ("edit", {"image": "AAAA"}, 422, "Cannot use the image: it is damaged"),
        ("edit", {"state": "AAAA"}, 422, "cannot be read as a saved Result"),
        ("edit", {"image": text(bytes(100_001))}, 413, "limit of 100,000 bytes"),
        ("edit", {"image": text(png(Image.new("1", (800, 800))))}, 413, "limit of 400,000 pixels"),
        ("edit", {"image": "AAAA", "keep": [[]] * 6000}, 413, "commas and brackets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(server, path, body, status, cause):
    response = server.post(path, **body)
    refused(response, status, cause)
    assert len(response.content) < 1000


@pytest.mark.parametrize(
    "data, kind, status, cause",
    [
        (b"{", "application/json", 422, "not JSON"),
        (b"[" * 5000, "application/json", 400, "parsing the body"),
        (b'{"truncation": NaN}', "application/json; charset=utf-8", 422, "finite"),
        (b"{}", "text/plain", 415, "Content-Type: application/json"),
        (iter([b" " * 100_000] * 2), "application/json", 413, "limit of 131,072 bytes"),  # of no stated length
    ],
    ids=["cut off", "deep", "nan", "plain", "chunked"],
)
def test_a_bad_body_is_told_why(server, data, kind, status, cause):
    refused(server.send("POST", "/v1/compose", data=data, headers={"Content-Type": kind}), status, cause)


def test_no_request_reads_a_path_or_fetches_a_url(server, engine, tmp_path):
    path = engine.compose(seed=0).save(tmp_path / "mine.png")
    saved = engine.compose(seed=0).save(tmp_path / "mine.npz")
    with socket.create_server(("127.0.0.1", 0)) as bait:
        bait.setblocking(False)
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/mine.png"
        for field, target in (("image", path), ("state", saved), ("image", url), ("image", path.as_uri())):
            for given in (str(target), text(str(target).encode()), {"path": str(target)}, [str(target)]):
                assert server.post("edit", **{field: given}).status_code == 422
        for folder in ("/assets/", "/docs/static/", "/_dash-component-suites/dash/", "/"):
            for target in (str(path), "%2e%2e/" * 12 + str(path), "%2e%2e/__init__.py", "dash.py", url):
                assert server.get(folder + target).status_code == 404
        assert server.send("POST", "/_dash-update-component", json={}).status_code == 404
        with pytest.raises(BlockingIOError):
            bait.accept()


def overlapping(data):
    """An archive whose directory lists every entry three times."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        start, count = archive.start_dir, 3 * len(archive.infolist())
    directory = 3 * data[start:-22]
    return data[:start] + directory + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, len(directory), start, 0)


def test_a_made_up_state_is_refused(server, engine):
    two = engine.compose(num_images=2, seed=0)
    one = two[0]
    for data, cause in [
        (two.to_bytes(), "one image"),
        (replace(one, latents=one.latents * 1e30).to_bytes(), "numbers that no image has"),
        (replace(one, photos=one.images, photo_latents=one.latents * np.nan).to_bytes(), "numbers that no image has"),
        (replace(one, latents=one.latents.astype(str)).to_bytes(), "numbers that no image has"),
        (replace(one, latents=one.latents[:, :5]).to_bytes(), "shape"),
        (replace(one, seeds=[-1]).to_bytes(), "seed"),
        (replace(one, generator="other").to_bytes(), "another generator"),
        (overlapping(one.to_bytes()), "overlap"),
    ]:
        refused(server.post("edit", state=text(data), query="smile", method="lcg-diffusion"), 422, cause)


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "192.0.2.1"}, 200),
        ({"Host": "Faces.Example"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 403),
    ],
    ids=str,
)
def test_other_sites_cannot_use_it(server, headers, status):
    assert server.send("POST", "/v1/compose", json={}, headers=headers).status_code == status


def test_other_sites_can_link_to_it_but_not_frame_it(server):
    page = server.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert page.status_code == 200 and "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_a_token_guards_all_but_health(engine, monkeypatch):
    monkeypatch.setenv("LCG_TOKEN", "se:cret")
    with running(create_app(engine)) as client:
        assert client.get("/health").status_code == 200
        for path in ("/", "/_dash-layout", "/assets/edit.js", "/docs", "/openapi.json", "/v1/attributes"):
            for wrong in ("", "Bearer", "Bearer se:cre", "Bearer é", "Basic é", "Basic se:cret", "se:cret"):
                assert client.get(path, headers={"Authorization": wrong}).status_code == 401
            assert client.get(path, headers={"Authorization": "Bearer se:cret", "Host": "any.example"}).ok
            assert client.get(path, auth=("anyone", "se:cret")).ok
        refused(client.post("compose"), 401, "needs its token")
        refused(client.post("edit"), 401, "needs its token")
    monkeypatch.setenv("LCG_TOKEN", "")  # as a deployment whose secret is missing has it
    with pytest.raises(InputError, match="token is empty"):
        create_app(engine)


def test_the_command_serves_the_manuals_client_without_torch(tmp_path, monkeypatch):
    attributes = [toy.binary("loop", toy.AXES[0]), toy.continuous("slant", toy.AXES[1])]
    bundle = toy.write(tmp_path / "bundle", [*attributes, toy.categorical("digit", toy.AXES[2:4], ("3", "8"))])
    hidden = "import sys; sys.modules.update(dict.fromkeys(['torch', 'ray', 'dvc', 'mlflow', 'pandas', 'pipeline']))"
    # A job started in the background inherits an ignored Ctrl-C.
    heard = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    lcg = f"{hidden}; {heard}; from inference import cli; cli.entry_points = lambda group: []; sys.exit(cli.main())"
    command = [sys.executable, "-c", lcg, "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            client = Client(process.stdout.readline().split()[2])
            assert client.url.startswith("http://127.0.0.1:") and client.get("/").ok
            monkeypatch.chdir(tmp_path)
            monkeypatch.setenv("no_proxy", "*")
            exec(example("import requests").replace("http://127.0.0.1:8000", client.url), names := {})
            assert names["answer"]["attributes"]["loop"][0] > 0.5 and Image.open("edited.png").size == (16, 16)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE), process.stderr.read()) == (130, "")


def test_the_command_fails_plainly(toy_bundle, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            ([toy_bundle, "--port", taken.getsockname()[1]], "Cannot listen"),
            ([toy_bundle, "--port", 70000], "--port must be"),
            ([toy_bundle, "--port", 0, "--max-queue", 0], "limit on queue"),
            ([toy_bundle / "missing", "--port", 0], "missing"),
        ]:
            assert cli.main(["serve", *map(str, arguments)]) == 1 and cause in capsys.readouterr().err
