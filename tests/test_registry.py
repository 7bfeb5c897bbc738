"""The `register` stage, and loading its versions, with the default SQLite store and a real `mlflow server`."""

import base64
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toy
from manual import ROOT, blocks
from PIL import Image

from inference import BundleError, Engine, InputError, QueryError, cli
from inference.bundle import Bundle
from pipeline import params
from pipeline.mlflow_run import Run
from pipeline.registry import thresholds
from pipeline.stages import check, register


def metrics(term_accuracy=0.95, edits=(0.9, 0.7)):
    composed = {"term_accuracy": term_accuracy, "accuracy": 0.9, "recall": 0.7, "real_distance": 8.0}
    single = {"tilted": {f"a{k}": {"success": x} for k, x in enumerate(edits)}}
    return {"generator": {"psnr": 24.0}, "composition": {"default": composed}, "edits": {"single": single}}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """An empty store to copy, since making one takes seconds."""
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}").search_registered_models()
    return file


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{shutil.copy(database, folder)}"]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def project(database, tmp_path, monkeypatch, capsys):
    """Runs the stage on a bundle whose generator has the given name, and returns what it said."""
    folder = tmp_path / "my faces"
    (folder / "outputs").mkdir(parents=True)
    monkeypatch.chdir(folder)
    for name in ("DVC_ROOT", "MLFLOW_REGISTRY_URI"):
        monkeypatch.delenv(name, raising=False)
    # In full, since MLflow keeps one connection for each address.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(database, folder)}")

    def run(generator="toy", figures=None, run_id=None, **settings):
        bundle = Bundle.read(toy.write(folder / "outputs/bundle", toy.faces(), generator))
        Bundle(bundle.manifest.model_copy(update={"mlflow_run": run_id}), bundle.contents).write(Path("outputs/bundle"))
        Path("outputs/metrics.json").write_text(json.dumps(figures or metrics()))
        register.main(params.validate({"registry": settings}))
        return capsys.readouterr().err

    return run


def client():
    from mlflow import MlflowClient

    return MlflowClient()


def generator_at(place):
    return Engine(f"models:/my-faces{place}").manifest.generator.id


def pixels(files):
    return np.array([np.array(Image.open(io.BytesIO(data))) for data in files], int)


@pytest.mark.parametrize("store", ["sqlite", "server"])
def test_each_bundle_is_a_version_and_only_good_ones_become_champion(project, store, request, monkeypatch):
    if store == "server":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", request.getfixturevalue("server"))
    said = project("poor", metrics(0.8499))
    assert "still no champion" in said and "FAILED: term_accuracy is 0.8499, below 0.85" in said
    with pytest.raises(BundleError, match="champion only once a version has passed"):
        generator_at("@champion")
    run = client().create_run(client().create_experiment("mine")).info.run_id
    assert "now models:/my-faces/2. It passes the thresholds, and is now the champion" in project("good", run_id=run)
    said = project("bad edits", metrics(edits=(0.9, 0.4)), run_id="0" * 32)
    assert "the champion stays version 2" in said and "FAILED: edit_success is 0.65" in said
    assert [generator_at(place) for place in ("@champion", "/1", "/latest")] == ["good", "poor", "bad edits"]
    versions = [client().get_model_version("my-faces", number) for number in "23"]
    assert [(v.run_id or None, v.tags["thresholds"]) for v in versions] == [(run, "passed"), (None, "failed")]
    record = json.loads(Path("outputs/registered.json").read_text())
    assert (record["version"], record["champion"], len(record["failed"])) == (3, 2, 1)


def test_new_thresholds_judge_the_same_version_again_and_a_rollback_stands(project):
    project("first")
    assert "FAILED: psnr is 24, below 30" in project("second", min_psnr=30)
    assert "already models:/my-faces/2. It passes the thresholds, and is now the champion, in" in project("second")
    assert "stays so, but now fails" in project("second", max_real_distance=5)
    client().set_registered_model_alias("my-faces", "champion", "1")
    assert "taken from it by hand" in project("second") and generator_at("@champion") == "first"
    assert len(client().search_model_versions()) == 2


def test_the_engine_fetches_only_the_bundle_and_never_the_models_code(project, engine, monkeypatch, tmp_path):
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    project(name="faces")
    stored = Path(client().get_model_version_download_uri("faces", "1"))
    assert {file.suffix for file in stored.rglob("*") if "code" not in file.relative_to(stored).parts} == {
        *("", ".json", ".npz", ".onnx", ".txt", ".yaml")
    }
    assert "latent-guidance" not in (stored / "requirements.txt").read_text()
    fetched, download = [], LocalArtifactRepository._download_file

    def noted(self, remote_file_path, local_path):
        fetched.append(remote_file_path)
        download(self, remote_file_path, local_path)

    monkeypatch.setattr(LocalArtifactRepository, "_download_file", noted)
    path, variables = list(sys.path), dict(os.environ)
    assert cli.main(["compose", "models:/faces@champion", "smile", "-o", "a.png"]) == 0
    assert sorted(fetched) == sorted(["manifest.json", *engine.manifest.files])
    assert (sys.path, dict(os.environ)) == (path, variables)
    (stored / "decoder.onnx").write_bytes(b"cut short")
    with pytest.raises(BundleError, match="Cannot load models:/faces/1: .*decoder.onnx is damaged"):
        Engine("models:/faces/1")


def test_pyfunc_composes_and_edits_as_the_engine_does(project, server, engine, monkeypatch):
    import mlflow
    from fastapi.testclient import TestClient
    from mlflow.pyfunc import scoring_server

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setattr(sys, "path", list(sys.path))
    project(name="served")
    model = mlflow.pyfunc.load_model("models:/served@champion", suppress_warnings=True, model_config={"threads": 1})
    rows = pd.DataFrame({"query": ["smile", "hair == blond", "smile"], "seed": [5, 2**47 + 1, 7]}, index=[9, 9, 3])
    found = model.predict(rows, params={"guidance_scale": 2})
    expected = [engine.compose(q, seed=seed, guidance_scale=2).images[0] for q, seed in rows.itertuples(index=False)]
    assert np.abs(pixels(found.image) - expected).max() <= 1 and found.hair.iloc[1] == "blond"
    assert found.seed.equals(rows.seed) and model.predict({"query": [""] * 3}).seed.nunique() == 3
    assert (model.predict(found[["image"]].assign(query="~smile")).smile < 0.5).all()
    assert isinstance(model.get_raw_model(), Engine)
    with pytest.raises(QueryError, match="Did you mean 'smile'"):
        model.predict({"query": ["smil"]})

    http = TestClient(scoring_server.init(model))
    [row] = http.post("/invocations", json={"dataframe_records": [{"query": "smile", "seed": 5}]}).json()["predictions"]
    assert np.array_equal(pixels([base64.b64decode(row["image"])]), engine.compose("smile", seed=5).images)
    edit = {"dataframe_records": [{"query": "~smile", "image": row["image"]}]}
    assert http.post("/invocations", json=edit).json()["predictions"][0]["smile"] < 0.5


def test_the_manuals_examples_run_in_the_projects_folder_on_the_models_own_engine(project, monkeypatch):
    project(name="faces")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    examples = blocks("docs/registry.md", "python")[::-1]  # MLflow's first, so that nothing has imported the engine
    ending = "import inference, sys; assert '/mlruns/' in inference.__file__ and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", "\n".join([*examples, ending])], check=True)
    assert Image.open("smile.png").size == (16, 16) and Image.open("smiles.png").size == (64, 64)


def test_loading_outside_a_project_makes_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(BundleError, match="there is no .*mlflow.db. Run this in the project's folder"):
        Engine("models:/faces@champion")
    assert not list(tmp_path.iterdir())


def test_a_server_that_is_down_is_named_without_its_password(project, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hush@127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.raises(InputError, match="Cannot register my-faces.*outputs/bundle is ready meanwhile") as first:
            project()
        with pytest.raises(BundleError, match="127.0.0.1.*MLFLOW_TRACKING_URI") as second:
            generator_at("@champion")
        with pytest.raises(InputError, match="Cannot log to MLflow.*127.0.0.1") as third:
            Run(params.Params(), {})
    assert "hush" not in f"{first.value} {second.value} {third.value}"


@pytest.mark.parametrize(
    ("figures", "failed"),
    [
        (metrics(0.85, (0.7,)), []),
        (metrics(float("nan")), ["min_term_accuracy"]),
        (metrics(edits=()), ["min_edit_success"]),
        (metrics() | {"composition": {}}, ["min_term_accuracy", "min_recall"]),
    ],
)
def test_a_limit_is_inclusive_and_what_was_not_measured_fails(figures, failed):
    checks = thresholds.checks(params.RegistryParams(), thresholds.figures(figures))
    assert [c.key for c in checks if not c.passed and "was not measured" in str(c)] == failed
    assert all(c.passed for c in checks) == (not failed)


def test_every_threshold_has_its_figure():
    keys = params.RegistryParams.model_fields.keys() - {"name"}
    assert {key.partition("_")[2] for key in keys} == thresholds.figures(metrics()).keys()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("registry: {min_recal: 0.5}", "The nearest is `registry.min_recall`"),
        ("register: {name: faces}", "The nearest is `registry`"),
        ("registry: {min_accuracy: 90}", "less than or equal to 1"),
        ("registry: {name: 'a@b'}", "`registry.name`.*letters, digits"),
    ],
)
def test_the_first_stage_refuses_a_bad_threshold_and_takes_a_file_without_any(tmp_path, monkeypatch, section, message):
    monkeypatch.chdir(tmp_path)
    without = (ROOT / "params.yaml").read_text().partition("\nregistry:")[0]
    Path("params.yaml").write_text(without)
    check.main()
    Path("params.yaml").write_text(f"{without}\n{section}")
    with pytest.raises(InputError, match=message):
        check.main()
