"""Pretrained generators: `inversion PROJECT` against per-image optimisation, and `memory` at 1024²."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from inference import Engine
from inference.images import Pixels
from pipeline import generators, paths
from pipeline.data.store import ImageStore
from pipeline.environment import tune_allocator
from pipeline.models.autoencoder import to_bytes, to_float
from pipeline.models.stylegan2 import Synthesis

ROOT = Path(__file__).parents[1]
STEPS = 500
RATES = (0.03, 0.1, 0.3, 0.6, 1.0)


def psnr(images: Pixels, others: Pixels) -> float:
    return float(np.mean(10 * np.log10(255**2 / np.square(images - others.astype(float)).mean((1, 2, 3)))))


def optimised(synthesis: Synthesis, images: Pixels, start: Tensor, rate: float) -> Pixels:
    """Adam on the pixel error alone, which is what PSNR rewards."""
    wanted, latents = to_float(torch.tensor(images)), start.clone().requires_grad_()
    adam = torch.optim.Adam([latents], betas=(0.9, 0.99))
    for step in range(STEPS):
        adam.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / STEPS))
        adam.zero_grad()
        (synthesis(latents) - wanted).square().mean((1, 2, 3)).sum().backward()
        adam.step()
    return to_bytes(synthesis(latents.detach())).numpy()


def inversion(project: Path, count: int) -> None:
    tune_allocator()
    images = ImageStore(project / paths.IMAGES).held_out[0][:count]
    engine, generator = Engine(project / paths.BUNDLE, precision="float32"), generators.load(project / paths.GENERATOR)
    assert isinstance(generator, generators.StyleGAN) and generator.inverter
    engine.encode(images[:1])
    for steps in (0, 20, None, 100, 200):
        started = time.perf_counter()
        codes = engine.encode(images, refine_steps=steps)
        each = (time.perf_counter() - started) / count
        print(f"encode, refine_steps={steps}: {psnr(images, engine.decode(codes)):.1f} dB, {each * 1000:.0f} ms each")
    synthesis, spread = generator.network.synthesis.train(), generator.inverter.spread
    mean = generator.inverter.origin
    for space, start in (("W", mean.expand(count, -1)), ("W+", mean.expand(count, synthesis.num_ws, -1))):
        tried = {rate: psnr(images, optimised(synthesis, images, start, rate * float(spread))) for rate in RATES}
        print(f"{STEPS} steps in {space}: " + ", ".join(f"{db:.1f} dB at the rate {r}" for r, db in tried.items()))


def memory() -> None:
    # In a process of its own, since a child's peak memory starts from its parent's.
    write = "from benchmarks.full_size import checkpoint; open('g.pkl', 'wb').write(checkpoint(1024))"
    draw = """from inference import Engine
engine = Engine("bundle")
result = engine.compose(num_images=64, seed=0)
assert engine.decode(result.latents).shape == result.images.shape == (64, 1024, 1024, 3)"""
    convert = "from inference.cli import main; raise SystemExit(main(['convert', 'g.pkl', 'bundle']))"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-c", write], cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True
        )
        for name, code in (("convert", convert), ("compose 64, and decode them again", draw)):
            started, child = time.perf_counter(), subprocess.Popen([sys.executable, "-c", code], cwd=folder)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit(f"{name} failed")
            print(f"{name}: {usage.ru_maxrss * 1024 / 1e9:.2f} GB at most, {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["inversion", "memory"])
    parser.add_argument("project", nargs="?", type=Path, default=Path())
    parser.add_argument("--images", type=int, default=16)
    args = parser.parse_args()
    inversion(args.project, args.images) if args.measure == "inversion" else memory()
