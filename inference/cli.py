"""The `lcg` command."""

import argparse
import itertools
import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

from inference import seeds
from inference.engine import Engine
from inference.errors import InputError, LatentGuidanceError
from inference.methods import COMPOSERS, EDITORS
from inference.result import Result, save_folder

# Images made and written at a time, in bytes, so that any number of them fits in memory.
CHUNK_BYTES = 16 << 20
OUTPUT_HELP = "x.png for one picture of them all, x.npz to edit further, or a new folder for files and a table"


def _engine(args: argparse.Namespace) -> Engine:
    return Engine(args.bundle, backend=args.backend, device=args.device, precision=args.precision, threads=args.threads)


def _chunks(engine: Engine, items: Iterable[Any], output: Path) -> Iterable[list[Any]]:
    """All at once for one file, and a bounded number at a time for a folder."""
    picture = engine.manifest.generator.preprocessing
    size = min(2048, max(1, CHUNK_BYTES // (picture.size**2 * picture.channels))) if _is_folder(output) else None
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def _is_folder(output: Path) -> bool:
    return not output.suffix or output.is_dir()


def _save(results: Iterable[Result], output: Path, names: Iterable[str] | None = None) -> None:
    print(save_folder(results, output, names) if _is_folder(output) else next(iter(results)).save(output))


def _compose(args: argparse.Namespace) -> None:
    engine = _engine(args)
    options = {"method": args.method, "guidance_scale": args.guidance_scale, "num_inference_steps": args.steps}
    chosen = itertools.islice(seeds.stream(args.seed), seeds.count(args.num_images))
    _save(
        (engine.compose(args.query, seed=part, **options) for part in _chunks(engine, chosen, args.output)), args.output
    )


def _edit(args: argparse.Namespace) -> None:
    engine = _engine(args)
    if args.output.exists() and any(path.exists() and path.samefile(args.output) for path in args.images):
        raise InputError(f"The output {args.output} is one of the inputs. Give another name, so that it is not lost.")
    options = {name: getattr(args, name) for name in ("strength", "method", "guidance_scale", "pull", "seed")}
    options |= {"keep": [name for names in args.keep for name in names.split(",")], "num_inference_steps": args.steps}
    if any(path.suffix.lower() == ".npz" for path in args.images):
        if len(args.images) > 1:
            raise InputError("Give a saved .npz result alone, without other images.")
        return _save([engine.edit(Result.load(args.images[0]), args.query, **options)], args.output)
    uses = Counter(path.stem.casefold() for path in args.images)
    names = (p.stem if uses[p.stem.casefold()] == 1 else f"{p.stem}.{i}" for i, p in enumerate(args.images))
    _save(
        (engine.edit(part, args.query, **options) for part in _chunks(engine, args.images, args.output)),
        args.output,
        names,
    )


def _info(args: argparse.Namespace) -> None:
    engine = _engine(args)
    if args.json:
        return print(json.dumps(engine.manifest.model_dump(), indent=2))
    generator = engine.manifest.generator
    size, colour = generator.preprocessing.size, "colour" if generator.preprocessing.channels == 3 else "greyscale"
    print(f"{size}x{size} {colour} images from {generator.latent_dim}-dimensional latents")
    print(f"MLflow run: {engine.manifest.mlflow_run}")
    width = max(map(len, engine.attributes), default=0)
    for name, attribute in engine.attributes.items():
        values = ", ".join(attribute.classes)
        if attribute.range:
            values = f"{attribute.range[0]:.4g} to {attribute.range[1]:.4g}; == means within {attribute.tolerance:g}"
        verdict = "" if attribute.usable else "; NOT LEARNT: queries refuse it"
        print(f"\n{name:{width}}  {attribute.kind}: {values}")
        print(f"{'':{width}}  {attribute.model}, {attribute.scores}{verdict}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lcg", description="Compose and edit images to order.")
    parser.add_argument("--version", action="version", version=version("latent-guidance"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, run: Any, known: Sequence[str] = ()) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        sub.set_defaults(run=run)
        sub.add_argument("bundle", metavar="BUNDLE", help="a trained model, such as outputs/bundle")
        if known:
            sub.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=OUTPUT_HELP)
            sub.add_argument("--seed", type=int, help="the same seed gives the same images")
            sub.add_argument("--method", choices=known, default=known[0], help="default: %(default)s")
            sub.add_argument("--guidance-scale", type=float, default=1.0, help="higher is surer and less varied")
            sub.add_argument("--steps", type=int, help="sampling steps; default: the method's own")
        runtime = sub.add_argument_group("runtime")
        for option in ("--backend", "--device", "--precision"):
            runtime.add_argument(option, default="auto", help="default: auto")
        runtime.add_argument("--threads", type=int, help="default: every available core")
        return sub

    compose = command("compose", "draw new images that meet a query", _compose, COMPOSERS)
    compose.add_argument("query", nargs="?", default="", metavar="QUERY", help="such as 'smile & ~glasses & age > 60'")
    compose.add_argument("-n", "--num-images", type=int, default=16, help="default: %(default)s")

    edit = command("edit", "change images so that they meet a query", _edit, EDITORS)
    edit.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="pictures, or one saved .npz result")
    edit.add_argument("query", metavar="QUERY", help="such as 'glasses'")
    edit.add_argument("--keep", action="append", default=[], metavar="A,B", help="attributes to hold exactly")
    edit.add_argument("--strength", type=float, default=1.0, help="0 changes nothing, 1 is plain, 2 exaggerates")
    edit.add_argument("--pull", type=float, help="the paper's γ, toward the original")

    command("info", "describe a bundle and its attributes", _info).add_argument(
        "--json", action="store_true", help="print JSON"
    )
    for plugin in entry_points(group="lcg.commands"):
        plugin.load()(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except (LatentGuidanceError, OSError) as error:
        print(f"lcg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
