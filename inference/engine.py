"""The public face of a bundle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inference import backends, methods, seeds, sources
from inference.attribute import Attribute
from inference.bundle import DENOISER, MAPPING, PROBE, Bundle, attribute_file
from inference.classifier import Floats, Mask
from inference.detail import with_detail
from inference.errors import BundleError, InputError, UnsatisfiableError
from inference.generator import Generator, faded, moved_to, single
from inference.goal import Readings
from inference.images import Pixels, Source
from inference.methods import GuidanceScale, Request
from inference.model import read_model, truncated
from inference.originals import original
from inference.query import attribute_name, nearest
from inference.result import Result
from inference.sampling import Model
from inference.seeds import Seed
from inference.syntax import as_text
from inference.threads import available_cores, one_blas_thread

QueryLike = str | Mapping[str, Any]
Progress = Callable[[int, int], object] | None
BATCH_SIZE = 512
MAX_RESULT_BYTES = 16 << 30


class Engine:
    """Composes and edits images from a bundle. Safe to share between threads, to fork and to pickle."""

    def __init__(
        self,
        source: sources.BundleSource,
        *,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
    ) -> None:
        options = {"backend": backend, "device": device, "precision": precision, "threads": threads}
        self.__setstate__((sources.read(source), options))

    def __getstate__(self) -> tuple[Bundle, dict[str, Any]]:
        return self._bundle, self._options

    @one_blas_thread()
    def __setstate__(self, state: tuple[Bundle, dict[str, Any]]) -> None:
        bundle, options = self._bundle, self._options = state
        threads = available_cores() if options["threads"] is None else options["threads"]
        options = options | {"threads": seeds.whole_number("threads", threads, 1, 1024)}
        self.manifest = bundle.manifest
        self.attributes: Mapping[str, Attribute] = MappingProxyType({a.name: a for a in self.manifest.attributes})

        self._graphs: dict[str, backends.Graph] = {}

        def load(name: str) -> backends.Graph:
            probes = None if name in (DENOISER, MAPPING) else bundle[PROBE]
            return self._graphs.setdefault(name, backends.load(name, bundle[name], probes=probes, **options))

        info = self.manifest.generator
        self._generator = Generator.of(info, load)
        self._mapping = load(MAPPING) if info.noise_dim else None
        is_converted = info.kind != "built-in" and info.largest_misfit is None and not self.attributes
        self._trained = None if is_converted else read_model(bundle, self.attributes, load(DENOISER))
        if self._trained:
            self._requests = lru_cache(128)(partial(_prepare, lru_cache(8)(partial(truncated, self._trained))))

    @property
    def placements(self) -> dict[str, backends.Placement]:
        """Where each of the bundle's graphs runs. Asking compiles those that have not run yet."""
        return {name: graph.placement for name, graph in self._graphs.items()}

    @property
    def _model(self) -> Model:
        if self._trained is None:
            raise BundleError(
                "This bundle holds a generator alone, with no prior or attributes to guide it. "
                "`lcg init --checkpoint` makes a project that trains them."
            )
        return self._trained

    @one_blas_thread()
    def compose(
        self,
        query: QueryLike = "",
        *,
        num_images: int = 1,
        seed: Seed = None,
        method: str = "tilted",
        guidance_scale: GuidanceScale = 1.0,
        num_inference_steps: int | None = None,
        truncation: float = 1.0,
        check: bool = True,
        batch_size: int | None = None,
        progress: Progress = None,
    ) -> Result:
        """New images that meet the query. `progress(done, total)` is called after each batch.

        `truncation` is StyleGAN's ψ: below 1, latents lie that much nearer their mean, and still meet the query.
        """
        draw = self._drawing(query, method, guidance_scale, num_inference_steps, truncation, check)
        chosen = self._seeds(seed, num_images, self._generator.image_bytes)
        latents = np.empty((len(chosen), self.manifest.generator.latent_dim), np.float32)
        images = np.empty((len(chosen), *self._generator.shape), np.uint8)
        noise = self._generator.draw_noise(chosen)
        for rows in _batches(len(chosen), batch_size, progress):
            latents[rows] = draw(chosen[rows])
            images[rows] = self._generator.decode(latents[rows], None if noise is None else noise[rows])
        return Result(images, latents, chosen, self.classify(latents), self.manifest.generator.id, noise=noise)

    @one_blas_thread()
    def sample(
        self,
        query: QueryLike = "",
        *,
        num_images: int = 1,
        seed: Seed = None,
        method: str = "tilted",
        guidance_scale: GuidanceScale = 1.0,
        num_inference_steps: int | None = None,
        truncation: float = 1.0,
        check: bool = True,
        batch_size: int | None = None,
        progress: Progress = None,
    ) -> Floats:
        """The latents [N, D] that `compose` would decode."""
        draw = self._drawing(query, method, guidance_scale, num_inference_steps, truncation, check)
        chosen = self._seeds(seed, num_images, 0)
        latents = np.empty((len(chosen), self.manifest.generator.latent_dim), np.float32)
        for rows in _batches(len(chosen), batch_size, progress):
            latents[rows] = draw(chosen[rows])
        return latents

    @one_blas_thread()
    def satisfies(self, latents: ArrayLike, query: QueryLike, *, guidance_scale: GuidanceScale = 1.0) -> Mask:
        """Which latents meet the query according to the classifiers, margins included."""
        readings = self._read(latents)
        try:
            return readings.meet(self._request(query, "tilted", methods.COMPOSERS, guidance_scale, None).goal)
        except UnsatisfiableError:
            return np.zeros(len(readings.latents), bool)

    @one_blas_thread()
    def edit(
        self,
        source: Result | Source | Iterable[Source],
        query: QueryLike,
        *,
        keep: str | Iterable[str] | None = None,
        strength: float = 1.0,
        align: bool = False,
        face: int | None = None,
        refine_steps: int = 0,
        method: str = "tilted",
        guidance_scale: GuidanceScale = 1.0,
        pull: float | None = None,
        num_inference_steps: int | None = None,
        seed: Seed = None,
        check: bool = True,
        batch_size: int | None = None,
        progress: Progress = None,
    ) -> Result:
        """Change images as little as makes the query plainly true. It holds from `strength` 1 up.

        `source` is a Result, images, W+ codes [N, L, D], or the path of an .npy of latents. With `align` it is
        ordinary photos, each with a face (the largest, or number `face` from the left): see `Result.full_size`.
        """
        request = self._request(query, method, methods.EDITORS, guidance_scale, num_inference_steps)
        strength = methods.number("strength", strength, high=10)
        pull = pull if pull is None else methods.number("pull", pull, low=0.001)
        if pull is not None and method not in methods.PULLS:
            raise InputError(f"{method} takes no pull, which is for {', '.join(methods.PULLS)}. Use strength.")
        kept = methods.kept_names(self._model, keep)
        face = face if face is None else seeds.whole_number("face", face, 1, 1000)
        before, names = original(self._generator, source, check, align or face is not None, face, refine_steps)
        chosen = list(before.seeds) if seed is None else seeds.expand(seed, len(before))
        if len(chosen) != len(before):
            raise InputError(f"There are {len(chosen)} seeds for {len(before)} images.")
        exact = kept | ((set(before.edited) & set(self.attributes)) - request.named)
        how = methods.Edit(exact, strength, pull, check)

        space, latents, images = self._model.prior.space, before.latents.copy(), before.images.copy()
        for rows in _batches(len(before), batch_size, progress):
            u = space.from_latents(single(latents[rows]))
            edited, failed = request.edit(u, chosen[rows], how)
            if failed.any():
                holding = f" while holding {', '.join(sorted(exact))}" if exact else ""
                first, *rest = rows.start + np.flatnonzero(failed)
                raise UnsatisfiableError(
                    f"{names[first]}{f' and {len(rest)} more' if rest else ''} cannot be edited to "
                    f"`{request.query.text}`{holding}. Loosen the query"
                    + (", or hold less." if exact else "." if method == "tilted" else ", or use the default method.")
                )
            moved = (edited != u).any(1)
            changed = rows.start + np.flatnonzero(moved)
            latents[changed] = moved_to(latents[changed], space.to_latents(edited[moved]))
            noise = None if before.noise is None else before.noise[changed]
            if before.photos is None or before.photo_latents is None:
                images[changed] = self._generator.decode(latents[changed], noise)
                continue
            latents[changed] = faded(latents[changed], before.photo_latents[changed], space.unit)
            drawn, plain = (self._generator.decode(x[changed], noise) for x in (latents, before.photo_latents))
            images[changed] = with_detail(drawn, plain, before.photos[changed])
        asked = tuple(sorted(request.named.union(before.edited))) if strength else before.edited
        return replace(
            before, images=images, latents=latents, seeds=chosen, attributes=self.classify(latents), edited=asked
        )

    def encode(self, images: Source | Iterable[Source], *, refine_steps: int | None = None) -> Floats:
        """Latents [N, D] of images in any form, preprocessed as in training.

        A StyleGAN2's are W+ [N, L, D]: the encoder's, fitted closer by `refine_steps` of optimisation.
        """
        return self._generator.encode(self.manifest.generator.preprocessing.load_all(images), refine_steps)

    def decode(
        self, latents: ArrayLike, *, noise: ArrayLike | None = None, num_inference_steps: int | None = None
    ) -> Pixels:
        """uint8 images [N, H, W, C] of latents [N, D], or of a StyleGAN2's W+ codes [N, L, D].

        A Diffusion Autoencoder also takes its stochastic codes [N, C, H, W], by default that of seed 0 for every
        image, and a number of DDIM steps in place of its default solver.
        """
        latents, steps = self._generator.latents(latents), num_inference_steps
        steps = steps if steps is None else seeds.whole_number("num_inference_steps", steps, 1, 1 << 20)
        return self._generator.decode(latents, self._generator.noise(noise, len(latents)), steps)

    @one_blas_thread()
    def classify(self, latents: ArrayLike) -> dict[str, NDArray[Any]]:
        """For each attribute, [N] probabilities (binary), class names (categorical) or values (continuous)."""
        if self._trained is None:
            return {}
        readings = self._read(latents)
        return {name: attribute.read(readings[name]) for name, attribute in self.attributes.items()}

    def linear_weights(self, name: str) -> Floats:
        """[D, K]: the weights of an attribute's linear classifier, for each class or for its value."""
        name = attribute_name(self._model.attributes, name, "linear_weights")
        return self._bundle.array(attribute_file(name), "linear.weight")

    def _read(self, latents: ArrayLike) -> Readings:
        u = self._model.prior.space.from_latents(single(self._generator.latents(latents)))
        return Readings(self._model.classifiers, u)

    def _drawing(
        self, query: QueryLike, method: str, scale: GuidanceScale, steps: int | None, truncation: float, check: bool
    ) -> Callable[[list[int]], Floats]:
        """From images' seeds to their latents."""
        psi = methods.number("truncation", truncation, high=2)
        if (mapping := self._mapping) and not as_text(query).strip() and method in methods.COMPOSERS:
            width, fixed = self.manifest.generator.noise_dim, np.full((1, 1), psi, np.float32)
            return lambda chosen: mapping(seeds.normal([(seed, 0) for seed in chosen], 1, width)[0], fixed)
        request = self._request(query, method, methods.COMPOSERS, scale, steps, psi)
        return lambda chosen: request.model.prior.space.to_latents(request.sample(chosen, check))

    def _request(
        self,
        query: QueryLike,
        method: str,
        known: tuple[str, ...],
        scale: GuidanceScale,
        steps: int | None,
        psi: float = 1.0,
    ) -> Request:
        if method not in known:
            raise InputError(f"There is no method {method!r} here. {nearest(str(method), known)}")
        steps = steps if steps is None else seeds.whole_number("num_inference_steps", steps, 2, 1000)
        scales = methods.scales(self._model, scale)
        return self._requests(as_text(query), method, scales, steps, psi)

    def _seeds(self, seed: Seed, num_images: int, image_bytes: int) -> list[int]:
        count = seeds.count(num_images, seed)
        if count * (image_bytes + 4 * self.manifest.generator.latent_dim) > MAX_RESULT_BYTES:
            raise InputError(
                f"{count:,} results would take over {MAX_RESULT_BYTES >> 30} GiB. Ask for them in parts, "
                "or give `lcg compose` a folder."
            )
        return seeds.expand(seed, num_images)


def _prepare(
    models: Callable[[float], Model],
    text: str,
    method: str,
    scales: tuple[tuple[str, float], ...],
    steps: int | None,
    psi: float,
) -> Request:
    return Request(models(psi), text, method, dict(scales).__getitem__, steps)


def _batches(count: int, size: int | None, progress: Progress) -> Iterator[slice]:
    size = BATCH_SIZE if size is None else seeds.whole_number("batch_size", size, 1, 1 << 20)
    for start in range(0, count, size):
        yield slice(start, start + size)
        if progress:
            progress(min(start + size, count), count)
