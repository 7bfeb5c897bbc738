"""A latent classifier, with the closed-form gradients that guidance and editing need."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.lazy import cached_property

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]
CHUNK = 1024  # rows whose hidden units fit a processor's cache


@dataclass(frozen=True, eq=False)
class Classifier:
    """z ↦ z·weight + bias + softplus(z·hidden + hidden_bias)·readout. With no hidden units it is linear.

    The outputs are a continuous attribute's value, or one logit for each class (no, then yes, for a binary one).
    """

    weight: Floats  # [D, K]
    bias: Floats  # [K]
    hidden: Floats  # [D, H]
    hidden_bias: Floats  # [H]
    readout: Floats  # [H, K]

    @classmethod
    def linear(cls, weight: Floats, bias: Floats) -> Classifier:
        dim, outputs = weight.shape
        arrays = weight, bias, np.zeros((dim, 0)), np.zeros(0), np.zeros((0, outputs))
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    @property
    def is_linear(self) -> bool:
        return self.hidden.size == 0

    def after(self, basis: Floats, origin: Floats) -> Classifier:
        """The same classifier as a function of u, where z = origin + u·basis."""
        return Classifier(
            basis @ self.weight,
            origin @ self.weight + self.bias,
            basis @ self.hidden,
            origin @ self.hidden + self.hidden_bias,
            self.readout,
        )

    def __call__(self, latents: Floats) -> Floats:
        """[N, D] to [N, K]."""
        starts = range(0, max(len(latents), 1), CHUNK)
        return np.concatenate(
            [self._forward(np.asarray(latents[at : at + CHUNK], np.float32), None)[0] for at in starts]
        )

    def value(self, latents: Floats, classes: Mask | None) -> Floats:
        """[N]: the score, without its gradient."""
        outputs = self._forward(latents, None)[0]
        return outputs[:, 0] if classes is None else _log_odds(outputs, classes, 1.0)[0]

    def score(self, latents: Floats, classes: Mask | None, variance: Floats | None = None) -> tuple[Floats, Floats]:
        """The value, or the log-odds of `classes` ([K] or [N, K]) against the rest: [N], and its gradient [N, D].

        Given a `variance` [D], both are averages over a Gaussian around each latent. For one hidden layer that only
        widens each unit's bend, so the gradient looks as far around as the latent is uncertain.
        """
        outputs, slopes = self._forward(latents, variance)

        def gradient(mix: Floats) -> Floats:
            return mix @ self.weight.T + ((mix @ self.readout.T) * slopes) @ self.hidden.T

        if classes is None:
            return outputs[:, 0], gradient(np.ones_like(outputs))
        score, mix = _log_odds(outputs, classes, 1.0)
        if variance is not None and outputs.shape[1] > 2:
            # Uncertain logits compete as if at a higher temperature: the largest of several Gaussians is near Gumbel.
            temperature = np.sqrt(1 + 0.21 * (np.square(gradient(mix)) @ variance))
            score, mix = _log_odds(outputs, classes, temperature[:, None])
        return score, gradient(mix)

    @cached_property
    def _hidden_squared(self) -> Floats:
        return np.square(self.hidden)

    def _forward(self, latents: Floats, variance: Floats | None) -> tuple[Floats, Floats]:
        inputs, readout = latents @ self.hidden, self.readout
        inputs += self.hidden_bias
        if variance is not None:
            bend = np.sqrt(1 + np.float32(np.pi / 8) * (variance @ self._hidden_squared))
            inputs /= bend
            readout = readout * bend[:, None]
        grown = np.exp(np.clip(inputs, -30, 30))
        total = grown + 1
        outputs = latents @ self.weight + self.bias + np.maximum(np.log(total), inputs) @ readout
        return outputs, np.divide(grown, total, out=grown)


def _log_odds(logits: Floats, classes: Mask, temperature: float | Floats) -> tuple[Floats, Floats]:
    """The soft maximum of the logits inside `classes` less that of those outside, and its gradient."""
    if logits.shape[1] == 2:
        signs = np.where(classes, np.ones_like(logits), np.float32(-1))
        return np.einsum("nk,nk->n", logits, signs), signs
    scaled = np.ascontiguousarray((logits / temperature).T)  # numpy reduces quickly only across rows
    inside = np.atleast_2d(classes).T
    sides = np.where(np.stack([inside, ~inside]), scaled, np.float32(-np.inf))
    top = sides.max(1, keepdims=True)
    shares = np.exp(sides - top)
    total = shares.sum(1, keepdims=True)
    peak, shares = (top + np.log(total))[:, 0], shares / total
    return (peak[0] - peak[1]) * np.ravel(temperature).astype(np.float32), (shares[0] - shares[1]).T
