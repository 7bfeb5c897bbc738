"""Trains the judge on real images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.data.labels import Column
from pipeline.models.autoencoder import shrunk, to_float
from pipeline.models.judge import Judge
from pipeline.params import JudgeParams
from pipeline.training.batches import Batches, Shards, jitter
from pipeline.training.loop import optimise
from pipeline.training.targets import as_targets, target_losses
from pipeline.training.worker import Worker

BATCH_SIZE = 64
SHIFT = 0.1  # of half the image's side


def train_judge(worker: Worker, shards: Shards, columns: Sequence[Column], params: JudgeParams, seed: int) -> Judge:
    """The columns' first rows label the images of `shards`. Continuous outputs come out in the labels' own units."""
    torch.manual_seed(seed)
    random = torch.Generator().manual_seed(seed)
    targets = [as_targets(column) for column in columns]
    known = [t[~t.isnan()] for t in targets]
    units = [(k.mean(), k.std()) if t.shape[1] == 1 else (0.0, 1.0) for t, k in zip(targets, known, strict=True)]
    targets = [(t - centre) / unit for t, (centre, unit) in zip(targets, units, strict=True)]
    _, size, _, channels = shards[0].shape
    judge = Judge(size, channels, params.width, [t.shape[1] for t in targets])
    judge.to(worker.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    stream = Batches(shards, BATCH_SIZE, random)
    # Shifts are the one change that leaves any label true; turning or tinting would falsify a slant or a colour.
    amounts = torch.tensor([params.jitter, params.jitter, SHIFT] * 2 + [params.jitter] * 4)

    def losses() -> dict[str, Tensor]:
        images, rows = next(stream)
        draws = (torch.rand(len(rows), 10, generator=random) * 2 - 1) * amounts
        small = torch.cat([shrunk(to_float(part)) for part in worker.part(images).split(max(1, (1 << 22) // size**2))])
        with worker.autocast():
            _, outputs = judge(jitter(small, worker.part(draws), 1.0))
        wanted = [worker.part(t[rows]) for t in targets]
        terms = [target_losses(o, t.nan_to_num()) * ~t[:, 0].isnan() for o, t in zip(outputs, wanted, strict=True)]
        return {"loss": torch.stack(terms).mean()}

    for step, averaged, means in optimise(
        worker, judge, losses, steps=params.steps, learning_rate=0.005, weight_decay=0.3, keep=[random, stream]
    ):
        worker.report(step, means)
        trained = averaged
    last = trained.cpu().heads[-1]
    assert isinstance(last, torch.nn.Linear)
    for weight, bias, (centre, unit) in zip(
        last.weight.split(judge.outputs), last.bias.split(judge.outputs), units, strict=True
    ):
        weight.mul_(unit)
        bias.mul_(unit).add_(centre)
    return trained
