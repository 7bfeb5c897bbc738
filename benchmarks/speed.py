"""Prints the tables of docs/speed.md: python -m benchmarks.speed [PART …] [--diffae CHECKPOINT]"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import baselines, full_size, sampling, solver, stages
from benchmarks.full_size import QUERY
from benchmarks.timing import baseline, cli_megabytes, medians, seconds, shown, timer
from inference import Engine
from inference.backends import open_vino
from inference.photos import as_pixels
from inference.threads import available_cores
from pipeline import paths

Rows = Iterator[tuple[str, ...]]
COMPARISON = "Measurement", "Baseline", "Ours", "Result", "Target"
EDIT = "a5 & a6"


def stylegan2(size: int) -> Path:
    return full_size.built(f"stylegan2-{size}", partial(full_size.stylegan2, size))


def _compared(what: str, theirs: float, ours: float, target: str = "") -> tuple[str, ...]:
    return what, shown(theirs), shown(ours), f"{theirs / ours:.1f}× faster", target


def _peak_flops() -> float:
    """The best rate of a bfloat16 matrix product, over several sizes, in PyTorch or in OpenVINO."""
    ov, core = open_vino.runtime()
    rates = []
    for size in (512, 1024, 2048):
        x, given = torch.randn(4096, size).bfloat16(), ov.opset13.parameter([4096, size], ov.Type.bf16)
        weight = ov.opset13.convert(ov.opset13.constant(x[:size].float().numpy()), ov.Type.bf16)
        model = ov.Model([ov.opset13.matmul(given, weight, False, True)], [given])
        request = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": available_cores()}).create_infer_request()
        request.get_input_tensor().data[:] = x.view(torch.float16).numpy()
        for work in (timer(torch.mm, x, x[:size].T), timer(request.infer, share_outputs=True)):
            rates.append(2 * 4096 * size**2 / min(work() for _ in range(8)))
    return max(rates)


def decoding() -> Rows:
    """StyleGAN2, and sampling beside it."""
    yield COMPARISON
    precision = open_vino.BACKEND.precisions("cpu")[0]
    engine, exact = (Engine(stylegan2(1024), precision=each) for each in (precision, "float32"))
    composing = (timer(each.compose, QUERY) for each in (engine, exact))
    theirs, ours, float32 = medians(baseline("synthesis", 1024), *composing, repeats=7)
    yield _compared(f"1024², `compose` of one image, {precision}", theirs, ours, "2.5×, goal 4×")
    yield _compared("The same in float32", theirs, float32)

    result, network = engine.compose(QUERY, num_images=4, seed=0), full_size.stylegan2(1024).network.synthesis
    with FlopCounterMode(display=False) as counter:
        wanted = np.concatenate(
            [as_pixels(baselines.synthesis(network, w[None]).numpy()) for w in torch.tensor(result.latents)]
        )
    worst = np.square(result.images - wanted.astype(np.float32)).mean((1, 2, 3)).max()
    yield "PSNR against the baseline, the worst of 4 images", "", "", f"{10 * np.log10(255**2 / worst):.1f} dB", "40 dB"

    unseen = (" & ".join(f"a{k}" for k in terms) for terms in itertools.combinations(range(10, 40), 5))
    timers = timer(engine.decode, result.latents[:1]), timer(engine.sample, QUERY)
    decode, sample, first = medians(*timers, lambda: seconds(engine.sample, next(unseen)), repeats=9)
    rate, peak = counter.get_total_flops() / len(result) / decode, _peak_flops()
    yield (
        "`decode` against the matrix-multiply peak",
        f"{peak / 1e9:.0f} GFLOP/s",
        f"{rate / 1e9:.0f} GFLOP/s",
        f"{rate / peak:.0%}",
        "",
    )
    yield (
        "Sampling one latent, against one `decode`",
        shown(decode),
        shown(sample),
        f"{sample / decode:.1%}",
        "under 5%",
    )
    yield "The same for a query not seen before", shown(decode), shown(first), f"{first / decode:.1%}", ""

    batch = timer(Engine(stylegan2(256)).compose, QUERY, num_images=16)
    yield _compared("256², `compose` of 16 images", *medians(baseline("synthesis", 256, 16), batch), "2×")

    engines = Engine(stylegan2(64), backend="onnxruntime"), Engine(stylegan2(64))
    latents = engines[0].sample(num_images=128, seed=0)
    yield _compared(
        "64², `decode` of 128 images, against ONNX Runtime", *medians(*(timer(e.decode, latents) for e in engines))
    )


def diffusion() -> Rows:
    """The Diffusion Autoencoder at 256². The baseline is one timed pass of its U-Net, times its steps."""
    yield COMPARISON
    engine = Engine(full_size.built("diffae-256", full_size.diffusion_autoencoder))
    latents = engine.sample(f"~({EDIT})", seed=0)
    photo = engine.decode(latents, num_inference_steps=1)
    timers = baseline("unet", 256), baseline("encoder", 256), timer(engine.decode, latents, num_inference_steps=1)
    step, encode, our_step = medians(*timers)
    yield _compared("One pass of the U-Net", step, our_step)
    yield _compared("`decode`, against 20 passes", 20 * step, seconds(engine.decode, latents), "4×")
    reading = engine.classify(engine.encode(photo))["a5"][0]
    editing = seconds(engine.edit, photo, "~a5" if reading > 0.5 else "a5")
    yield _compared("`edit` of a photo, against the encoder and 250 + 20 passes", encode + 270 * step, editing, "4×")


def streaming() -> Rows:
    """Many images, and many threads."""
    yield COMPARISON
    with tempfile.TemporaryDirectory() as folder:
        folders = (Path(folder, str(index)) for index in itertools.count())
        for size, counts in ((64, (3000, 10_000)), (256, (200, 600))):
            few, many = (
                cli_megabytes("compose", stylegan2(size), QUERY, "-n", n, "--seed", 0, "-o", next(folders))
                for n in counts
            )
            what = f"Peak memory of `lcg compose` at {size}²: {counts[0]:,} images, then {counts[1]:,}"
            yield what, f"{few:.0f} MB", f"{many:.0f} MB", f"{many / few - 1:+.0%}", "constant"
        engine = Engine(stylegan2(256))
        result = engine.compose(QUERY, num_images=32, seed=0)
        compose, save = medians(
            timer(engine.compose, QUERY, seed=result.seeds), lambda: seconds(result.save, next(folders))
        )
    yield (
        "256², composing 32 images, then writing them",
        shown(compose),
        shown(save),
        f"{save / (compose + save):.1%}",
        "under 15%",
    )

    def drawn(threads: int) -> list[np.ndarray]:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda seed: engine.compose(QUERY, num_images=4, seed=seed).images, range(8)))

    one, four = medians(timer(drawn, 1), timer(drawn, 4), repeats=7)
    same = "the same" if np.array_equal(drawn(1), drawn(4)) else "DIFFERENT"
    yield (
        "256², 32 images from one thread, then four",
        shown(one),
        shown(four),
        f"{one / four:.2f}× as fast, {same} images",
        "no slower",
    )


def starting() -> Rows:
    """A new process, up to its exit."""
    yield "Bundle", "Empty cache, first `compose`", "Second start, first `decode`", "Second start, first `compose`"
    cases = {f"StyleGAN2, {size}²": (stylegan2(size), QUERY) for size in (64, 256, 1024)}
    for name, (bundle, query) in (
        ({"Digits": (paths.BUNDLE, sampling.QUERY)} if paths.BUNDLE.exists() else {}) | cases
    ).items():
        with tempfile.TemporaryDirectory() as folder:
            decode, compose = (
                timer(
                    subprocess.check_call,
                    [sys.executable, "-c", f"import sys, inference; e = inference.Engine(sys.argv[1]); {call}", bundle],
                    env=os.environ | {"LCG_CACHE_DIR": folder},
                )
                for call in ("e.decode([0] * e.manifest.generator.latent_dim)", f"e.compose({query!r})")
            )
            yield name, shown(compose()), *map(shown, medians(decode, compose, warm=False))


def features() -> Rows:
    """Everything else, for one image unless it says otherwise."""
    sizes = 64, 256, 1024
    yield "Feature", *(f"{size}²" for size in sizes)
    with tempfile.TemporaryDirectory() as folder:
        columns = [dict(_features(stylegan2(size), Path(folder))) for size in sizes]
    for name in columns[0]:
        yield name, *(shown(column[name]) for column in columns)


def _features(bundle: Path, folder: Path) -> Iterator[tuple[str, float]]:
    engine = Engine(bundle)
    result, many = engine.compose("~a5 & ~a6", seed=0), engine.sample(num_images=1000, seed=0)
    photo = result.save(folder / "photo.png")
    opposite = "~a5" if engine.classify(engine.encode(photo, refine_steps=1))["a5"][0] > 0.5 else "a5"
    for name, work in {
        "`Engine(…)`": timer(Engine, bundle),
        "`compose`": timer(engine.compose, QUERY),
        "`decode`": timer(engine.decode, result.latents),
        "`encode` of a PNG, not refined": timer(engine.encode, photo, refine_steps=0),
        "`edit` of a `Result`, holding 38 attributes": timer(engine.edit, result, EDIT),
        "`edit` of a PNG": timer(engine.edit, photo, opposite),
        "`classify`, 1,000 latents": timer(engine.classify, many),
        "`Result.save` as PNG": timer(result.save, photo),
        "`lcg compose`": timer(cli_megabytes, "compose", bundle, QUERY, "-n", 1, "--seed", 0, "-o", folder / "x.png"),
    }.items():
        once = work()
        yield name, once if once > 1 else medians(work, warm=False)[0]


def main() -> None:
    parts: dict[str, Callable[[], Rows]] = {f.__name__: f for f in (decoding, diffusion, streaming, starting, features)}
    parts["stages"] = stages.rows
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}, solver, sampling; default: all"
    )
    parser.add_argument("--diffae", type=Path, metavar="CHECKPOINT", help="a trained one, on which to judge the solver")
    parser.add_argument("--images", type=Path, default=paths.DIGITS / "images", help="of the kind that it draws")
    args = parser.parse_args()
    parts["solver"] = partial(solver.rows, args.diffae, args.images)
    if paths.BUNDLE.exists():
        parts["sampling"] = sampling.rows  # last, since it tunes this process's allocator
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {', '.join(unknown)} here; `sampling` needs the finished digits project")
    torch.set_num_threads(available_cores())
    for name in args.parts or parts:
        rows = parts[name]()
        heading = next(rows)
        print(f"\n## {name}\n")
        for row in itertools.chain([heading, ["---"] * len(heading)], rows):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
