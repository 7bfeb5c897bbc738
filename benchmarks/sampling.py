"""`Engine.sample` beside the paper's recipe. Run in the finished digits project: python -m benchmarks.sampling"""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.timing import medians, timer
from inference import Engine
from inference.bundle import PRIOR, Bundle, attribute_file
from inference.classifier import Classifier
from inference.paper import DDIM_STEPS, EDGE, ddim_levels
from inference.prior import Space
from pipeline import paths
from pipeline.environment import tune_allocator
from pipeline.models import saving
from pipeline.models.denoiser import Denoiser

DIGIT, THICK, UPRIGHT = 3, 2.6, -0.8
QUERY = f"digit == {DIGIT} & thickness > {THICK} & slant < {UPRIGHT}"
FIRST_IMAGE = (
    f"import sys, inference; inference.Engine(sys.argv[1]).compose({QUERY!r}); assert 'torch' not in sys.modules"
)


def papers_recipe(project: Path) -> Callable[[int], Tensor]:
    """The same prior and classifiers in eager PyTorch: autograd guidance, 200 DDIM steps, and no redraws."""
    bundle, denoiser = Bundle.read(project / paths.BUNDLE), saving.load(Denoiser, project / paths.PRIOR)
    space = bundle.unpack(PRIOR, "space", Space)
    widths = {a.name: EDGE * (a.deviation or 1) for a in bundle.manifest.attributes}

    def network(name: str) -> Callable[[Tensor], Tensor]:
        c = bundle.unpack(attribute_file(name), "best", Classifier).after(space.basis, space.origin)
        weight, bias, hidden, shift, readout = map(torch.tensor, (c.weight, c.bias, c.hidden, c.hidden_bias, c.readout))
        return lambda z: torch.addmm(bias, z, weight) + F.softplus(torch.addmm(shift, z, hidden)) @ readout

    digit, thickness, slant = map(network, ("digit", "thickness", "slant"))
    sigmas = ddim_levels(DDIM_STEPS)

    def sample(count: int) -> Tensor:
        x = torch.randn(count, len(space.variances)) * sigmas[0]
        for sigma, target in itertools.pairwise(sigmas):
            size = (1 + sigma**2) ** 0.5
            z = (x / size).requires_grad_()
            log_p = digit(z).log_softmax(1)[:, DIGIT].sum()
            log_p = log_p + F.logsigmoid((thickness(z) - THICK) / widths["thickness"]).sum()
            log_p = log_p + F.logsigmoid((UPRIGHT - slant(z)) / widths["slant"]).sum()
            (force,) = torch.autograd.grad(log_p, z)
            x = x + (1 - target / sigma) * (denoiser(x, torch.tensor([[sigma]])) + sigma**2 / size * force - x)
        return x

    return sample


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """Not in turns: PyTorch's threads spin on after it returns, and would be charged to whatever comes next."""
    return medians(timer(work), repeats=repeats)[0]


def rows(project: Path = Path()) -> Iterator[tuple[str, ...]]:
    tune_allocator()
    engine, baseline = Engine(project / paths.BUNDLE), papers_recipe(project)
    unseen = (f"digit == {DIGIT} & thickness > {THICK + n * 1e-6} & slant < {UPRIGHT}" for n in itertools.count(1))

    def sample_unseen(count: int) -> object:
        return engine.sample(next(unseen), num_images=count)

    yield "Samples", "The paper's recipe", "`Engine.sample`", "Faster by", "With a query not seen before"
    for count in (1, 16, 1024):
        theirs = median_seconds(partial(baseline, count), 5)
        ours = median_seconds(partial(engine.sample, QUERY, num_images=count), 31)
        cold = median_seconds(partial(sample_unseen, count), 31)
        yield (
            f"{count:,}",
            f"{theirs * 1e3:.0f} ms",
            f"{ours * 1e3:.1f} ms",
            f"{theirs / ours:.0f}×",
            f"{theirs / cold:.0f}×",
        )


def main() -> None:
    heading, *body = rows()
    for row in (heading, ["---"] * len(heading), *body):
        print("|", " | ".join(row), "|")
    command = [sys.executable, "-c", FIRST_IMAGE, paths.BUNDLE]
    print(
        f"\nFrom process start to the first image: {median_seconds(partial(subprocess.check_call, command), 5):.2f} s"
    )


if __name__ == "__main__":
    main()
