"""The pixel rulers, on strokes of known shape."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from pipeline.data.rulers import measure


def drawn(draw):
    image = Image.new("L", (512, 512))
    draw(ImageDraw.Draw(image))
    return np.array(image.resize((32, 32), Image.Resampling.BOX))


def ring(thickness, end=360):
    return drawn(lambda pen: pen.arc((128, 96, 384, 416), 0, end, 255, 16 * thickness))


@pytest.mark.parametrize("degrees", [-25, 0, 30])
def test_slant_is_in_degrees_and_positive_to_the_right(degrees):
    lean = 160 * np.tan(np.radians(degrees))
    stroke = drawn(lambda pen: pen.line((256 - lean, 416, 256 + lean, 96), 255, 32))
    assert measure(stroke)["slant"] == pytest.approx(degrees, abs=1.5)


@pytest.mark.parametrize("thickness", [2, 3, 4])
@pytest.mark.parametrize("blur", [0, 0.7])
def test_thickness_is_in_pixels_and_blur_does_not_move_it(thickness, blur):
    assert measure(gaussian_filter(ring(thickness), blur))["thickness"] == pytest.approx(thickness, abs=0.3)


def test_a_loop_is_an_enclosed_hole():
    assert (measure(ring(2))["loop"], measure(ring(2, end=300))["loop"]) == (1, 0)
    assert measure(ring(2))["width"] == pytest.approx(16, abs=1)
    assert measure(np.zeros((32, 32), np.uint8))["thickness"] == 0
