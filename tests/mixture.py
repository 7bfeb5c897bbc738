"""A Gaussian mixture with an exact denoiser and linear attributes, so that every conditional has a known answer."""

import numpy as np
from scipy.special import softmax

from inference.attribute import Attribute
from inference.classifier import Classifier
from inference.methods import Request
from inference.prior import Prior, Space
from inference.sampling import Model


class Mixture:
    def __init__(self, weights, means, deviation):
        self.weights, self.deviation = np.array(weights), deviation
        self.means = np.array(means, float) - self.weights @ means

    def sample(self, count, seed=0):
        random = np.random.default_rng(seed)
        centres = self.means[random.choice(len(self.weights), count, p=self.weights)]
        return (centres + self.deviation * random.standard_normal(centres.shape)).astype(np.float32)

    def membership(self, x, sigma=0.0):
        distances = np.square(x[:, None] - self.means).sum(2) / (self.deviation**2 + sigma**2)
        return softmax(np.log(self.weights) - distances / 2, axis=1)

    def denoise(self, x, sigma):
        keep = self.deviation**2 / (self.deviation**2 + sigma**2)
        return (keep * x + (1 - keep) * self.membership(x, sigma) @ self.means).astype(np.float32)

    def model(self, directions, anchors=16384):
        """`directions` are the attributes' weights. Those named is_… are binary, and the rest continuous."""
        clean = self.sample(40000, seed=1)
        noise = np.random.default_rng(2).standard_normal(clean.shape)
        sigmas = np.geomspace(0.01, 100, 25)
        residuals = [np.square(self.denoise(clean + s * noise, s) - clean).mean(0) for s in sigmas]
        dim = clean.shape[1]
        arrays = np.zeros(dim), np.eye(dim), clean.var(0), sigmas, residuals, np.sqrt(dim) + 5
        space = Space(*(np.array(array, np.float32) for array in arrays))
        attributes, classifiers = {}, {}
        for name, direction in directions.items():
            weight, spread = np.array(direction, float)[:, None], float((clean @ direction).std())
            kind = {"kind": "continuous", "range": (-6 * spread, 6 * spread), "deviation": spread, "tolerance": 0.2}
            kind |= {"margins": (0.02,), "metric": "rmse"}
            if name.startswith("is_"):
                weight = np.hstack([0 * weight, weight])
                kind = {"kind": "binary", "classes": ("no", "yes"), "margins": (0.02, 0.02), "metric": "accuracy"}
            scores = {"model": "linear", "labelled": 1, "score": 0.0, "constant_score": 1.0, "usable": True}
            attributes[name] = Attribute(name=name, **kind, **scores)
            classifiers[name] = Classifier.linear(weight, np.zeros(weight.shape[1]))

        def with_anchors(samples):
            return Model(Prior(space, self.denoise, samples), attributes, classifiers, classifiers)

        bare = with_anchors(np.zeros((0, dim), np.float32))
        return with_anchors(request(bare, "").sample(range(10**6, 10**6 + anchors), check=False)) if anchors else bare


def request(model, query, method="tilted", scale=1.0, steps=None):
    return Request(model, query, method, lambda name: scale, steps)
