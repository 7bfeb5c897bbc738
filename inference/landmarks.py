"""Faces in a photo and FFHQ's square around each, from dlib's 68 landmarks, which FFHQ itself was aligned by."""

import cmath
import math
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from inference.errors import InputError, needs
from inference.placement import MIDDLE, Placement, Points, mirrored

MODEL_VARIABLE = "LCG_FACE_LANDMARKS"
MODEL_NAME = "shape_predictor_68_face_landmarks.dat"
SYSTEM_FOLDER = Path("/usr/share/dlib")

# (long side in pixels, degrees), tried until one finds a sure face. The detector sees faces from about 70 pixels wide
# that lean by up to about 30 degrees.
SCANS = ((1600, 0), *((640, turn) for turn in (45, -45, 90, -90, 135, -135, 180)), (4000, 0))
LARGEST_ZOOM = 2
# The detector's scores: worth a second look, counted as a face once aligned, and ending the search.
POSSIBLE, LIKELY, SURE = -0.5, 0.1, 0.5
# The side at which a face is looked at again, and the share of it within which two centres are one face.
VIEW, SAME_FACE = 224, 0.2

_lock = threading.Lock()  # the detector keeps its last image in itself


def model_path() -> Path:
    path = Path(os.environ.get(MODEL_VARIABLE) or SYSTEM_FOLDER).expanduser()
    return path / MODEL_NAME if path.is_dir() or path == SYSTEM_FOLDER else path


class Finder:
    def __init__(self, model: Path) -> None:
        try:
            import dlib
        except ImportError as error:
            raise InputError(f"Aligning a face needs {needs('faces')}.") from error
        advice = (
            f"Install the Debian or Ubuntu package libdlib-data, or unpack {MODEL_NAME}.bz2 from "
            f"https://github.com/davisking/dlib-models and set {MODEL_VARIABLE} to the file."
        )
        if not model.is_file():
            raise InputError(f"Aligning a face needs dlib's landmark model, and there is none at {model}. {advice}")
        self._rectangle = dlib.rectangle
        try:
            self._predictor = dlib.shape_predictor(str(model))
        except (RuntimeError, MemoryError) as error:
            raise InputError(f"{model} is damaged, still compressed or no landmark model. {advice}") from error
        if (count := len(self._landmarks(np.zeros((8, 8), np.uint8), 4 + 4j, 8))) != 68:
            raise InputError(f"{model} finds {count} landmarks, and alignment needs 68. {advice}")
        self._detector = dlib.get_frontal_face_detector()

    def find(self, grey: Image.Image) -> list[Placement]:
        """Where the unit square of each face lies, from left to right."""
        faces: list[tuple[float, Placement]] = []
        for zoom, turn in dict.fromkeys((min(side / max(grey.size), LARGEST_ZOOM), turn) for side, turn in SCANS):
            faces += [self._refined(grey, square) for square in self._scan(grey, zoom, turn)]
            if any(score >= SURE for score, _ in faces):
                break
        # Beside a sure face, a doubtful one is usually a badge or a pattern.
        least = SURE if any(score >= SURE for score, _ in faces) else LIKELY
        squares: list[Placement] = []
        for score, square in sorted(faces, key=lambda face: -face[0]):
            is_new = all(abs(other.inverse()(square(MIDDLE)) - MIDDLE) > SAME_FACE for other in squares)
            if score >= least and is_new:
                squares.append(square)
        return sorted(squares, key=lambda square: square(MIDDLE).real)

    def _scan(self, grey: Image.Image, zoom: float, degrees: float) -> list[Placement]:
        """Roughly, the unit squares of what may be faces in a turned and scaled view."""
        turned = Placement(0, cmath.rect(1 / zoom, math.radians(degrees)))
        left, top, right, bottom = turned.inverse().bounds(*grey.size).tolist()
        view = turned.part(complex(left, top))
        pixels = np.asarray(view.cut(grey, right - left, bottom - top))
        return [ffhq_square(view(self._landmarks(pixels, at, width))) for _, at, width in self._detect(pixels)]

    def _refined(self, grey: Image.Image, square: Placement) -> tuple[float, Placement]:
        """Look again at the aligned face, where the detector and the landmarks are best, until it stays put."""
        best = -math.inf
        for _ in range(5):
            pixels = np.asarray(mirrored(grey, square.part(0, 1 / VIEW), VIEW, VIEW))
            central = [
                box for box in self._detect(pixels) if abs(box[1] / VIEW - MIDDLE) < SAME_FACE and box[2] > VIEW / 3
            ]
            if not central:
                break
            score, centre, width = central[0]
            best = max(best, score)
            # The median over several boxes steadies the landmarks.
            boxes = [
                (centre + shift * width, scale * width)
                for shift in (0, 0.05, 0.05j, -0.05, -0.05j)
                for scale in (0.85, 1)
            ]
            points = np.array([self._landmarks(pixels, *box) for box in boxes]) / VIEW
            closer = ffhq_square(np.median(points.real, 0) + 1j * np.median(points.imag, 0))
            square = square.part(closer.origin, closer.step)
            if abs(closer(MIDDLE) - MIDDLE) + abs(closer.step - 1) < 0.02:
                break
        return best, square

    def _detect(self, pixels: NDArray[Any]) -> list[tuple[float, complex, float]]:
        """(score, centre, width) of each box, the surest first."""
        with _lock:
            boxes, scores, _ = self._detector.run(pixels, 0, POSSIBLE)
        return [
            (score, complex(b.dcenter().x, b.dcenter().y), b.width()) for b, score in zip(boxes, scores, strict=True)
        ]

    def _landmarks(self, pixels: NDArray[Any], centre: complex, width: float) -> Points:
        box = (round(along + sign * width / 2) for sign in (-1, 1) for along in (centre.real, centre.imag))
        shape = self._predictor(pixels, self._rectangle(*box))
        return np.array([complex(point.x + 0.5, point.y + 0.5) for point in shape.parts()])


finder = cache(Finder)


def ffhq_square(points: Points) -> Placement:
    """Where FFHQ's image, as a unit square, lies around these 68 landmarks."""
    left, right, mouth = points[36:42].mean(), points[42:48].mean(), points[[48, 54]].mean()
    eyes = (left + right) / 2
    across, down = right - left, mouth - eyes
    side = cmath.rect(max(4 * abs(across), 3.6 * abs(down)), cmath.phase(across - 1j * down))
    return Placement(complex(eyes + 0.1 * down - side * MIDDLE), side)
