"""A small real bundle with known answers.

Latents are Gaussian, and the generator adds one wave to a grey picture for each of their coordinates, which the encoder
undoes. Every attribute is a simple function of the standardised coordinates t = (z − ORIGIN) / SPREAD.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from inference import bundle
from inference.attribute import Attribute
from inference.classifier import Classifier
from inference.images import Preprocessing
from inference.prior import Space

DIM, SIZE = 48, 16
ORIGIN, SPREAD = np.linspace(-0.5, 0.5, DIM), np.linspace(1.3, 0.7, DIM)
AXES = np.eye(DIM)
HAIR = ("black", "blond", "light brown", "=red")
LOGIT_MARGIN, AGE_MARGIN, AGE_TOLERANCE = 0.5, 1.0, 3.0


def standardised(latents):
    return (latents - ORIGIN) / SPREAD


def latents(**coordinates):
    """One latent, at the centre except as in `t0=-1`."""
    return (ORIGIN + SPREAD * sum(x * AXES[int(name[1:])] for name, x in ({"t0": 0} | coordinates).items()))[None]


def _graph(nodes, inputs, output, **weights):
    def described(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        [helper.make_node(op, given.split(), [result]) for result, op, given in nodes],
        "toy",
        [described(*pair) for pair in inputs.items()],
        [described("y", output)],
        [
            numpy_helper.from_array(np.asarray(w, np.int64 if k == "shape" else np.float32), k)
            for k, w in weights.items()
        ],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def _graphs():
    cosines = np.cos(np.pi * np.arange(7)[:, None] * (np.arange(SIZE) + 0.5) / SIZE)
    waves = np.einsum("ah,bw->abhw", cosines, cosines).reshape(49, -1)[1:]
    waves = 0.04 * np.repeat(waves[:, None], 3, 1).reshape(DIM, -1)
    picture, latent = ["n", 3, SIZE, SIZE], ["n", DIM]
    draw = [("a", "MatMul", "x w"), ("y", "Reshape", "a shape")]
    read = [("a", "Reshape", "x shape"), ("y", "MatMul", "a w")]
    denoise = [("a", "Mul", "sigma sigma"), ("b", "Add", "a v"), ("c", "Div", "v b"), ("y", "Mul", "x c")]
    inputs = {"x": latent, "sigma": [1, 1]}
    graphs = {
        bundle.DECODER: _graph(draw, {"x": latent}, picture, w=waves, shape=[-1, *picture[1:]]),
        bundle.ENCODER: _graph(read, {"x": picture}, latent, w=np.linalg.pinv(waves), shape=[-1, waves.shape[1]]),
        bundle.DENOISER: _graph(denoise, inputs, latent, v=SPREAD**2),
    }
    z, image = AXES[:1], waves[:1].reshape(1, *picture[1:])
    examples = {
        bundle.DECODER: ([z], image),
        bundle.ENCODER: ([image], z),
        bundle.DENOISER: ([z, np.ones((1, 1))], z * SPREAD**2 / (SPREAD**2 + 1)),
    }
    probe = {f"{name}.output": output for name, (_, output) in examples.items()}
    probe |= {f"{name}.input{i}": x for name, (given, _) in examples.items() for i, x in enumerate(given)}
    return graphs | {bundle.PROBE: bundle.pack(**{key: x.astype(np.float32) for key, x in probe.items()})}


def _prior():
    sigmas, variances = np.geomspace(0.01, 100, 9), SPREAD**2
    arrays = ORIGIN, AXES, variances, sigmas, 1 / (1 / variances + 1 / sigmas[:, None] ** 2), np.sqrt(DIM) + 3
    anchors = SPREAD * np.random.default_rng(0).standard_normal((4096, DIM))
    return bundle.pack(space=Space(*(np.array(x, np.float32) for x in arrays)), anchors=anchors.astype(np.float16))


def _attribute(name, weight, bias=0.0, hidden=None, usable=True, **kind):
    """`weight` [K, D] and `hidden` [H, D] act on t. The hidden units are summed."""
    weight = np.atleast_2d(weight).T
    linear = Classifier.linear(weight, np.full(weight.shape[1], bias))
    best = linear
    if hidden is not None:
        best = Classifier(linear.weight, linear.bias, hidden.T, np.zeros(len(hidden)), np.ones((len(hidden), 1)))
    best, linear = (c.after(np.diag(1 / SPREAD), -ORIGIN / SPREAD) for c in (best, linear))
    best, linear = (Classifier(*(x.astype(np.float32) for x in vars(c).values())) for c in (best, linear))
    scores = {"model": "linear" if hidden is None else "mlp", "labelled": 100, "score": 0.9, "constant_score": 0.5}
    return Attribute(name=name, usable=usable, **scores, **kind), bundle.pack(best=best, linear=linear)


def binary(name, direction, usable=True):
    kind = {"kind": "binary", "classes": ("no", "yes"), "margins": (LOGIT_MARGIN,) * 2, "metric": "accuracy"}
    return _attribute(name, [0 * direction, 4 * direction], usable=usable, **kind)


def categorical(name, directions, classes):
    kind = {"kind": "categorical", "classes": classes, "margins": (LOGIT_MARGIN,) * len(classes), "metric": "accuracy"}
    return _attribute(name, 4 * directions, **kind)


def continuous(name, direction, hidden=None, centre=40, deviation=12):
    """By default, an age from 0 to 80."""
    unit = deviation / 12
    kind = {"kind": "continuous", "range": (centre - 40 * unit, centre + 40 * unit), "deviation": deviation}
    kind |= {"tolerance": AGE_TOLERANCE * unit, "margins": (AGE_MARGIN * unit,), "metric": "rmse"}
    return _attribute(name, deviation * direction, centre, hidden, **kind)


def faces():
    return [
        binary("smile", AXES[0]),
        binary("glasses", AXES[1]),
        binary("frown", -AXES[0]),  # excludes `smile`, which only the model can know
        continuous("age", 0.6 * AXES[1] + 0.8 * AXES[2]),
        categorical("hair", AXES[3:7], HAIR),
        categorical("digit", AXES[7:10], ("1", "2", "10")),
        continuous("curl", AXES[10] / 2, hidden=3 * np.array([AXES[10] + AXES[11], AXES[10] - AXES[11]])),
        binary("noise", AXES[12], usable=False),
    ]


def crowd():
    """Forty attributes, each correlated by a half with every other."""
    return [binary(f"a{k}", (AXES[k] + AXES[-1]) / np.sqrt(2)) for k in range(40)]


def write(folder, attributes, generator="toy", largest_misfit=0.3):
    preprocessing = Preprocessing(SIZE, 3)
    info = bundle.GeneratorInfo(
        id=generator, latent_dim=DIM, preprocessing=preprocessing, typical_misfit=0.01, largest_misfit=largest_misfit
    )
    files = _graphs() | {bundle.PRIOR: _prior()} | {bundle.attribute_file(a.name): data for a, data in attributes}
    bundle.Bundle(bundle.Manifest(generator=info, attributes=tuple(a for a, _ in attributes)), files).write(folder)
    return folder
