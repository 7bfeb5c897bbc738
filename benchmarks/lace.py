"""The default sampler beside LACE (Nie et al., 2021). Run in a finished StyleGAN2 project: python -m benchmarks.lace"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, pairwise

import numpy as np
import torch
import torch.nn.functional as F
from scipy.integrate import solve_ivp
from torch import Tensor, nn

from benchmarks.timing import medians, shown, timer
from inference import Engine
from inference.classifier import Floats
from pipeline import generators, paths
from pipeline.data.labels import Column, read_columns
from pipeline.data.latents import Latents
from pipeline.environment import tune_allocator
from pipeline.evaluation.distances import frechet
from pipeline.evaluation.terms import Term, all_hold, as_query, plain_terms, random_queries
from pipeline.evaluation.viewer import Viewer
from pipeline.models import saving
from pipeline.models.judge import Judge
from pipeline.params import Params, load
from pipeline.training.classifier import train_classifier
from pipeline.training.loop import optimise
from pipeline.training.targets import target_losses
from pipeline.training.worker import Worker

QUERIES, SAMPLES, POOL = 8, 120, 8000
# (weight of the energy, width of a continuous term's edge in deviations)
SETTINGS = [(0.1, 0.1), (0.3, 0.25), (1.0, 0.25), (1.0, 1.0), (2.0, 0.25)]


class Lace:
    """An MLP classifier on W, pulled back through the mapping network, and an adaptive ODE in Z."""

    def __init__(self, mapping: nn.Module, columns: Sequence[Column], latents: Latents, params: Params) -> None:
        """It learns from the same samples, labelled by the same image model, as our classifiers did."""
        assert latents.samples, "LACE needs the sample route"
        self.mapping, self.names = mapping, [column.name for column in columns]
        real, count = torch.tensor(latents.samples.real_features), len(latents.train)
        heads = [train_classifier(column, real, count, params.classifiers, params.seed)[1] for column in columns]
        outputs = [torch.from_numpy(head(latents.samples.features)) for head in heads]
        self.units = [(x.mean(), x.std()) for x in outputs]
        targets = [x.softmax(1) if x.shape[1] > 1 else (x - x.mean()) / x.std() for x in outputs]
        w = torch.tensor(latents.samples.labelled)
        self.centre, self.spread, self.sizes = w.mean(0), w.std(0).mean(), [x.shape[1] for x in outputs]
        layers = [(nn.Linear(a, b), nn.LeakyReLU(0.2)) for a, b in pairwise([w.shape[1], 512, 384, 256, 128])]
        self.network = nn.Sequential(*(part for layer in layers for part in layer), nn.Linear(128, sum(self.sizes)))

        def losses() -> dict[str, Tensor]:
            rows = torch.randint(len(w), (256,))
            pairs = zip(self.names, self.outputs(w[rows]), targets, strict=True)
            return {name: target_losses(output, target[rows]).mean() for name, output, target in pairs}

        *_, (_, self.network, _) = optimise(
            Worker(), self.network, losses, steps=1200, learning_rate=0.003, weight_decay=0.2
        )

    def outputs(self, w: Tensor) -> Sequence[Tensor]:
        return self.network((w - self.centre) / self.spread).split(self.sizes, 1)

    def _energy(self, term: Term, edge: float) -> Callable[[Sequence[Tensor]], Tensor]:
        """−log p(term), with log(1 − p) for a negation."""
        index = self.names.index(term.name)
        if self.sizes[index] > 1:
            allowed = torch.from_numpy(term.test(np.arange(self.sizes[index], dtype=np.float32)))
            return lambda outputs: -outputs[index].log_softmax(1)[:, allowed].logsumexp(1).sum()
        line = torch.linspace(-5, 5, 10_001)
        holds = term.test((self.units[index][0] + self.units[index][1] * line).numpy())
        bound, sign = line[np.diff(holds).argmax()], 1 if holds[-1] else -1
        return lambda outputs: F.softplus(sign * (bound - outputs[index]) / edge).sum()

    def sample(self, terms: Sequence[Term], count: int, weight: float, edge: float) -> Floats:
        energies, start = [self._energy(term, edge) for term in terms], torch.randn(count, self.mapping.noise_dim)

        def velocity(t: float, flat: np.ndarray) -> np.ndarray:
            z = torch.tensor(flat, dtype=torch.float32).view_as(start).requires_grad_()
            outputs = self.outputs(self.mapping(z))
            (gradient,) = torch.autograd.grad(sum(energy(outputs) for energy in energies), z)
            return 0.5 * (0.1 + 19.9 * t) * weight * gradient.numpy().ravel()

        # RK45 is Dormand–Prince. Time runs from 1 to 0, so this descends the energy.
        end = solve_ivp(velocity, (1, 0), start.numpy().ravel(), "RK45", t_eval=[0], rtol=1e-3, atol=1e-3).y
        return self.mapping(torch.tensor(end, dtype=torch.float32).view_as(start)).numpy()


def main() -> None:
    tune_allocator()
    torch.manual_seed(0)
    engine, columns = Engine(paths.BUNDLE), read_columns(paths.LABELS)
    mapping = generators.load(paths.GENERATOR).network.mapping
    viewer = Viewer(saving.load(Judge, paths.JUDGE), columns)
    lace = Lace(mapping, columns, Latents.read(paths.LATENTS), load())
    pool = viewer.see(engine.decode(mapping.sample(POOL, torch.Generator().manual_seed(1)).numpy()))
    choices = {column.name: plain_terms(engine.attributes[column.name], column.values) for column in columns}
    cases = []
    for negation in (False, True):
        queries = random_queries(choices, negation, np.random.default_rng(negation))
        cases += islice((terms for terms in queries if all_hold(terms, pool.values).sum() >= 2 * SAMPLES), QUERIES // 2)
    matching = [pool.features[all_hold(terms, pool.values)] for terms in cases]

    def ours(terms: Sequence[Term], count: int, scale: float) -> Floats:
        return engine.sample(as_query(terms), num_images=count, seed=0, guidance_scale=scale, check=False)

    samplers = {f"tilted, scale {scale:g}": partial(ours, scale=scale) for scale in (0, 0.5, 1)}
    samplers |= {f"LACE, weight {w:g}, edge {e:g}": partial(lace.sample, weight=w, edge=e) for w, e in SETTINGS}
    print("| Sampler | All terms seen | Distance | 1 sample | 16 samples |\n|---|---|---|---|---|")
    floor = np.mean([frechet(features[:SAMPLES], features[SAMPLES:]) for features in matching])
    print(f"| Filtered by the judge | 100% | {floor:.1f} | | |")
    for name, sample in samplers.items():
        seen = [viewer.see(engine.decode(sample(terms, SAMPLES))) for terms in cases]
        accuracy = np.mean([all_hold(terms, x.values).mean() for terms, x in zip(cases, seen, strict=True)])
        distance = np.mean([frechet(x.features, f[SAMPLES:]) for x, f in zip(seen, matching, strict=True)])
        times = (np.mean(medians(*(timer(sample, terms, n) for terms in cases[::3]), repeats=1)) for n in (1, 16))
        print(f"| {name} | {accuracy:.0%} | {distance:.1f} |", " | ".join(map(shown, times)), "|", flush=True)


if __name__ == "__main__":
    main()
