"""How far DDIM and the default solver end from the converged solution of the Diffusion Autoencoder's ODE."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from inference import backends, ddim
from inference.bundle import pack
from inference.classifier import Floats
from inference.images import Preprocessing
from inference.photos import as_floats
from inference.threads import available_cores
from pipeline import checkpoints
from pipeline.data.folder import list_images
from pipeline.export import to_onnx

COUNT, CONVERGED = 8, 1000


def _row(what: str, wanted: Floats, theirs: Floats, ours: Floats) -> tuple[str, ...]:
    errors = [np.sqrt(np.square(found - wanted).mean((1, 2, 3))) for found in (theirs, ours)]
    return what, *(f"{error.mean():.4f}" for error in errors), f"{(errors[1] <= errors[0]).sum()} of {len(wanted)}"


def _compare(
    name: str, exact: ddim.NoisePredictor, fast: ddim.NoisePredictor, images: Floats, z: Floats
) -> Iterator[tuple[str, ...]]:
    """As in the Engine, our decoding takes the `fast` network, and our inversion the `exact` one."""
    noise = np.random.default_rng(1).standard_normal(images.shape, np.float32)
    decoded = (ddim.decode(eps, noise, z, steps) for eps, steps in ((exact, CONVERGED), (exact, 20), (fast, None)))
    yield _row(f"{name}: decoding", *decoded)
    wanted, theirs, ours = (ddim.invert(exact, images, z, steps) for steps in (CONVERGED, 250, None))
    yield _row(f"{name}: inversion", wanted, theirs, ours)
    other = np.roll(z, 1, 0)
    edits = ((exact, wanted, CONVERGED), (exact, theirs, 20), (fast, ours, None))
    yield _row(
        f"{name}: both, with the latent edited",
        *(ddim.decode(eps, x, (z + other) / 2, steps) for eps, x, steps in edits),
    )
    yield _row(
        f"{name}: both, against the image", images, ddim.decode(exact, theirs, z, 20), ddim.decode(fast, ours, z)
    )


def _gaussian() -> Iterator[tuple[str, ...]]:
    """256² Gaussian pictures with the 1/f² spectrum of photographs, for which the best U-Net is a known filter."""
    power = 1 / (1 + 256 * np.hypot(np.fft.fftfreq(256)[:, None], np.fft.rfftfreq(256))) ** 2
    power, shares = (0.35**2 * power / power.mean()).astype(np.float32), ddim.signal_shares().tolist()

    def eps(x: Floats, t: np.ndarray, z: Floats) -> Floats:
        share = shares[t[0]]
        return np.fft.irfft2(np.fft.rfft2(x) * ((1 - share) ** 0.5 / (share * power + 1 - share)))

    white = np.random.default_rng(0).standard_normal((4, 1, 256, 256), np.float32)
    images = np.fft.irfft2(np.fft.rfft2(white) * power**0.5).clip(-1, 1)
    rows = _compare("Gaussian, 256²", eps, eps, images, np.zeros((len(white), 1), np.float32))
    yield from (next(rows), next(rows))


def rows(checkpoint: Path | None, folder: Path) -> Iterator[tuple[str, ...]]:
    yield "Root mean square error", "DDIM in float32", "Ours", "Ours is closer on"
    yield from _gaussian()
    if checkpoint:
        network, names = checkpoints.load(checkpoint), list_images(folder)
        chosen = [folder / names[index] for index in np.linspace(0, len(names) - 1, COUNT, dtype=int)]
        images = torch.from_numpy(as_floats(Preprocessing(network.size, network.channels).load_all(chosen)))
        z = network.encoder(images)
        model, probe = to_onnx("unet", network, [torch.randn_like(images), torch.full((COUNT,), 900), z])
        options = {
            "backend": "openvino",
            "device": "cpu",
            "threads": available_cores(),
            "probes": pack(**probe),
        }
        exact, fast = (backends.load("unet", model, precision=each, **options) for each in ("float32", "auto"))
        yield from _compare(f"Trained, {network.size}²", exact, fast, images.numpy(), z.numpy())
