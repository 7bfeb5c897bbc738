"""Trains one attribute's latent classifier: linear or MLP, chosen and calibrated on held-out data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from inference.attribute import Attribute
from inference.classifier import Classifier
from pipeline.data.labels import Column
from pipeline.params import ClassifierParams
from pipeline.training.loop import optimise
from pipeline.training.targets import as_targets, target_losses, target_score
from pipeline.training.worker import Worker

Fit = Callable[[Tensor, Tensor], Classifier]

PENALTIES = (1.0, 10.0, 100.0, 1000.0)
INPUT_NOISES = (0.12, 0.45)  # little suits exact labels, much suits noisy ones
SHARPNESS = 4.0  # of the softplus in training; folded into the weights afterwards
FOLDS = 5
# Held-out labels needed, in all and of the second commonest class, to judge by them alone and not by cross-validation.
ENOUGH, ENOUGH_OF_A_CLASS = 100, 15
# Log-likelihood by which a classifier must beat a constant. Labels that are pure noise seldom get this far.
EVIDENCE = 3.0
# What a latent must clear at guidance_scale 1: in logits, and in held-out errors of a continuous attribute.
LOGIT_MARGIN, ERROR_MARGIN = 2.75, 1.2


def _fit_linear(latents: Tensor, targets: Tensor, penalty: float) -> Classifier:
    weight = torch.zeros(latents.shape[1], targets.shape[1], requires_grad=True)
    bias = _constant(targets).requires_grad_()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=40, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = target_losses(latents @ weight + bias, targets).mean() + penalty / len(latents) * weight.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return Classifier.linear(weight.detach().numpy(), bias.detach().numpy())


def _fit_mlp(latents: Tensor, targets: Tensor, noise: float, params: ClassifierParams, seed: int) -> Classifier:
    torch.manual_seed(seed)
    dim, outputs = latents.shape[1], targets.shape[1]
    network = nn.ModuleList([nn.Linear(dim, outputs), nn.Linear(dim, params.width), nn.Linear(params.width, outputs)])
    direct, hidden, readout = network
    if outputs > 2:  # a labeller's doubt among many classes blurs where each lies; calibration restores it
        targets = F.normalize(targets.square(), p=1)

    def losses() -> dict[str, Tensor]:
        rows = torch.randint(len(latents), (256,))
        x = latents[rows] + noise * torch.randn(len(rows), dim)
        return {"loss": target_losses(direct(x) + readout(F.softplus(hidden(x), beta=SHARPNESS)), targets[rows]).mean()}

    *_, (_, trained, _) = optimise(Worker(), network, losses, steps=params.steps, learning_rate=0.015, weight_decay=0.2)
    weight, bias, inner, inner_bias, outer, outer_bias = (p.numpy().T.copy() for p in trained.parameters())
    return Classifier(weight, bias + outer_bias, inner * SHARPNESS, inner_bias * SHARPNESS, outer / SHARPNESS)


def _constant(targets: Tensor) -> Tensor:
    """The best outputs that ignore the latent: [K]."""
    return targets.mean(0) if targets.shape[1] == 1 else (targets.mean(0) + 0.1 / len(targets)).log()


def _scaled(classifier: Classifier, gain: float, centre: Tensor) -> Classifier:
    """Outputs moved away from `centre` by the factor `gain`."""
    bias = gain * classifier.bias + (1 - gain) * centre.numpy()
    return replace(classifier, weight=gain * classifier.weight, bias=bias, readout=gain * classifier.readout)


@dataclass(frozen=True)
class _Candidate:
    classifier: Classifier  # calibrated
    outputs: Tensor  # for labelled latents that it was not fitted to
    loss: float


def _validate(fit: Fit, latents: Tensor, targets: Tensor, folds: list[Tensor]) -> _Candidate:
    """`folds` are masks of the rows to hold out in turn. Calibration is one temperature, fitted to their outputs."""
    fitted = [fit(latents[~fold], targets[~fold]) for fold in folds]
    outputs = torch.cat([torch.from_numpy(f(latents[fold].numpy())) for f, fold in zip(fitted, folds, strict=True)])
    truth, centre = torch.cat([targets[fold] for fold in folds]), _constant(targets)
    best = minimize_scalar(
        lambda gain: target_losses(centre + gain * (outputs - centre), truth).mean().item(), bounds=(0.05, 3)
    )
    classifier = fitted[0] if len(folds) == 1 else fit(latents, targets)
    return _Candidate(
        _scaled(classifier, float(best.x), centre), centre + float(best.x) * (outputs - centre), float(best.fun)
    )


def _folds(targets: Tensor, held_out: Tensor) -> list[Tensor]:
    counts = targets[held_out].sum(0).sort(descending=True).values
    if min(held_out.sum(), (~held_out).sum()) >= ENOUGH and (len(counts) == 1 or counts[1] >= ENOUGH_OF_A_CLASS):
        return [held_out]
    order = (targets[:, 0] if len(counts) == 1 else targets.argmax(1)).argsort(stable=True)
    return [order.argsort() % FOLDS == fold for fold in range(min(FOLDS, len(targets)))]


def _logit_margins(outputs: Tensor, targets: Tensor) -> tuple[float, ...]:
    """A class's margin is lowered to the lead of its median member, so that rare and faint classes stay reachable."""
    margins = []
    for k in range(targets.shape[1]):
        members = outputs[targets.argmax(1) == k]
        leads = members[:, k] - members[:, torch.arange(targets.shape[1]) != k].amax(1)
        margins.append(leads.median().clamp(0, LOGIT_MARGIN).item() if len(leads) else 0.0)
    return tuple(margins)


def train_classifier(
    column: Column, latents: Tensor, train_count: int, params: ClassifierParams, seed: int
) -> tuple[Attribute, Classifier, Classifier]:
    """The attribute, its best classifier and its best linear one. Rows of `latents` from `train_count` are held out."""
    origin = latents[:train_count].mean(0)
    spread = (latents[:train_count] - origin).square().mean().sqrt().clamp(min=1e-6)
    targets = as_targets(column)
    known = ~targets[:, 0].isnan()
    inputs, targets = (latents[known] - origin) / spread, targets[known]
    continuous = column.kind == "continuous"
    ends = targets.min().item(), targets.max().item()
    centre, unit = (targets.double().mean().item(), targets.double().std().item()) if continuous else (0.0, 1.0)
    targets = (targets - centre) / unit

    folds = _folds(targets, known.nonzero()[:, 0] >= train_count)
    validate = partial(_validate, latents=inputs, targets=targets, folds=folds)
    linear = best = min((validate(partial(_fit_linear, penalty=p)) for p in PENALTIES), key=lambda c: c.loss)
    if len(folds) == 1:
        mlps = [validate(partial(_fit_mlp, noise=noise, params=params, seed=seed)) for noise in INPUT_NOISES]
        best = min([linear, *mlps], key=lambda c: c.loss)

    truth = torch.cat([targets[fold] for fold in folds])
    constant = _constant(truth).expand_as(truth)
    constant_loss = target_losses(constant, truth).mean().item()
    gained = math.log((constant_loss + 1e-12) / (best.loss + 1e-12)) / 2 if continuous else constant_loss - best.loss
    score = unit * target_score(best.outputs, truth)
    attribute = Attribute(
        name=column.name,
        kind=column.kind,
        classes=("no", "yes") if column.kind == "binary" else column.classes,
        range=ends if continuous else None,
        deviation=unit if continuous else None,
        tolerance=float(f"{max(min(2 * score, 0.75 * unit), unit / 10):.2g}") if continuous else None,
        margins=(ERROR_MARGIN * score,) if continuous else _logit_margins(best.outputs, truth),
        model="linear" if best is linear else "mlp",
        labelled=len(targets),
        metric="rmse" if continuous else "accuracy",
        score=score,
        constant_score=unit * target_score(constant, truth),
        usable=gained * len(truth) > EVIDENCE,
    )

    def in_own_units(classifier: Classifier) -> Classifier:
        classifier = _scaled(classifier, unit, torch.zeros(()))
        classifier = replace(classifier, bias=classifier.bias + centre)
        return classifier.after(np.eye(len(origin), dtype=np.float32) / spread.item(), (-origin / spread).numpy())

    return attribute, in_own_units(best.classifier), in_own_units(linear.classifier)
