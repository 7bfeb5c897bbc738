"""Measures handwriting from pixels: the demo's labels, and an independent check on generated digits."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

ZOOM = 4
EDGE = 0.54  # the intensity whose outline blur moves least, on average over real digits
SMALLEST_HOLE = 0.5  # square pixels


def measure(image: NDArray[np.uint8]) -> dict[str, float]:
    """`thickness` and `width` in pixels, `slant` in degrees (positive leans right) and `loop`, of light ink on black.

    Thickness is twice the area over the perimeter of the outline at mid-grey. Blur leaves that outline in place,
    where counting lit pixels would see a thicker stroke and counting bright ones a thinner.
    """
    grey = image.reshape(image.shape[:2]).astype(np.float32)
    fine = ndimage.zoom(grey, ZOOM, order=3, grid_mode=True, mode="grid-constant") / 255
    ink = np.clip((fine - EDGE) * 4 + 0.5, 0, 1)  # anti-aliased, so that lengths vary smoothly
    area = ink.sum()
    if area < ZOOM**2:
        return {"thickness": 0.0, "slant": 0.0, "width": 0.0, "loop": 0.0}
    perimeter = np.hypot(*np.gradient(ink)).sum()

    rows, columns = np.nonzero(ink)
    weights = ink[rows, columns]
    (vertical, mixed), _ = np.cov(rows, columns, aweights=weights)
    shear = -mixed / vertical
    left, right = np.quantile(columns + shear * rows, [0.01, 0.99], weights=weights, method="inverted_cdf")

    regions, _ = ndimage.label(np.pad(fine < EDGE, 1, constant_values=True))
    holes = np.bincount(regions.ravel())[2:]  # 0 is the ink and 1 the outside
    return {
        "thickness": float(2 * area / perimeter / ZOOM),
        "slant": float(np.degrees(np.arctan(shear))),
        "width": float((right - left) / ZOOM),
        "loop": float((holes >= SMALLEST_HOLE * ZOOM**2).any()),
    }
