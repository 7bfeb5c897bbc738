"""Where a graph runs: the first place in a fixed order that the options allow and that reproduces the probe."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

from inference.backends import onnx_runtime, open_vino, tensor_rt
from inference.backends.job import Absent, Backend, Job, Runner, Unavailable
from inference.errors import InputError

AUTO = "auto"
BACKENDS = (tensor_rt.BACKEND, open_vino.BACKEND, onnx_runtime.BACKEND)
PRECISIONS = ("float32", "bfloat16", "float16")
CHOICES = {"backend": [b.name for b in BACKENDS], "device": onnx_runtime.BACKEND.devices, "precision": PRECISIONS}
# The PSNR that the probe must reach.
DECIBELS = {"float32": 60.0, "bfloat16": 40.0, "float16": 40.0}
# A graph is small below this many bytes of ONNX times pixels: 2 MB at 32². Starting another backend would then take
# longer than drawing hundreds of pictures.
SMALL = 1 << 31


@dataclass(frozen=True)
class Placement:
    backend: str = "onnxruntime"
    device: str = "cpu"
    precision: str = "float32"
    decibels: float | None = None  # on the probe; float32 on ONNX Runtime's CPU was checked at export
    notes: tuple[str, ...] = ()  # why not somewhere faster

    def __str__(self) -> str:
        probed = "" if self.decibels is None else f", {self.decibels:.0f} dB on the probe"
        return f"{self.backend} on {self.device} in {self.precision}{probed}"


@dataclass(frozen=True)
class Options:
    backend: str = AUTO
    device: str = AUTO
    precision: str = AUTO

    def __post_init__(self) -> None:
        numbered = isinstance(self.device, str) and re.fullmatch(r"(?!cpu)(\w+):[0-9]{1,3}", self.device)
        for option, value in (vars(self) | ({"device": numbered[1]} if numbered else {})).items():
            if value not in (AUTO, *(known := CHOICES[option])):
                raise InputError(f"There is no {option} {value!r:.60}. Use one of {', '.join((AUTO, *known))}.")

    @property
    def allow_plain(self) -> bool:
        """Whether ONNX Runtime's CPU, which is always there, would do."""
        return all(value in (AUTO, getattr(Placement, option)) for option, value in vars(self).items())

    def places(self) -> Iterator[tuple[Backend, str]]:
        """GPUs, then the CPU; on each, the backends in their order."""
        for device in onnx_runtime.BACKEND.devices if self.device == AUTO else (self.device,):
            for backend in BACKENDS:
                if self.backend in (AUTO, backend.name) and device.partition(":")[0] in backend.devices:
                    yield backend, device

    def candidates(self, notes: list[str]) -> Iterator[tuple[Backend, str, str]]:
        """Each backend, device and precision that is there to try. `notes` gets the reasons for those that are not."""
        for backend, device in self.places():
            try:
                offered = backend.precisions(device)
                if self.precision not in (AUTO, *offered):
                    raise Absent(f"it has only {' and '.join(offered)} here")
            except Unavailable as error:
                if self.device != AUTO or device in ("cuda", "cpu"):
                    notes.append(f"{backend.name} on {device}: {error}")
                continue
            yield from ((backend, device, each) for each in offered if self.precision in (AUTO, each))

    def require_available(self) -> None:
        """Refuse at once what was asked for by name and is not there."""
        notes: list[str] = []
        if not self.allow_plain and not next(self.candidates(notes), None):
            raise self.refusal("Nothing can run", notes)

    def refusal(self, subject: str, notes: list[str]) -> InputError:
        asked = ", ".join(f"{option}={value!r}" for option, value in vars(self).items() if value != AUTO)
        reasons = notes or [f"{self.backend} does not run on {self.device}"]
        return InputError(f"{subject} with {asked}. Use 'auto', or see to this:\n  " + "\n  ".join(reasons))


def choose(job: Job, options: Options) -> tuple[Runner, Placement]:
    notes: list[str] = []
    if options.backend == AUTO and options.allow_plain and len(job.model) * job.probe.pixels < SMALL:
        options, notes = Options("onnxruntime", "cpu"), ["it is small, and ONNX Runtime starts soonest"]
    if options.precision == AUTO and job.encodes:
        options = Options(options.backend, options.device, "float32")
    for backend, device, precision in options.candidates(notes):
        if (backend, device) == (onnx_runtime.BACKEND, "cpu"):
            return backend.compile(job, device, precision), Placement(notes=tuple(notes))
        try:
            runner = backend.compile(job, device, precision)
            decibels = job.probe.decibels(runner(*job.probe.inputs))
            if decibels >= DECIBELS[precision]:
                return runner, Placement(backend.name, device, precision, decibels, tuple(notes))
            # Some networks need float32, which is no fault.
            level = logging.WARNING if precision == "float32" else logging.INFO
            reason = f"it reaches {decibels:.0f} dB on the bundle's probe, and needs {DECIBELS[precision]:.0f}"
        except Exception as error:  # each runtime raises its own types, and any of them leaves the next to try
            level, reason = logging.WARNING, " ".join(str(error).split())
        notes.append(f"{backend.name} on {device} in {precision}: {reason}")
        logging.getLogger(__name__).log(level, "%s does not run with %s.", job.name, notes[-1])
    raise options.refusal(f"{job.name} cannot run", notes)
