"""Checkpoints, without Ray."""

import pytest
import torch
from trainings import NAMES, tiny, weights

from pipeline.training import batches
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
