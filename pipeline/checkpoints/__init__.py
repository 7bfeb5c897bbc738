"""Pretrained generators, read from their official formats without running anything that the files hold."""

from pathlib import Path
from typing import Any

from inference.errors import InputError
from pipeline.checkpoints import diffae, nvidia, rosinality, tensorflow
from pipeline.checkpoints.unpickling import Record, read
from pipeline.models.diffae import DiffusionAutoencoder
from pipeline.models.stylegan2 import StyleGAN2

Pretrained = StyleGAN2 | DiffusionAutoencoder

FORMATS = (
    "The formats read are StyleGAN2's .pkl (NVIDIA's PyTorch and TensorFlow releases), its .pt (rosinality, e4e, pSp) "
    "and the Diffusion Autoencoder's .ckpt."
)


def load(path: str | Path) -> Pretrained:
    """The averaged generator in a checkpoint: float32, on the CPU, frozen and in evaluation mode.

    The format and the architecture come from the contents. Either result has `.size`, `.channels`, `.latent_dim` and
    a JSON-able `.config`, from which `type(model)(**model.config)` builds the same network.
    """
    try:
        contents = read(Path(path))
        for layout in (nvidia, tensorflow, rosinality, diffae):
            if (found := layout.find(contents)) is not None:
                return layout.convert(found)
        raise InputError(f"It has an unknown layout: {_outline(contents)}. {FORMATS}")
    except InputError as error:
        raise InputError(f"Cannot load the checkpoint {path}. {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        # The file decides the type and shape of every value that the converters touch.
        found = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"Cannot load the checkpoint {path}. It is an unknown variant: {found}. {FORMATS}") from error


def _outline(contents: Any) -> str:
    if isinstance(contents, dict):
        keys = ", ".join(str(key)[:60] for key in list(contents)[:8])
        return f"a dictionary of {len(contents)} entries ({keys}{', …' * (len(contents) > 8)})"
    return "a single network or object" if isinstance(contents, Record) else f"a {type(contents).__name__}"
