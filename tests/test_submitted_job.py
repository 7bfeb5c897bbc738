"""The default pipeline with fewer steps: on a machine with only loopback, then as a job on three, as the docs give it.

The tests tell one story, in order.
"""

import json
import os
import re
import subprocess
from contextlib import suppress

import psutil
import pytest
from machines import CHECKOUT, Machine, require, traced, tried
from manual import blocks
from mlflow import MlflowClient
from site_of_machines import Site
from waiting import wait_until

from inference import Engine

pytestmark = pytest.mark.slow

SHORT = {
    "cluster.workers": 2,
    "generator.steps": 300,
    "prior.steps": 600,
    "prior.width": 96,
    "prior.anchors": 8192,
    "classifiers.steps": 100,
    "judge.steps": 200,
    "evaluate.queries": 3,
    "evaluate.samples": 60,
    "evaluate.edits": 12,
    "evaluate.ddim_steps": 8,
}
INIT = "lcg init digits " + " ".join(f"-S {key}={value}" for key, value in SHORT.items())
PLACES = {"HEAD:": "127.0.0.1:", "TRACKER": "127.0.0.1", "REPOSITORY": "/srv/origin.git"}
SUBMIT, SHARE, SUBMIT_CLONE = (
    re.sub("|".join(PLACES), lambda found: PLACES[found[0]], block) for block in blocks("docs/cluster.md", "sh")
)
BOTH_NODES = "2 workers of 1 core, on 10.77.0.2, 10.77.0.3."


@pytest.fixture(scope="module", autouse=True)
def two_cores():
    """So that each worker has one thread in both runs, and they round alike."""
    require("strace", "weed")
    if len(cores := os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    use = "lcg compose outputs/bundle loop -o composed.png; "
    use += "lcg edit outputs/bundle data/digits/images/0000.png 'digit == 8' -o edited.png"
    with Machine(disk := tmp_path_factory.mktemp("local")) as machine:
        # As in a job, the stages' own processes get one thread. On some CPUs two would round the probe otherwise.
        machine.run(traced(f"{INIT}; cd digits; OMP_NUM_THREADS=1 dvc repro; {use}", "/srv/trace"))
    return disk / "digits"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("head"))
    try:
        site.start()
        site.head.run(f"{INIT} -S cluster.storage=s3://models/checkpoints")
        yield site
    finally:
        site.stop()


def submit(site, script):
    """The job's process, and a function that returns what it has printed."""
    log = site.disk / "job.log"
    with log.open("w") as file:
        return site.head.start(script, stdout=file, stderr=subprocess.STDOUT), log.read_text


def metrics(project):
    return json.loads((project / "outputs/metrics.json").read_text())


def test_the_default_pipeline_and_the_engine_try_no_address_but_loopback(local):
    loopback, others = tried(local.parent / "trace")
    assert loopback and not others
    assert (local / "composed.png").exists() and (local / "edited.png").exists()


def test_a_node_sees_neither_the_code_nor_the_heads_disk(site):
    for node in site.nodes:
        # An editable installation leaves an empty `pipeline` among the packages, for the template's files.
        assert "No module named 'pipeline" in node.run("python -c 'import pipeline.stage'", fails=True)
        assert "No module named 'inference'" in node.run("python -c 'import inference'", fails=True)
        assert not node.run(f"find /srv {site.disk} {CHECKOUT} -maxdepth 2 -name params.yaml")


def test_a_dataset_from_the_nodes_is_the_one_made_here(site, toy_bundle):
    make = f"lcg dataset {toy_bundle} --balance smile -n 40 --seed 0"
    site.head.run(f"{make} -o here; {make} -o there --cluster auto; diff -r here there")
    assert len(list((site.disk / "there").rglob("*.png"))) == 40


def test_after_a_killed_driver_the_next_job_resumes_from_s3(site):
    job, said = submit(site, SUBMIT)
    site.objects(awaited="checkpoints/generator-")
    for process in site.head.processes(r"-m pipeline\.stages|/dvc --cd"):
        with suppress(psutil.NoSuchProcess):  # the stage ends by itself once DVC has
            process.kill()
    assert job.wait(120), said()
    wait_until(lambda: not any(node.processes("RayTrainWorker") for node in site.nodes), 60)
    step = max(int(name.split("-")[-2]) for name in site.objects())

    job, said = submit(site, SUBMIT)
    assert job.wait(1800) == 0, said()
    assert f"generator: resuming after step {step}." in said()
    assert f"generator: {BOTH_NODES}" in said() and f"prior: {BOTH_NODES}" in said()
    assert site.objects() == []


def test_the_job_gives_the_local_runs_model_files_and_figures(site, local):
    job = site.disk / "digits"
    ours, theirs = (Engine(project / "outputs/bundle").manifest.files for project in (job, local))
    assert ours == theirs
    ours, theirs = (metrics(project)["composition"]["default"] for project in (job, local))
    # The judges differ by rounding, which training magnifies: locally it has two threads.
    assert ours == pytest.approx(theirs, rel=0.25)
    assert ours["term_accuracy"] == pytest.approx(theirs["term_accuracy"], abs=0.04) and ours["term_accuracy"] > 0.85


def test_the_tracking_server_has_the_whole_curve_of_the_resumed_training(site):
    client = MlflowClient(f"sqlite:///{site.disk}/mlflow.db")
    run = client.get_run(metrics(site.disk / "digits")["mlflow_run"])
    assert run.info.status == "FINISHED" and not (site.disk / "digits/mlflow.db").exists()
    steps = [point.step for point in client.get_metric_history(run.info.run_id, "generator/pixel")]
    assert sorted(steps) == list(range(6, 301, 6))


def test_a_job_on_a_clone_outlives_a_node_and_its_results_come_back_through_s3(site):
    project = site.disk / "digits"
    before = Engine(project / "outputs/bundle").manifest
    site.head.run(f"git init --bare origin.git; cd digits; sed -i 's/steps: 600 */steps: 2000/' params.yaml\n{SHARE}")
    job, said = submit(site, f"cd digits\n{SUBMIT_CLONE}")
    site.objects(awaited="checkpoints/prior-")
    site.nodes[0].switch_off()
    assert job.wait(1800) == 0, said()

    story = [f"prior: {BOTH_NODES}", "a worker was lost", "resuming after step", "1 worker of 1 core, on 10.77.0.3"]
    assert re.search(".*".join(map(re.escape, story)), said(), re.DOTALL), said()
    assert "Running stage 'generator'" not in said()
    after = Engine(project / "outputs/bundle").manifest
    assert after.generator == before.generator and after.files["prior.onnx"] != before.files["prior.onnx"]
    assert metrics(project)["mlflow_run"] == after.mlflow_run != before.mlflow_run
    assert metrics(project)["composition"]["default"]["term_accuracy"] > 0.8


def test_later_jobs_are_told_that_the_node_is_gone(site):
    wait_until(lambda: "DEAD" in site.head.run("ray list nodes"))  # Ray can take a minute to notice
    said = site.head.run("cd digits; RAY_ADDRESS=auto dvc repro --force check", fails=True)
    assert "cluster.workers is 2, but each needs a core: there is room for 1" in said
