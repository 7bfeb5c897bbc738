"""The latent side of a bundle, as the sampler takes it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from inference.attribute import Attribute
from inference.backends import Graph
from inference.bundle import PRIOR, Bundle, attribute_file, pack, readings_file
from inference.classifier import Classifier, Floats
from inference.prior import Prior, Space
from inference.sampling import Model

DIMENSIONS_AN_OUTPUT = 32


def read_model(bundle: Bundle, attributes: Mapping[str, Attribute], denoiser: Graph) -> Model:
    space = bundle.unpack(PRIOR, "space", Space)
    bundle.require_shape(PRIOR, space.origin.shape, (bundle.manifest.generator.latent_dim,))
    anchors = bundle.array(PRIOR, "anchors")
    prior = Prior(space, lambda x, sigma: denoiser(x, np.full((1, 1), sigma, np.float32)), anchors)
    best, linear = ({n: _classifier(bundle, n, group, space) for n in attributes} for group in ("best", "linear"))
    for name, attribute in attributes.items():
        bundle.require_shape(attribute_file(name), best[name].bias.shape, (len(attribute.margins),))

    @cache
    def on_anchors(name: str) -> Floats | None:
        if (file := readings_file(name)) not in bundle.contents:
            return None
        outputs = bundle.array(file, "outputs")
        bundle.require_shape(file, outputs.shape, (len(anchors), len(attributes[name].margins)))
        return outputs

    return Model(prior, attributes, best, linear, on_anchors)


def with_readings(bundle: Bundle) -> Bundle:
    """The bundle with its classifiers' outputs on the anchors, where they are small and would be slow to compute."""
    space, anchors = bundle.unpack(PRIOR, "space", Space), bundle.array(PRIOR, "anchors").astype(np.float32)
    files = dict(bundle.contents)
    for attribute in bundle.manifest.attributes:
        if len(attribute.margins) * DIMENSIONS_AN_OUTPUT <= len(space.origin):
            classifier = _classifier(bundle, attribute.name, "best", space)
            files[readings_file(attribute.name)] = pack(outputs=classifier(anchors))
    return Bundle(bundle.manifest, files)


def _classifier(bundle: Bundle, name: str, group: str, space: Space) -> Classifier:
    return bundle.unpack(attribute_file(name), group, Classifier).after(space.basis, space.origin)


def truncated(model: Model, psi: float) -> Model:
    """The model in which u stands for the latent at ψ·u, so that guidance and the check see what will be decoded."""
    if psi == 1:
        return model
    space = model.prior.space
    shrink, origin = psi * np.eye(len(space.origin), dtype=np.float32), np.zeros_like(space.origin)
    best, linear = ({n: c.after(shrink, origin) for n, c in each.items()} for each in (model.classifiers, model.linear))
    return Model(replace(model.prior, space=replace(space, basis=psi * space.basis)), model.attributes, best, linear)
