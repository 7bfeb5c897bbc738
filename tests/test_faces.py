import cmath
import io
import math
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import cbook
from PIL import ExifTags, Image, ImageCms, ImageFilter

from inference import Result, cli, decoding, faces, landmarks
from inference.errors import ImageError, InputError
from inference.images import Preprocessing
from inference.placement import Placement
from inference.portrait import Portrait

pillow_heif = pytest.importorskip("pillow_heif", reason="the faces extra is not installed")
needs_model = pytest.mark.skipif(
    not landmarks.model_path().is_file(), reason=f"there is no landmark model at {landmarks.model_path()}"
)

PLAIN = Preprocessing(64)
CROPPED = Preprocessing(32, 3, (16, 24, 112, 120), "crop", (128, 128))
PADDED = Preprocessing(32, 1, (30, 10, 100, 120), "pad", (128, 128))
SQUARE = Placement(120 + 30j, cmath.rect(200, 0.3))


def texture(width, height, seed=0, blur=0.0):
    noise = np.random.default_rng(seed).integers(40, 200, (height, width, 3), np.uint8)
    return Image.fromarray(noise).filter(ImageFilter.GaussianBlur(blur))


def waves(side):
    y, x = (np.mgrid[:side, :side] + 0.5) / side
    return Image.fromarray(np.uint8(128 + 100 * np.sin(np.dstack([19 * x, 23 * y, 15 * (x - y)]))))


def laid(picture, side, degrees, centre, size=(420, 380)):
    """A photo that holds the square picture, made by Pillow alone, and the picture's true place in it."""
    photo = Image.new("RGB", size, "grey")
    photo.paste(picture.resize((side, side), Image.Resampling.LANCZOS), [c - side // 2 for c in centre])
    step = cmath.rect(side, -math.radians(degrees))
    place = Placement(complex(*centre) - step * (0.5 + 0.5j), step)
    return photo.rotate(degrees, Image.Resampling.BICUBIC, center=centre, fillcolor="grey"), place


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def brightened(image, rows, columns, by=12):
    image = image.copy()
    image[rows, columns] += np.uint8(by)
    return image


def heic(image, **options):
    buffer = io.BytesIO()
    pillow_heif.register_heif_opener()
    image.save(buffer, "HEIF", quality=90, enc_params={"preset": "ultrafast"}, **options)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def hopper():
    return Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((256, 300))


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.sampled_from([PLAIN, CROPPED, PADDED]), st.integers(45, 130), st.floats(-180, 180), st.integers(-15, 15))
def test_a_cut_out_face_is_what_training_makes_of_the_aligned_image(preprocessing, half, degrees, shift):
    aligned = waves(128)
    photo, square = laid(aligned, 2 * half, degrees, (210 + shift, 190 - shift))
    pixels, _ = faces.cut_out(photo, square, preprocessing)
    assert distance(pixels[2:-2, 2:-2], preprocessing.load(aligned, original=True)[2:-2, 2:-2]) < 2.5


def test_a_large_photo_is_cut_without_aliasing():
    pixels, _ = faces.cut_out(texture(1500, 1500), Placement(300 + 100j, cmath.rect(1100, 0.2)), PLAIN)
    assert pixels.std() < 4  # of 46 in the photo


def test_a_photo_continues_beyond_its_edge():
    pixels, _ = faces.cut_out(texture(100, 100), Placement(-60 - 40j, 200 + 20j), PLAIN)
    assert pixels.min() > 40


def test_the_square_follows_ffhq():
    points = np.zeros(68, complex)
    points[36:42], points[42:48], points[48], points[54] = 40 + 50j, 60 + 50j, 45 + 70j, 55 + 70j
    square = landmarks.ffhq_square(points)
    assert (square.origin, square.step) == pytest.approx((10 + 12j, 80))
    points[[48, 54]] += 10j  # a long face sets the scale by its mouth
    square = landmarks.ffhq_square(points * 1j)
    assert (square(0.5 + 0.5j), square.step) == pytest.approx(((50 + 53j) * 1j, 108j))


def test_a_crop_of_oblong_images_is_refused():
    with pytest.raises(InputError, match="not aligned as FFHQ"):
        faces.cut_out(texture(400, 300), SQUARE, Preprocessing(32, 3, (0, 20, 178, 198), "crop", (178, 218)))


@pytest.mark.parametrize("preprocessing", [PLAIN, CROPPED, PADDED])
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
@pytest.mark.parametrize("square", [SQUARE, Placement(-40 - 30j, 150 - 20j), Placement(90 + 90j, 28j)])
def test_an_edit_lands_where_it_was_made_and_nowhere_else(preprocessing, mode, square):
    photo = texture(400, 300).convert(mode)
    before, portrait = faces.cut_out(photo, square, preprocessing)
    size = preprocessing.size
    assert portrait.edited(before, before).tobytes() == photo.tobytes()
    assert portrait.edited(before, before + 1).tobytes() == photo.tobytes()

    middle = slice(size * 3 // 8, size * 5 // 8)
    edited = portrait.edited(before, brightened(before, middle, middle))
    assert (edited.mode, edited.size) == (mode, photo.size)
    change = np.atleast_3d(np.asarray(edited, int) - np.asarray(photo))
    if mode.endswith("A"):
        assert not change[..., -1].any()
    rows, columns = np.nonzero(change.any(2))
    offsets = portrait.placement.inverse()(columns + 0.5 + 1j * (rows + 0.5)) / size - (0.5 + 0.5j)
    assert abs(offsets.mean()) < 0.02 and abs(offsets).max() < 0.4
    assert change[rows, columns, 0][abs(offsets) < 0.1].mean() == pytest.approx(12, abs=1.5)


def test_a_change_of_everything_fades_out_around_the_head_and_keeps_the_detail():
    photo = texture(400, 300)
    before, portrait = faces.cut_out(photo, SQUARE, PLAIN)
    edited = np.asarray(portrait.edited(before, before + 10), int)
    change = edited - np.asarray(photo)
    y, x = np.mgrid[:300, :400] + 0.5
    radius = abs(SQUARE.inverse()(x + 1j * y) - (0.5 + 0.5j))
    assert not change[radius > 0.55].any()
    assert np.corrcoef(edited[radius < 0.3].ravel(), np.asarray(photo)[radius < 0.3].ravel())[0, 1] > 0.99

    flat = Image.new("RGB", (400, 300), "grey")
    before, portrait = faces.cut_out(flat, SQUARE, PLAIN)
    edited = np.asarray(portrait.edited(before, before + 60), int)
    assert edited.max() == 188 and max(np.abs(np.diff(edited, axis=axis)).max() for axis in (0, 1)) <= 10


def test_what_an_edit_removes_leaves_no_ghost():
    pixels = np.full((300, 400, 3), 180, np.uint8)
    pixels[140:160, 150:220] = 20
    before, portrait = faces.cut_out(Image.fromarray(pixels), SQUARE, CROPPED)
    assert np.abs(np.asarray(portrait.edited(before, np.full_like(before, 180)), int) - 180).max() < 25  # of 160


def test_a_portrait_survives_as_arrays_and_a_broken_one_is_refused():
    before, portrait = faces.cut_out(texture(400, 300), SQUARE, PLAIN)
    arrays = portrait.to_arrays("a")
    assert Portrait.from_arrays(arrays, "a", 64).edited(before, before + 9) == portrait.edited(before, before + 9)
    for key, value in {"a.placement": np.array([0, np.nan]), "a.mask": np.ones(3), "a.photo": np.ones((9, 9))}.items():
        with pytest.raises(ValueError):
            Portrait.from_arrays(arrays | {key: value}, "a", 64)


def test_heic_is_read_upright():
    stored = waves(128).crop((0, 0, 128, 96))
    stored.getexif()[ExifTags.Base.Orientation] = 6
    upright = stored.transpose(Image.Transpose.ROTATE_270)
    upright.info.pop("exif", None)
    data = heic(stored, exif=stored.getexif().tobytes())
    assert distance(PLAIN.load(data), PLAIN.load(np.asarray(upright))) < 4


def test_without_the_extra_its_name_is_given(monkeypatch, request):
    data = heic(waves(64))
    for module in ("pillow_heif", "dlib"):
        monkeypatch.setitem(sys.modules, module, None)
    decoding._formats.cache_clear()
    request.addfinalizer(decoding._formats.cache_clear)
    with pytest.raises(ImageError, match="HEIC needs the `faces` extra"):
        PLAIN.load(data)
    with pytest.raises(InputError, match="needs the `faces` extra"):
        landmarks.Finder(landmarks.model_path())


def test_a_missing_or_damaged_model_says_where_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv(landmarks.MODEL_VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match="there is none at .*libdlib-data"):
        faces.align(waves(64), PLAIN)
    (tmp_path / landmarks.MODEL_NAME).write_bytes(b"BZh91AY&SY" + bytes(100))
    with pytest.raises(InputError, match="still compressed"):
        faces.align(waves(64), PLAIN)


@needs_model
@pytest.mark.parametrize(("side", "degrees"), [(300, 20), (160, -25), (240, 90), (240, 180), (240, -55)])
def test_a_face_aligns_alike_however_it_lies(hopper, side, degrees):
    square = hopper.crop((0, 0, 256, 256))
    expected = faces.align(square, PLAIN)[1].placement
    photo, place = laid(square, side, degrees, (200, 190))
    found = faces.align(photo, PLAIN)[1].placement
    assert abs(found(32 + 32j) - place(expected(32 + 32j) / 256)) < 0.015 * side
    assert abs(found.step / (place.step * expected.step / 256) - 1) < 0.05


@needs_model
def test_moved_ffhq_images_come_back_to_themselves():
    if not os.environ.get("LCG_TEST_DATA"):
        pytest.skip("LCG_TEST_DATA is not set")
    rng, errors = np.random.default_rng(0), []
    for path in sorted(Path(os.environ["LCG_TEST_DATA"], "data/ffhq5k/images").iterdir())[:10]:
        photo, place = laid(Image.open(path), 2 * int(rng.integers(64, 120)), rng.uniform(-30, 30), (200, 180))
        found = faces.align(photo, PLAIN)[1].placement
        errors.append([abs((found(32 + 32j) - place(0.5 + 0.5j)) / place.step), abs(64 * found.step / place.step - 1)])
    assert (np.median(errors, 0) < [0.007, 0.025]).all()


@needs_model
def test_of_several_faces_the_largest_is_edited_unless_one_is_named(hopper, caplog):
    photo = Image.new("RGB", (440, 300))
    photo.paste(hopper.resize((170, 200)), (0, 50))
    photo.paste(hopper, (180, 0))
    assert faces.align(photo, PLAIN, name="both.jpg")[1].placement(32 + 32j).real > 180
    assert "both.jpg shows 2 faces" in caplog.text and "number 2" in caplog.text
    caplog.clear()
    assert faces.align(photo, PLAIN, 1)[1].placement(32 + 32j).real < 180 and not caplog.text
    with pytest.raises(ImageError, match="no face number 3"):
        faces.align(photo, PLAIN, 3)


@needs_model
def test_a_small_face_is_edited_with_a_warning(hopper, caplog):
    pixels, _ = faces.align(hopper.reduce(2), Preprocessing(256))
    assert pixels.shape == (256, 256, 3) and "enlarged" in caplog.text


@needs_model
def test_no_face_or_a_tiny_one_is_an_error(hopper):
    for photo in (texture(120, 90, blur=2), hopper.reduce(8), texture(1, 1), texture(900, 1)):
        with pytest.raises(ImageError, match="no face that can be found.*40 pixels"):
            faces.align(photo, PLAIN)


@needs_model
def test_chained_edits_reach_the_full_size_photo_also_through_a_file(engine, hopper, tmp_path):
    once = engine.edit(hopper, "smile & age > 60", align=True, check=False)
    twice = engine.edit(Result.load(once.save(tmp_path / "once.npz")), "hair == blond")
    assert twice.images.shape == once.images.shape == (1, 16, 16, 3)
    first, second, direct = (r.full_size()[0] for r in (once, twice, engine.edit(once, "hair == blond")))
    assert second == direct and second.size == hopper.size and hopper.tobytes() != first.tobytes() != second.tobytes()
    assert np.array_equal(np.asarray(second)[220:], np.asarray(hopper)[220:])
    assert Image.open(twice.save(tmp_path / "twice.png")).tobytes() == second.tobytes()
    with pytest.raises(InputError, match="cannot be aligned"):
        engine.edit(engine.compose(), "smile", align=True)


@needs_model
def test_a_batch_keeps_each_photo_with_its_face(engine, hopper, tmp_path):
    given = [hopper, hopper.crop((20, 0, 240, 220)).convert("RGBA")]
    result = engine.edit(given, "smile", strength=0, align=True, check=False)
    assert [picture.tobytes() for picture in result[::-1].full_size()] == [photo.tobytes() for photo in given[::-1]]
    assert Image.open(result[1].save(tmp_path / "one.jpg")).size == (220, 220)
    with pytest.raises(InputError, match="Save them to a folder"):
        result.save(tmp_path / "both.png")


@needs_model
def test_the_command_writes_whole_photos_with_their_colour_profile(toy_bundle, hopper, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (tmp_path / "IMG.HEIC").write_bytes(heic(hopper, icc_profile=profile))
    for output, written in (("out", "out/IMG.png"), ("out.jpg", "out.jpg")):
        arguments = [toy_bundle, tmp_path / "IMG.HEIC", "smile", "--align", "--no-check", "-o", tmp_path / output]
        assert cli.main(["edit", *map(str, arguments)]) == 0
        picture = Image.open(tmp_path / written)
        assert picture.size == hopper.size and picture.info["icc_profile"] == profile
