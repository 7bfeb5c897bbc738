import dataclasses
import io
import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from inference.errors import ImageError, InputError
from inference.images import Preprocessing, grid, to_pil

seeded = settings(derandomize=True, deadline=None, database=None)
COLOUR, GREY = Preprocessing(32, 3), Preprocessing(32, 1)


def scene(width=32, height=32):
    """The same smooth picture at any size, with no symmetry."""
    x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    return np.rint(255 * np.dstack([x, y, 0.5 + 0.5 * np.sin(9 * x * y)])).astype(np.uint8)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def gap(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).max()


FORMS = {
    "bytes": encoded,
    "stream": lambda a: io.BytesIO(encoded(a)),
    "PIL": Image.fromarray,
    "CHW": lambda a: a.transpose(2, 0, 1),
    "0..1": lambda a: a / 255,
    "-1..1": lambda a: (a / 127.5 - 1).astype(np.float16),
    "0..255": lambda a: a.astype(np.float32),
    "int64": lambda a: a.astype(np.int64),
    "uint16": lambda a: a.astype(np.uint16) * 257,
    "RGBA": lambda a: np.dstack([a, np.full(a.shape[:2], 255, np.uint8)]),
    "CMYK": lambda a: encoded(Image.fromarray(a).convert("CMYK"), "TIFF"),
    "WebP": lambda a: encoded(a, "WEBP", lossless=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_picture_gives_the_same_pixels(form):
    picture = scene(70, 50)
    assert gap(COLOUR.load(FORMS[form](picture)), COLOUR.load(picture)) == 0
    assert gap(COLOUR.load_all(FORMS[form](picture)), COLOUR.load(picture)[None]) == 0


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_and_not_clipped(format):
    grey = scene()[..., :1]
    assert gap(GREY.load(encoded(grey[..., 0].astype(np.uint16) * 257, format)), grey) == 0


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "I", "F", "RGBX", "RGBa", "YCbCr", "HSV", "CMYK"])
def test_every_mode_keeps_black_and_white(mode):
    mask = scene()[..., 0] > 128
    image = Image.fromarray(mask).convert("RGBA" if mode == "RGBa" else "RGB").convert(mode)
    assert gap(COLOUR.load(image), np.dstack([mask * 255] * 3)) <= 1
    assert gap(GREY.load(image), GREY.load(mask)) <= 1


def test_what_hides_under_transparency_does_not_show():
    alpha = np.where(scene()[..., 0] > 128, 255, 0).astype(np.uint8)
    ink = np.where(alpha, 40, 90).astype(np.uint8)
    for source in (
        np.dstack([ink, ink, ink, alpha]),
        np.dstack([ink, alpha]),
        encoded(Image.fromarray(ink).convert("P"), transparency=90),
        encoded(ink.astype(np.uint16) * 257, transparency=90 * 257),
    ):
        assert gap(GREY.load(source)[..., 0], np.where(alpha, 40, 255)) == 0
    assert gap(GREY.load(np.dstack([np.full_like(alpha, 255), alpha]))[..., 0], alpha) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_crop_applies_to_the_picture_as_a_viewer_shows_it(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(scene(403, 301), format, exif=exif.tobytes())
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    preprocessing = Preprocessing(8, 3, crop=(10, 20, 290, 300))
    assert gap(preprocessing.load(data), Preprocessing(8, 3).load(shown[20:300, 10:290])) <= (
        5 if format == "JPEG" else 0
    )


def test_a_large_jpeg_decodes_small_to_nearly_the_same_pixels_and_a_callers_image_is_left_alone():
    picture = scene(2001, 1503)
    picture[500:1000, 1500:1700] = 0
    data = encoded(picture, "JPEG", quality=95)
    image = Image.open(io.BytesIO(data))
    assert gap(COLOUR.load(data), COLOUR.load(image)) <= 4
    assert image.size == (2001, 1503)


@pytest.mark.parametrize(("fit", "diameter"), [("crop", 32), ("pad", 16)])
def test_a_circle_stays_a_circle(fit, diameter):
    y, x = np.mgrid[-63.5:64, -127.5:128]
    picture = np.where(np.hypot(x, y) < 32, 0, 200).astype(np.uint8)
    for source in (picture, picture.T):
        pixels = Preprocessing(64, 1, fit=fit).load(source)[..., 0]
        assert (pixels < 100).any(axis=0).sum() == (pixels < 100).any(axis=1).sum() == diameter
        assert pixels[0, 0] == 200


@seeded
@given(
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.sampled_from([1, 3]),
    st.sampled_from([None, (3, 5, 40, 50), (0, 0, 60, 50), (59, 49, 60, 50)]),
    st.sampled_from(["crop", "pad"]),
)
def test_any_size_loads_and_loading_again_changes_nothing(size, channels, crop, fit):
    preprocessing = Preprocessing(16, channels, crop, fit, frame=(60, 50))
    once = preprocessing.load(encoded(scene(*size), "JPEG"))
    assert (once.shape, once.dtype) == ((16, 16, channels), np.uint8)
    assert gap(preprocessing.load(once), once) == gap(preprocessing.load(encoded(once.squeeze())), once) == 0


def test_the_crop_frames_the_same_part_at_another_resolution():
    preprocessing = Preprocessing(32, 3, (16, 24, 112, 120), frame=(128, 128))
    expected = COLOUR.load(scene(128, 128)[24:120, 16:112])
    assert gap(preprocessing.load(scene(128, 128)), expected) == 0
    for other in (scene(1024, 1024), scene(100, 100), np.pad(scene(256, 256), ((0, 0), (50, 50), (0, 0)))):
        assert gap(preprocessing.load(other), expected) <= 3


def test_outputs_are_told_from_originals_of_the_same_size(tmp_path):
    preprocessing = Preprocessing(32, 3, (4, 6, 28, 30), frame=(32, 32))
    output = preprocessing.load(encoded(scene()))
    assert gap(output, COLOUR.load(scene()[6:30, 4:28])) == gap(output, preprocessing.load(scene(), original=True)) == 0
    to_pil(output).save(tmp_path / "output.png")
    for source in (output, to_pil(output), tmp_path / "output.png"):
        assert gap(preprocessing.load(source), output) == 0


def test_preprocessing_survives_json():
    preprocessing = Preprocessing(32, 3, (4, 6, 28, 30), "pad", (64, 48))
    assert {Preprocessing(**json.loads(json.dumps(dataclasses.asdict(preprocessing))))} == {preprocessing}


def test_a_crop_that_cannot_apply_is_refused():
    with pytest.raises(InputError, match="not a box"):
        Preprocessing(32, 3, (10, 0, 5, 20))
    with pytest.raises(InputError, match="64x48"):
        Preprocessing(32, 3, (0, 0, 50, 50), frame=(64, 48))
    with pytest.raises(ImageError, match="40x40, too small"):
        Preprocessing(32, 3, (0, 0, 50, 50)).load(scene(40, 40))


def test_batches_may_mix_forms_and_share_one_float_range(tmp_path):
    (tmp_path / "é.PNG").write_bytes(encoded(scene()))
    assert gap(COLOUR.load_all([tmp_path / "é.PNG", str(tmp_path / "é.PNG"), scene()]), np.stack([scene()] * 3)) == 0
    batch = np.stack([scene(), scene() // 2 + 128])
    assert gap(COLOUR.load_all(batch.transpose(0, 3, 1, 2) / 127.5 - 1), batch) == 0
    assert COLOUR.load_all([]).shape == (0, 32, 32, 3)
    with pytest.raises(ImageError, match="Image 1"):
        COLOUR.load_all([scene(), b"text"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.full((8, 8), np.nan), "nan"),
        (np.linspace(-2.1, 2.6, 64).reshape(8, 8), "no known range"),
        (np.linspace(0, 3, 64).reshape(8, 8), "no known range"),
        (np.full((8, 8), -5), "no known range"),
        (np.zeros((8, 8), complex), "complex"),
        (np.zeros((10, 32, 32), np.uint8), "A batch is"),
        (np.zeros((0, 8), np.uint8), "no pixels"),
        (np.broadcast_to(0.0, (20_000, 20_000)), "limit"),
        (None, "a path, bytes"),
        ("missing.png", "missing.png: there is no such file"),
        (".", "not a file"),
    ],
)
def test_what_is_no_image_is_refused_with_the_cause(source, message):
    with pytest.raises(ImageError, match=message):
        COLOUR.load_all(source)


def png_claiming(side):
    data = encoded(scene())
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


BAD_FILES = {
    "empty": (b"", "damaged"),
    "truncated": (encoded(scene(200, 200), "JPEG")[:1500], "truncated"),
    "postscript": (encoded(scene(), "EPS"), "none of the formats"),
    "large": (png_claiming(13_000), "limit of 150,000,000"),
    "huge": (png_claiming(100_000), "limit of 150,000,000"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named(name, tmp_path):
    content, message = BAD_FILES[name]
    (tmp_path / f"{name}.png").write_bytes(content)
    with pytest.raises(ImageError, match=f"{name}.png: .*{message}"):
        COLOUR.load(tmp_path / f"{name}.png")


@pytest.mark.filterwarnings("ignore")
@seeded
@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP"]), st.integers(0, 150), st.integers(0, 255))
def test_a_damaged_byte_gives_pixels_or_an_image_error(format, at, byte):
    data = bytearray(encoded(scene(), format))
    data[at] = byte
    try:
        assert COLOUR.load(data).shape == (32, 32, 3)
    except ImageError as error:
        assert "bytearray" in str(error)


def test_a_grid_fills_row_by_row():
    tiles = np.arange(1, 6, dtype=np.uint8).reshape(5, 1, 1, 1) * np.ones((5, 4, 4, 1), np.uint8)
    assert np.asarray(grid(tiles))[::4, ::4].tolist() == [[1, 2, 3], [4, 5, 0]]
    assert grid(tiles.repeat(3, axis=3), columns=5).size == (20, 4)
    with pytest.raises(InputError):
        grid([])
