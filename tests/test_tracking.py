import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inference.errors import InputError
from pipeline.params import Params
from pipeline.tracking import Tracker


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/runs.db"


@pytest.fixture
def client(store, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    return MlflowClient(store)


def train(params, losses=(3, 2, 1)):
    with Tracker("generator", params) as log:
        for step, loss in enumerate(losses):
            log.metrics({"loss": loss}, step)
        log.image("samples", Image.new("L", (4, 4)))
        return log.run_id


def finish(params, accuracy):
    with Tracker("classifiers", params) as log:
        log.metrics({"âge (years)": {"score": np.float32(accuracy), "model": "linear"}})
    with Tracker("evaluate", params) as log:
        Path("report").mkdir(exist_ok=True)
        Path("report/index.html").write_text("<p>")
        log.artifact("report")
        return log.run_id


def curve(client, run):
    return [(point.step, point.value) for point in client.get_metric_history(run, "generator/loss")]


def test_stages_share_a_run_and_a_partial_repro_shows_the_skipped_ones(client):
    first = train(Params())
    assert client.get_run(first).info.status == "RUNNING"
    assert finish(Params(), 0.5) == first
    second = finish(Params(), 0.75)
    assert second != first
    for run, accuracy in [(first, 0.5), (second, 0.75)]:
        found = client.get_run(run)
        assert (found.info.status, found.data.params["data.size"]) == ("FINISHED", "32")
        assert found.data.metrics["classifiers/âge _years_/score"] == accuracy
        assert curve(client, run) == [(0, 3), (1, 2), (2, 1)]
        assert [file.path for file in client.list_artifacts(run, "generator")] == ["generator/samples.png"]
        assert [file.path for file in client.list_artifacts(run, "evaluate/report")] == ["evaluate/report/index.html"]


def test_an_unfinished_run_is_not_mixed_with_a_new_attempt_or_new_params(client):
    runs = [train(Params()), train(Params(), [9]), finish(Params(seed=1), 1)]
    assert [client.get_run(run).info.status for run in runs] == ["KILLED", "KILLED", "FINISHED"]
    assert curve(client, runs[1]) == [(0, 9)]


@pytest.mark.parametrize(("error", "status"), [(InputError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_a_stopped_stage_ends_the_run_and_keeps_its_curve(client, error, status):
    with pytest.raises(error), Tracker("generator", Params()) as log:
        log.metrics({"loss": 2}, 0)
        log.metrics({"loss": 1}, 1)
        raise error
    assert (client.get_run(log.run_id).info.status, curve(client, log.run_id)) == (status, [(0, 2), (1, 1)])


def test_a_server_that_is_down_stops_training_at_its_first_report(client, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.raises(InputError, match="Check MLFLOW_TRACKING_URI"):
            train(Params())


def test_an_experiment_in_a_temporary_folder_logs_to_the_project(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    (temporary := tmp_path / ".dvc/tmp/exps/one").mkdir(parents=True)
    monkeypatch.chdir(temporary)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    run = train(Params())
    assert curve(MlflowClient(f"sqlite:///{tmp_path}/mlflow.db"), run) == [(0, 3), (1, 2), (2, 1)]
    assert list(tmp_path.glob("mlruns/**/samples.png"))
