"""How well turned, shifted and rescaled copies of FFHQ images align back to themselves.

python benchmarks/alignment.py FOLDER [COUNT]
"""

import cmath
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from inference import faces
from inference.errors import ImageError
from inference.images import Preprocessing


def main(folder: Path, count: int) -> None:
    rng, errors = np.random.default_rng(0), []
    paths = sorted(folder.iterdir())[:count]
    for path in paths:
        half, degrees = int(rng.integers(64, 160)), rng.uniform(-30, 30)
        x, y = 240 + int(rng.integers(-40, 40)), 200 + int(rng.integers(-30, 30))
        photo = Image.new("RGB", (480, 400), "grey")
        photo.paste(Image.open(path).resize((2 * half, 2 * half), Image.Resampling.LANCZOS), (x - half, y - half))
        photo = photo.rotate(degrees, Image.Resampling.BICUBIC, center=(x, y), fillcolor="grey")
        try:
            found = faces.align(photo, Preprocessing(128), name=path.name)[1].placement
        except ImageError:
            continue
        side = cmath.rect(2 * half, -math.radians(degrees))
        shift, ratio = (found(64 + 64j) - complex(x, y)) / side, 128 * found.step / side
        errors.append([100 * abs(shift), 100 * abs(abs(ratio) - 1), abs(math.degrees(cmath.phase(ratio)))])
    print(f"Found a face in {len(errors)} of {len(paths)} images.")
    for name, values in zip(("centre, % of the side", "scale, %", "angle, degrees"), np.transpose(errors), strict=True):
        median, high, worst = np.percentile(values, [50, 95, 100])
        print(f"{name}: median {median:.2f}, 95th percentile {high:.2f}, worst {worst:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 300)
