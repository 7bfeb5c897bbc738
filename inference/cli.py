"""The `lcg` command."""

import argparse
import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

from inference import seeds
from inference.backends.choice import CHOICES
from inference.dataset import command as dataset
from inference.engine import Engine
from inference.errors import InputError, LatentGuidanceError
from inference.methods import COMPOSERS, EDITORS
from inference.result import Result, destination, save_folder
from inference.server import command as server

# Images made and written at a time, in bytes, so that any number of them fits in memory.
CHUNK_BYTES = 16 << 20
SCALE_HELP = "higher is surer and less varied; a number, or one an attribute as in smile=2,age=0.5"
OUTPUT_HELP = "x.png for one picture of them all, x.npz to edit further, or a new folder for files and a table"


class _Command(argparse.ArgumentParser):
    """Lets options stand anywhere among a command's arguments, as in `compose BUNDLE -n 4 QUERY`."""

    _mixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._mixing or "--" in args:  # argparse's intermixed parser calls back, and drops `--`
            return super().parse_known_args(args, namespace)
        self._mixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._mixing = False


def add_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """The summary stands in `lcg --help`, and as a sentence above the command's own help."""
    return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")


def _engine(args: argparse.Namespace) -> Engine:
    return Engine(args.bundle, **dataset.runtime(args))


def _chunks(engine: Engine, items: Iterable[Any], is_folder: bool) -> Iterable[list[Any]]:
    """All at once for one file, and a bounded number at a time for a folder."""
    picture = engine.manifest.generator.preprocessing
    size = min(2048, max(1, CHUNK_BYTES // (picture.size**2 * picture.channels))) if is_folder else None
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def _scale(text: str) -> float | dict[str, float]:
    try:
        if "=" not in text:
            return float(text)
        return {name: float(value) for name, value in (pair.rsplit("=", 1) for pair in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor a list such as smile=2,age=0.5") from None


def _options(args: argparse.Namespace, *more: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("method", "guidance_scale", "num_inference_steps", "check", *more)}


def _stems(paths: Iterable[Path]) -> Iterator[str]:
    """Each file's own name, numbered where an earlier one has it, even on a disk that ignores case."""
    numbers: dict[str, int] = {}
    for path in paths:
        stem, key = path.stem, path.stem.casefold()
        while stem.casefold() in numbers:
            numbers[key] += 1
            stem = f"{path.stem}.{numbers[key]}"
        numbers[stem.casefold()] = 1
        yield stem


def _compose(args: argparse.Namespace) -> None:
    output, is_folder = destination(args.output)
    engine, first = _engine(args), next(seeds.stream(args.seed))
    chosen = itertools.islice(seeds.stream(first), seeds.count(args.num_images))
    options = _options(args, "truncation")
    results = (engine.compose(args.query, seed=part, **options) for part in _chunks(engine, chosen, is_folder))
    print(save_folder(results, output) if is_folder else next(results).save(output))
    if args.seed is None:
        print(f"--seed {first} gives these again.", file=sys.stderr)


def _edit(args: argparse.Namespace) -> None:
    output, is_folder = destination(args.output)
    if output.exists() and any(path.exists() and path.samefile(output) for path in args.images):
        raise InputError(f"The output {output} is one of the inputs. Give another name, so that it is not lost.")
    engine = _engine(args)
    options = _options(args, "refine_steps", "strength", "pull", "align", "face")
    options["keep"] = [name for names in args.keep for name in names.split(",")]
    if any(path.suffix.lower() in (".npz", ".npy") for path in args.images):
        if len(args.images) > 1:
            raise InputError("Give a saved .npz result or an .npy of latents alone, without other images.")
        source = Result.load(args.images[0]) if args.images[0].suffix.lower() == ".npz" else args.images[0]
        return print(engine.edit(source, args.query, seed=args.seed, **options).save(args.output))
    chosen = itertools.repeat(0) if args.seed is None else seeds.stream(args.seed)
    is_large = is_folder and (args.align or args.face)  # a full-size photo is a chunk by itself
    results = (
        engine.edit(part, args.query, seed=list(itertools.islice(chosen, len(part))), **options)
        for part in (([path] for path in args.images) if is_large else _chunks(engine, args.images, is_folder))
    )
    print(save_folder(results, output, _stems(args.images)) if is_folder else next(results).save(output))


def _info(args: argparse.Namespace) -> None:
    engine = _engine(args)
    if args.json:
        return print(json.dumps(engine.manifest.model_dump(), indent=2))
    generator = engine.manifest.generator
    size, colour = generator.preprocessing.size, "colour" if generator.preprocessing.channels == 3 else "greyscale"
    print(f"{size}x{size} {colour} images from {generator.latent_dim}-dimensional latents ({generator.kind})")
    if engine.manifest.mlflow_run:
        print(f"MLflow run: {engine.manifest.mlflow_run}")
    said: set[str] = set()
    for name, placement in engine.placements.items():
        print(f"{name}: {placement}", *(note for note in placement.notes if note not in said), sep="\n  ")
        said.update(placement.notes)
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
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Command)

    def command(
        name: str, summary: str, run: Any, known: Sequence[str] = (), output: str = OUTPUT_HELP
    ) -> argparse.ArgumentParser:
        sub = add_command(commands, name, summary)
        sub.set_defaults(run=run)
        sub.add_argument("bundle", metavar="BUNDLE", help="a folder, models:/NAME@champion or hf://OWNER/NAME")
        if known:
            sub.add_argument("-o", "--output", required=True, metavar="OUT", help=output)
            sub.add_argument("--seed", type=int, help="the same seed gives the same images")
            sub.add_argument("--method", choices=known, default=known[0], help="default: %(default)s")
            sub.add_argument("--guidance-scale", type=_scale, default=1.0, metavar="X", help=SCALE_HELP)
            sub.add_argument("--steps", type=int, dest="num_inference_steps", metavar="N", help="sampling steps")
            sub.add_argument("--no-check", action="store_false", dest="check", help="keep first tries, right or wrong")
        runtime = sub.add_argument_group("runtime")
        for option, values in CHOICES.items():
            runtime.add_argument(f"--{option}", default="auto", help=f"{', '.join(values)}; default: auto")
        runtime.add_argument("--threads", type=int, help="default: every available core")
        return sub

    compose = command("compose", "draw new images that meet a query", _compose, COMPOSERS)
    compose.add_argument("query", nargs="?", default="", metavar="QUERY", help="such as 'smile & ~glasses & age > 60'")
    compose.add_argument("-n", "--num-images", type=int, default=16, help="default: %(default)s")
    compose.add_argument("--truncation", type=float, default=1.0, metavar="PSI", help="below 1 is more typical")

    edit = command("edit", "change images so that they meet a query", _edit, EDITORS)
    edit.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="pictures, a saved .npz, or .npy latents")
    edit.add_argument("query", metavar="QUERY", help="such as 'glasses'")
    edit.add_argument("--keep", action="append", default=[], metavar="A,B", help="attributes to hold exactly")
    edit.add_argument("--strength", type=float, default=1.0, help="0 changes nothing, 1 is plain, 2 exaggerates")
    edit.add_argument("--refine-steps", type=int, default=0, metavar="N", help="fit a StyleGAN2's W+ to the photo")
    edit.add_argument("--pull", type=float, help="the paper's gamma, toward the original")
    edit.add_argument("--align", action="store_true", help="find the face in an ordinary photo, and paste it back")
    edit.add_argument("--face", type=int, metavar="N", help="align face N from the left; default: the largest")

    command("info", "describe a bundle and its attributes", _info).add_argument(
        "--json", action="store_true", help="print JSON"
    )
    dataset.add_options(command("dataset", dataset.SUMMARY, dataset.run, COMPOSERS, dataset.OUTPUT_HELP))
    server.add_options(command("serve", server.SUMMARY, partial(server.serve, _engine)))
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
