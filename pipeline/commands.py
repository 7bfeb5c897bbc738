"""The commands that the pipeline adds to `lcg`. Every `lcg` call imports this file, so the work is imported late."""

from argparse import Namespace
from importlib.util import find_spec
from typing import Any

from inference.cli import add_command
from inference.dataset.command import here
from inference.errors import InputError, needs


def register(subparsers: Any) -> None:
    init = add_command(subparsers, "init", "make a project that is ready for `dvc repro`")
    init.add_argument("directory", metavar="DIR", help="a folder that holds no project yet")
    init.add_argument("--images", metavar="FOLDER", help="default: the digits demo")
    init.add_argument("--labels", metavar="TABLE", help="default: one class a folder; with --latents, also .npy scores")
    init.add_argument("--checkpoint", metavar="FILE", help="a pretrained StyleGAN2 or Diffusion Autoencoder")
    init.add_argument("--latents", metavar="FILE.npy", help="the checkpoint's latents, in place of --images")
    init.add_argument("--size", type=int, help="side of the generated images; default: chosen from the images")
    init.add_argument(
        "-S", "--set", action="append", default=[], metavar="KEY=VALUE", help="a param, as in labels.encoding=cp1252"
    )
    init.add_argument("--relink", action="store_true", help="only point an existing project at this installation")
    init.set_defaults(run=_init)

    convert = add_command(subparsers, "convert", "make a bundle of a pretrained generator alone")
    convert.add_argument("checkpoint", metavar="CHECKPOINT", help="a StyleGAN2 or a Diffusion Autoencoder")
    convert.add_argument("bundle", metavar="BUNDLE", help="a new folder")
    convert.set_defaults(run=_convert)

    inspect = add_command(subparsers, "inspect", "show what the pipeline would read, before any training")
    inspect.add_argument("--images", metavar="FOLDER", required=True, help="read with its subfolders")
    inspect.add_argument("--labels", metavar="TABLE", help="default: one class a folder")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.set_defaults(run=_inspect)

    dataset = subparsers.choices["dataset"]
    ray = dataset.add_argument_group("on a Ray cluster")
    ray.add_argument("--cluster", metavar="ADDRESS", help="the head's HOST:PORT, auto, or local for a private one")
    ray.add_argument("--workers", type=int, metavar="N", help="the most at once; default: one for each GPU or core")
    dataset.set_defaults(maker=_maker)


def _require_extra() -> None:
    if not all(map(find_spec, ["dvc", "pandas", "ray", "ruamel"])):
        raise InputError(f"This command needs {needs('pipeline')}.")


def _init(args: Namespace) -> None:
    _require_extra()
    from pipeline import project

    if args.latents and (args.images or not args.latents.lower().endswith(".npy")):
        raise InputError("--latents takes an .npy file, and stands in for --images. Give one or the other.")
    if not args.relink:
        settings = project.parse_settings(args.set)
        project.init(args.directory, args.images or args.latents, args.labels, args.size, settings, args.checkpoint)
    elif args.checkpoint or args.latents or args.images or args.labels or args.size or args.set:
        raise InputError("--relink changes no params. Give it alone, and edit params.yaml for the rest.")
    else:
        project.relink(args.directory)


def _convert(args: Namespace) -> None:
    _require_extra()
    from pipeline.convert import convert

    print(f"{args.bundle} holds {convert(args.checkpoint, args.bundle)}.")


def _maker(args: Namespace, *job: Any) -> Any:
    if not args.cluster:
        if args.workers is not None:
            raise InputError("--workers needs --cluster. For several processes on this machine, add --cluster local.")
        return here(args, *job)
    _require_extra()
    from pipeline.dataset import on_cluster

    return on_cluster(args, *job)


def _inspect(args: Namespace) -> None:
    _require_extra()
    from pipeline.data import inspection

    inspection.run(args.images, args.labels, args.json)
