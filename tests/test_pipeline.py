"""A tiny real `dvc repro`, with two Ray workers, as a user with a folder and a table runs it."""

import csv
import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from machines import Machine, lacking, require, traced, tried
from mlflow import MlflowClient
from PIL import Image, ImageDraw

from inference import Engine, QueryError
from pipeline import project

TINY = {
    "cluster.workers": 2,
    "generator.steps": 250,
    "generator.batch_size": 32,
    "generator.latent_dim": 4,
    "generator.max_width": 32,
    "generator.jitter": 0.0,
    "generator.focus": 0.0,
    "generator.perceptual_network": None,
    "generator.adversarial": 0.0,
    "prior.steps": 200,
    "prior.width": 48,
    "prior.anchors": 4096,
    "classifiers.steps": 100,
    "judge.steps": 120,
    "judge.jitter": 0.0,
    "evaluate.queries": 2,
    "evaluate.samples": 24,
    "evaluate.rarest": 0.03,
    "evaluate.edits": 16,
    "evaluate.ddim_steps": 8,
}


def dvc(folder, *words):
    done = subprocess.run([sys.executable, "-m", "dvc", *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def repro(folder, *targets):
    """The stages that ran, and all that was printed."""
    printed = dvc(folder, "repro", *targets)
    return re.findall(r"Running stage '(\w+)'", printed), printed


def first_run(folder):
    """With only loopback, and traced, where this host can do that."""
    if lacking("strace"):
        return repro(folder)[1]
    with Machine(folder.parent) as machine:
        script = f"cd {shlex.quote(str(folder))}; dvc repro; lcg compose outputs/bundle lit -o ../lit.png"
        return machine.run(traced(script, "/srv/trace"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Discs of some radius, red or blue, on black or grey."""
    root, random = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    (root / "pictures").mkdir()
    table = pd.DataFrame({"file": [f"{index}.png" for index in range(400)]})
    table = table.assign(radius=random.uniform(2, 7, 400).round(2), colour=random.choice(["red", "blue"], 400))
    table = table.assign(lit=random.random(400) < 0.5, coin=random.random(400) < 0.5)
    for row in table.itertuples():
        image = Image.new("RGB", (64, 64), "grey" if row.lit else "black")
        ImageDraw.Draw(image).circle((32, 32), 4 * row.radius, row.colour)
        image.save(root / "pictures" / row.file)
    table.to_csv(root / "labels.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        project.init(root / "project", root / "pictures", root / "labels.csv", 16, TINY)
        yield root / "project", table, first_run(root / "project")


def test_the_run_ends_by_saying_where_the_pictures_are(trained):
    folder, _, printed = trained
    assert "outputs/composed.png" in printed
    assert Image.open(folder / "outputs/composed.png").width == 16 * 16
    assert "data:image/" in (folder / "outputs/report/index.html").read_text()
    assert "lcg-diffusion" in (folder / "outputs/plots/composition.csv").read_text()


def test_composed_and_edited_pictures_show_what_was_asked(trained):
    engine = Engine(trained[0] / "outputs/bundle")
    result = engine.compose("colour == red & ~lit & radius > 5", num_images=32, seed=0)
    edited = engine.edit(result, "colour == blue")
    for images, channel in ((result.images, 0), (edited.images, 2)):
        radii = np.sqrt((images[..., channel] > 128).sum((1, 2)) / np.pi)
        assert np.mean(radii > 4.5) > 0.9
        assert np.mean(images[:, 8, 8].argmax(1) == channel) > 0.9
        assert np.mean(images[:, 0, 0].max(1) < 64) > 0.9


def test_an_attribute_that_is_pure_chance_is_refused_with_its_score(trained):
    with pytest.raises(QueryError, match=r"not learnt: accuracy 0\.\d+"):
        Engine(trained[0] / "outputs/bundle").compose("coin")


def test_the_metrics_judge_the_default_and_its_rivals(trained):
    metrics = json.loads((trained[0] / "outputs/metrics.json").read_text())
    assert metrics["attributes"]["colour"]["judge"] > 0.9
    assert metrics["composition"]["default"]["term_accuracy"] > 0.8
    assert set(metrics["edits"]["at_equal_success"]) == {"lcg-diffusion", "lcg-linear", "interfacegan"}


def test_one_mlflow_run_gathers_every_stage(trained):
    client = MlflowClient(f"sqlite:///{trained[0] / 'mlflow.db'}")
    run = client.get_run(Engine(trained[0] / "outputs/bundle").manifest.mlflow_run)
    assert run.info.status == "FINISHED"
    assert run.data.params["generator.steps"] == "250"
    assert {"prior/nearest_training_latent/samples", "classifiers/radius/rmse"} <= run.data.metrics.keys()
    assert len(client.get_metric_history(run.info.run_id, "generator/pixel")) == 50


def test_the_bundle_is_registered_with_its_run_and_every_figure(trained):
    record = json.loads((trained[0] / "outputs/registered.json").read_text())
    version = MlflowClient(f"sqlite:///{trained[0] / 'mlflow.db'}").get_model_version("project", "1")
    assert version.run_id == Engine(trained[0] / "outputs/bundle").manifest.mlflow_run
    assert record["figures"].keys() >= {"term_accuracy", "accuracy", "recall", "edit_success", "psnr"}
    assert version.aliases == ([] if record["failed"] else ["champion"])


def test_the_bundle_holds_no_path_of_this_machine(trained):
    for path in (trained[0] / "outputs/bundle").rglob("*.*"):
        assert not re.search(rb"site-packages|pipeline/models|" + re.escape(bytes(trained[0])), path.read_bytes()), path


def test_nothing_tried_an_address_but_loopback(trained):
    require("strace")
    loopback, others = tried(trained[0].parent / "trace")
    assert loopback and not others


def test_a_full_disk_is_named_and_leaves_the_bundle(trained):
    require()
    folder = trained[0]
    script = """
        mkdir small; mount -t tmpfs -o size=32m none small; cp -a project small; cd small/project
        mv mlflow.db /srv/tmp; export MLFLOW_TRACKING_URI=sqlite:////srv/tmp/mlflow.db
        head -c 100k /dev/zero >../spare; cat /dev/zero >../filler || rm ../spare
        dvc repro --force --single-item export || cp -r outputs/bundle /srv/survivor
    """
    with Machine(folder.parent) as machine:
        said = machine.run(script)
    assert "export: the disk is full" in said and "Traceback" not in said
    assert Engine(folder.parent / "survivor").manifest == Engine(folder / "outputs/bundle").manifest


def test_each_dvc_experiment_maps_to_its_mlflow_run(trained):
    require()
    folder = trained[0]
    with Machine(folder.parent) as machine:
        machine.run(f"cd {shlex.quote(str(folder))}; git add .; git commit -m Baseline")
        machine.run(f"cd {shlex.quote(str(folder))}; dvc exp run --name fewer -S evaluate.queries=1")
    _, baseline, fewer = csv.DictReader(dvc(folder, "exp", "show", "--csv", "--only-changed").strip().splitlines())
    client = MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
    for row, queries in ((baseline, "2"), (fewer, "1")):
        run = client.get_run(row["mlflow_run"])
        assert row["evaluate.queries"] == run.data.params["evaluate.queries"] == queries
    assert fewer["Experiment"] == run.info.run_name == run.data.tags["dvc.experiment"] == "fewer"


def test_a_second_repro_runs_nothing_and_a_change_of_labels_costs_only_those_classifiers(trained):
    folder, table, _ = trained
    assert repro(folder)[0] == []
    changed = table.drop(columns="coin").assign(big=table.radius > 4.5, lit=~table.lit)
    changed.to_csv(folder.parent / "labels.csv", index=False)
    stages, printed = repro(folder, "export")
    assert stages == ["labels", "classifiers", "export"]
    assert set(re.findall(r"(\w+): \w+, trained", printed)) == {"big", "lit"}
    engine = Engine(folder / "outputs/bundle")
    assert set(engine.attributes) == {"big", "colour", "lit", "radius"}
    assert len(list((folder / "outputs/bundle/attributes").iterdir())) == 4
    assert engine.compose("lit", num_images=8, seed=0).images[:, 0, 0].mean() < 64
