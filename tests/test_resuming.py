"""Checkpoints, without Ray."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from trainings import NAMES, tiny, weights

from inference.errors import InputError
from pipeline import imports
from pipeline.cluster.fingerprint import fingerprint
from pipeline.cluster.storage import Checkpoint, Checkpoints, Storage
from pipeline.params import validate
from pipeline.training import batches
from pipeline.training.loop import optimise
from pipeline.training.worker import Worker


@pytest.mark.parametrize("name", NAMES)
def test_a_training_resumed_at_any_step_ends_exactly_as_an_unbroken_one(name, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_BYTES", 4000)  # two windows an epoch
    train, arguments = tiny(name, steps=10)
    saved, reports = {}, []
    worker = Worker(offer=lambda step, dump: saved.update({step: dump()}), report=lambda *r: reports.append(r))
    unbroken = weights(train(worker, *arguments))
    assert list(saved) == list(range(1, 10))
    for step in (1, 3, 7, 9):
        later = []
        worker = Worker(checkpoint=saved[step], report=lambda *r, later=later: later.append(r))
        assert torch.equal(weights(train(worker, *arguments)), unbroken)
        assert later == reports[step:]


@pytest.mark.parametrize("steps", [1, 1000])
def test_weights_that_turn_nan_under_a_finite_loss_are_neither_saved_nor_returned(steps):
    model, worker = torch.nn.Linear(2, 2), Worker(offer=lambda step, dump: dump())
    with pytest.raises(InputError, match="diverged by step 1:"):
        next(optimise(worker, model, lambda: {"loss": (0 * model.bias).sqrt().sum()}, steps=steps, learning_rate=0.1))


def key(name="generator", **changes):
    return fingerprint(*tiny(name, **{"steps": 10} | changes))


def test_the_key_is_the_same_in_another_process():
    script = "from test_resuming import NAMES, key; print(*map(key, NAMES))"
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": str(Path(__file__).parent)}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split() == list(map(key, NAMES))


def test_the_key_changes_with_any_param_pixel_weight_or_label():
    keys = [*map(key, NAMES), key(steps=11), key(batch_size=9)]
    train, (shards, held_out, params, _, seed, stylegan) = tiny("inverter", 10)
    for changed in (shards[-1][-1, -1, -1], held_out[0, 0, 0], stylegan.synthesis.constant[0, 0, 0]):
        changed[0] += 1
        keys.append(fingerprint(train, (shards, held_out, params, None, seed, stylegan)))
    keys.append(fingerprint(train, (shards, held_out, params, None, seed + 1, stylegan)))
    train, arguments = tiny("judge", 10)
    arguments[1][0].values[5] = float("nan")
    keys.append(fingerprint(train, arguments))
    assert len(set(keys)) == len(keys)


def test_the_key_changes_with_the_code_that_trains_and_no_other(tmp_path, monkeypatch):
    for package in imports.PACKAGES:
        shutil.copytree(imports.ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    before = key()
    monkeypatch.setattr(imports, "ROOT", tmp_path)
    for file, matters in [
        ("inference/sampling.py", False),
        ("pipeline/training/prior.py", False),
        ("pipeline/training/loop.py", True),
        ("pipeline/models/stylegan2.py", True),  # imported by an import
    ]:
        (tmp_path / file).write_text((tmp_path / file).read_text() + "\nchanged = True\n")
        assert (key() != before) == matters, file
        before = key()


A, B = "a" * 32, "b" * 32


def at(step):
    return Checkpoint(step, b"state\n%d" % step, [(step, {"loss": 0.5})])


def test_the_latest_whole_checkpoint_is_read_and_older_ones_go(tmp_path):
    checkpoints = Checkpoints(Storage(str(tmp_path / "é #1?")), "prior", A)
    assert checkpoints.latest() is None
    for step in (8, 9, 10):
        checkpoints.save(at(step))
    assert checkpoints.latest() == at(10) and len(list(tmp_path.glob("*/*"))) == 2
    newest = next(tmp_path.glob("*/*-10-*"))
    newest.write_bytes(newest.read_bytes()[:-1])
    assert checkpoints.latest() == at(9)
    checkpoints.discard()
    assert not list(tmp_path.glob("*/*"))


def test_a_stale_checkpoint_is_never_read_and_goes_at_once_from_the_projects_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("prior", "judge"):
        Checkpoints(Storage(None), name, A).save(at(5))
    assert Checkpoints(Storage(None), "prior", B).latest() is None
    assert [file.name[:5] for file in (tmp_path / "outputs/cache/training").iterdir()] == ["judge"]


def test_a_shared_storage_keeps_others_checkpoints_for_a_week_and_other_files_for_ever(tmp_path):
    theirs, ours = (Checkpoints(Storage(str(tmp_path)), "prior", name) for name in (A, B))
    theirs.save(at(5))
    (tmp_path / "mine.checkpoint").touch()
    assert ours.latest() is None and theirs.latest() == at(5)
    for file in tmp_path.iterdir():
        os.utime(file, (time.time() - 8 * 24 * 3600,) * 2)
    assert theirs.latest() == at(5) and ours.latest() is None
    assert [file.name for file in tmp_path.iterdir()] == ["mine.checkpoint"]


def test_a_storage_that_fails_is_refused_at_first_and_only_reported_later(tmp_path, capsys):
    checkpoints = Checkpoints(Storage(str(folder := tmp_path / "shared")), "prior", A)
    folder.rmdir()
    folder.touch()
    checkpoints.save(at(1))
    assert "Cannot save a checkpoint" in capsys.readouterr().err
    with pytest.raises(InputError, match="Cannot write to cluster.storage"):
        Storage(str(folder))


@pytest.mark.parametrize("storage", ["", "http://host/folder", "s3://", "s3://key:secret@bucket/folder"])
def test_a_storage_is_a_folder_or_a_bucket(storage):
    with pytest.raises(InputError, match="`cluster.storage`"):
        validate({"cluster": {"storage": storage}})


def test_a_batch_smaller_than_the_workers_is_named():
    with pytest.raises(InputError, match="A batch of 2 cannot be divided among 3 workers"):
        Worker(0, 3).part(torch.zeros(2))
