"""One form for every kind of label, so that the classifiers and the judge share their losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.data.labels import Column


def as_targets(column: Column) -> Tensor:
    """[N, K] class probabilities (no, then yes, when binary), or [N, 1] values. An unknown label's row is NaN."""
    if column.values.ndim == 2:  # a labeller's probabilities
        return torch.from_numpy(column.values.copy())
    values = torch.from_numpy(column.values.copy())[:, None]
    if column.kind == "binary":
        return torch.cat([1 - values, values], 1)
    if column.kind == "categorical":
        return torch.where(values.isnan(), torch.nan, (values == torch.arange(len(column.classes))).float())
    return values


def target_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, or squared error, for each row: [N]."""
    if targets.shape[1] == 1:
        return (outputs - targets).square()[:, 0]
    return F.cross_entropy(outputs, targets, reduction="none")


def target_score(outputs: Tensor, targets: Tensor) -> float:
    """Accuracy, or root mean squared error."""
    if targets.shape[1] == 1:
        return target_losses(outputs, targets).mean().sqrt().item()
    return (outputs.argmax(1) == targets.argmax(1)).float().mean().item()
