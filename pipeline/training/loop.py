"""The one loop that trains every network."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from inference.errors import InputError
from pipeline.training import state
from pipeline.training.worker import Worker

Model = TypeVar("Model", bound=nn.Module)
Losses = dict[str, Tensor]
REPORTS = 50


def _orthogonal(update: Tensor) -> Tensor:
    """The update with its singular values brought near 1 by Newton–Schulz steps, as in Muon (Jordan et al., 2024)."""
    x = update.flatten(1)
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).reshape(update.shape)


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= 16


def optimise(
    worker: Worker,
    model: Model,
    losses: Callable[[], Losses | Iterator[Losses]],
    *,
    steps: int,
    learning_rate: float,
    weight_decay: float = 0.0,
    momentum: float = 0.9,
    keep: Sequence[state.Part] = (),
) -> Iterator[tuple[int, Model, dict[str, float]]]:
    """Minimise the sum of `losses()`. Now and then, and at the end, yields (step, averaged model, mean losses).

    A batch too large for the memory yields its losses in parts that add up, and each is let go before the next.

    Weight matrices take orthogonalised steps, which reach a given loss in far fewer steps than Adam; the rest use Adam.

    The loop resumes from the worker's checkpoint, so a training calls it once. `keep` is whatever else changes from
    step to step, such as the random stream and the batches.
    """
    parameters = [p for p in model.parameters() if p.requires_grad]
    matrices = {p: torch.zeros_like(p) for p in parameters if _is_matrix(p)}
    adam = torch.optim.Adam([p for p in parameters if p not in matrices], betas=(momentum, 0.99), fused=True)
    averaged = copy.deepcopy(model).eval().requires_grad_(False)
    sums: dict[str, Tensor] = {}
    parts = [model, averaged, adam, *matrices.values(), torch.default_generator, *keep]
    reported = state.restore(worker.checkpoint, parts) if worker.checkpoint else 0

    def require_finite(step: int, means: dict[str, float]) -> None:
        if not (math.isfinite(sum(means.values())) and all(p.isfinite().all() for p in parameters)):
            found = f"the losses are {means}" if means else "some weights are NaN or infinite"
            raise InputError(f"Training diverged by step {step}: {found}. Lower the learning rate.")

    def checkpoint(step: int) -> bytes:
        require_finite(step, {})  # or every later run would resume from a spoilt one
        return state.dump(step, parts)

    for step in range(reported + 1, steps + 1):
        rate = learning_rate * min(step / (0.02 * steps + 1), 1.0, 1.5 * (1 - (step - 1) / steps))
        model.zero_grad()
        for terms in [found] if isinstance(found := losses(), dict) else found:
            torch.stack(list(terms.values())).sum().backward()
            sums |= {name: sums.get(name, 0) + value.detach() for name, value in terms.items()}
        worker.average(p.grad for p in parameters if p.grad is not None)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        with torch.no_grad(), worker.autocast():
            for matrix, velocity in matrices.items():
                if matrix.grad is None:
                    continue
                velocity.lerp_(matrix.grad, 1 - momentum)
                update = _orthogonal(matrix.grad.lerp(velocity, momentum))
                # This factor gives the step the size of a typical Adam step, so that one rate serves both.
                size = 0.2 * math.sqrt(max(len(matrix), matrix[0].numel()))
                matrix.mul_(1 - rate * weight_decay).add_(update, alpha=-rate * size)
            torch._foreach_lerp_(list(averaged.parameters()), list(model.parameters()), min(1.0, 30 / step))
            for kept, current in zip(averaged.buffers(), model.buffers(), strict=True):
                kept.copy_(current)
        if step == steps or step % math.ceil(steps / REPORTS) == 0:
            worker.average(sums.values())
            means = {name: total.item() / (step - reported) for name, total in sums.items()}
            require_finite(step, means)
            yield step, averaged, means
            sums, reported = {}, step
        if step < steps:  # so that a resumed loop still yields
            worker.offer(step, partial(checkpoint, step))
