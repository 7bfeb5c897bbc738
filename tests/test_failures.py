"""What a stage says when something that it needs is not there, and that it ends with DVC."""

import os
import socket
import subprocess
import sys
import time

import pytest
from machines import CHECKOUT
from ruamel.yaml import YAML
from waiting import wait_until

from inference.errors import InputError
from pipeline import background, services

PARAMS = (CHECKOUT / "params.yaml").read_text()


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def stage(name, folder, **env):
    clean = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_ADDRESS", "MLFLOW_TRACKING"))}
    command = [sys.executable, "-m", f"pipeline.stages.{name}"]
    done = subprocess.run(command, cwd=folder, env=clean | env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["check", "checkpoint"])
def test_the_first_stage_to_run_names_the_service_that_is_down(name, tmp_path, closed):
    (tmp_path / "params.yaml").write_text(PARAMS)
    assert f"Cannot join the Ray cluster at {closed}" in stage(name, tmp_path, RAY_ADDRESS=closed)
    said = stage(name, tmp_path, MLFLOW_TRACKING_URI=f"http://me:hush@{closed}")
    assert f"Cannot reach the MLflow server at {closed}" in said and "hush" not in said
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize(
    ("line", "changed", "message"),
    [("workers: auto", "workers: 9999", "is 9999"), ("storage: null", "storage: params.yaml/x", "cluster.storage")],
)
def test_check_refuses_what_only_a_later_stage_needs(line, changed, message, tmp_path):
    (tmp_path / "params.yaml").write_text(PARAMS.replace(line, changed))
    assert message in stage("check", tmp_path)


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(services, "SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match="no answer"):
            services.require_tracking_server()
    with pytest.raises(TimeoutError, match="no answer"):
        background.within(0.05, lambda: time.sleep(5))


WAIT = """
import os, pathlib, sys, time
from pipeline import stage

def announce(moment):
    if sys.argv[1] == moment:
        parent = os.getppid()
        pathlib.Path("started").touch()
        while os.getppid() == parent:
            time.sleep(0.01)

announce("importing")
with stage.clean_exit("wait"):
    announce("working")
    time.sleep(90)
"""


@pytest.mark.parametrize("moment", ["importing", "working"])
def test_a_stage_ends_when_dvc_is_killed(moment, tmp_path):
    command = YAML().load(CHECKOUT / "dvc.yaml")["stages"]["check"]["cmd"]
    (tmp_path / "dvc.yaml").write_text(f"stages: {{wait: {{cmd: {command}}}}}")
    (tmp_path / "pipeline").symlink_to(CHECKOUT / "pipeline")
    (tmp_path / "wait.py").write_text(WAIT)
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" wait.py {moment}')
    python.chmod(0o755)
    (tmp_path / ".dvc").mkdir()
    (tmp_path / ".dvc/config").write_text("[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n")
    env = os.environ | {"LCG_PYTHON": str(python), "SHELL": "/bin/sh"}  # dash, unlike bash, forks for a last command
    repro = [sys.executable, "-m", "dvc", "repro"]
    with subprocess.Popen(repro, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True) as dvc:
        wait_until((tmp_path / "started").exists)
        dvc.kill()
        assert "wait: stopped" in dvc.communicate(timeout=60)[1]
