"""Edits, on a generator whose least change is known."""

import io

import numpy as np
import pytest
import toy
from PIL import Image
from scipy.special import logit

from inference import Engine, ImageError, InputError, QueryError, UnsatisfiableError

METHODS = [
    {"method": "tilted"},
    {"method": "lcg-diffusion", "num_inference_steps": 20},
    {"method": "lcg-linear"},
    {"method": "interfacegan"},
]
each_method = pytest.mark.parametrize("options", METHODS, ids=lambda options: options["method"])


@pytest.fixture(scope="module")
def start(engine):
    return engine.compose("~smile & ~glasses & 30 < age < 45", num_images=12, seed=0)


def moved(before, after):
    return toy.standardised(after.latents) - toy.standardised(before.latents)


def test_an_edit_is_plain_and_moves_nothing_else(engine, start):
    after = engine.edit(start, "hair == blond")
    assert (after.attributes["hair"] == "blond").all()
    assert np.abs(np.delete(moved(start, after), range(3, 7), 1)).max() < 0.01
    after = engine.edit(start, "smile")
    plain = np.quantile(logit(engine.classify(engine.sample("smile", num_images=1000, seed=0))["smile"]), 0.85)
    assert np.allclose(logit(after.attributes["smile"]), plain, rtol=0.15)
    assert np.abs(moved(start, after)[:, 1:]).max() < 0.01
    assert (after.attributes["frown"] < 0.5).all(), "what the data ties to the target gives way"


def test_a_correlated_attribute_is_held(engine, start):
    after = engine.edit(start, "age > 55")
    assert (after.attributes["age"] > 55).all() and (after.attributes["glasses"] < 0.5).all()


@each_method
@pytest.mark.parametrize("query", ["glasses & hair != black", "age == 55", "curl > 50 | digit == 10"])
def test_the_query_holds_from_strength_one_up(engine, start, query, options):
    for strength in (1, 2, 10):
        after = engine.edit(start, query, strength=strength, **options)
        assert engine.satisfies(after.latents, query).all()
        assert after.latents.dtype == np.float32


@each_method
def test_what_needs_no_change_comes_back_unchanged(engine, start, options):
    assert np.array_equal(engine.edit(start, "smile", strength=0, **options).images, start.images)
    needed = ~engine.satisfies(start.latents, "digit == 1")
    after = engine.edit(start, "digit == 1", **options)
    assert 0 < needed.sum() < len(start)
    assert np.array_equal((after.latents != start.latents).any(1), needed)
    assert np.array_equal(after.images[~needed], start.images[~needed])


@each_method
def test_strength_is_a_smooth_slider(engine, start, options):
    strengths = np.array([0, 0.01, 0.5, 0.99, 1, 1.01, 1.3])
    path = np.array([moved(start, engine.edit(start, "glasses", strength=s, **options))[:, 1] for s in strengths])
    assert np.allclose(path / path[4], strengths[:, None], atol=0.03)


@each_method
def test_keep_and_earlier_edits_are_exact(engine, start, options):
    older = engine.edit(start, "age == 55", **options)
    both = engine.edit(older, "glasses", keep="Curl", **options)
    assert both.edited == ("age", "glasses") and (both.attributes["glasses"] > 0.5).all()
    for name in ("age", "curl"):
        assert np.allclose(both.attributes[name], older.attributes[name], atol=0.01)
    assert (engine.edit(both, "age < 40", **options).attributes["age"] < 40).all(), "naming an attribute frees it"


def test_an_or_takes_the_nearest_branch(engine):
    photos = engine.decode(np.concatenate([toy.latents(t0=-0.2, t1=-2), toy.latents(t0=-2, t1=-0.2)]))
    after = engine.edit(photos, "smile | glasses").attributes
    assert list(after["smile"] > 0.5) == [True, False] and list(after["glasses"] > 0.5) == [False, True]


def test_an_or_avoids_branches_that_exclude_each_other(engine, start):
    for query in ("(smile | glasses) & frown", "(smile | age > 55) & (~smile | age < 20)"):
        assert engine.satisfies(engine.edit(start, query).latents, query).all()


@pytest.mark.parametrize("method", ["tilted", "lcg-linear"])
def test_a_query_may_name_a_kept_attribute(engine, start, method):
    for query in ("smile | glasses", "~smile & glasses"):
        after = engine.edit(start, query, keep=["smile"], method=method)
        assert (after.attributes["glasses"] > 0.5).all()
        assert np.allclose(after.attributes["smile"], start.attributes["smile"], atol=1e-3)


@each_method
def test_an_impossible_edit_is_an_error(engine, start, options):
    with pytest.raises(UnsatisfiableError, match="Image 0 and 1 more .*`smile` while holding frown"):
        engine.edit(start[:2], "smile", keep="frown", **options)
    with pytest.raises(UnsatisfiableError, match="`frown` together with `smile`"):
        engine.edit(start, "smile & frown", **options)


def test_forty_overlapping_attributes_are_held(tmp_path):
    engine = Engine(toy.write(tmp_path / "crowd", toy.crowd()))
    before, others = engine.compose("~a0", num_images=12, seed=0), [f"a{k}" for k in range(1, 40)]

    def flipped(**options):
        after = engine.edit(before, "a0", **options).attributes
        assert (after["a0"] > 0.5).all()
        return np.mean([(after[name] > 0.5) != (before.attributes[name] > 0.5) for name in others])

    assert flipped(keep=others) == 0 and flipped() < 0.03 and flipped(method="lcg-linear") > 0.15


def test_other_attributes_give_more_only_where_the_class_changes(tmp_path):
    kind = toy.categorical("kind", toy.AXES[:3], ("a", "b", "c"))
    engine = Engine(toy.write(tmp_path / "kinds", [kind, toy.continuous("age", 0.3 * toy.AXES[0] + toy.AXES[3])]))
    np.save(tmp_path / "latents.npy", np.concatenate([toy.latents(t0=0.05), toy.latents(t1=0.05)]))
    before = engine.edit(tmp_path / "latents.npy", "")
    after = engine.edit(before, "kind == a")
    assert list(before.attributes["kind"]) == ["a", "b"] and list(after.attributes["kind"]) == ["a", "a"]
    unheld = 12 * 0.3 * moved(before, after)[:, 0]
    same, changed = (after.attributes["age"] - before.attributes["age"]) / unheld
    assert same < 0.02 and 0.1 < changed < 0.5


def test_an_edit_does_not_depend_on_its_batch(engine, start):
    query = "(smile | age > 50) & digit != 1"
    assert np.allclose(engine.edit(start, query, batch_size=5).latents, engine.edit(start, query).latents, atol=1e-3)


def test_photos_come_in_any_form(engine, start, tmp_path):
    pixels, path, buffer = start.images[0], tmp_path / "me.png", io.BytesIO()
    picture, exif = Image.fromarray(pixels), Image.Exif()
    picture.save(path)
    exif[274] = 6
    picture.rotate(90).save(buffer, "png", exif=exif)
    forms = [path, str(path), buffer.getvalue(), pixels, pixels / 255, pixels[..., 0].astype(np.uint16) * 257]
    forms += [picture.resize((160, 160), Image.Resampling.LANCZOS), picture.quantize(method=Image.Quantize.MEDIANCUT)]
    forms += [picture.convert(mode) for mode in ("RGBA", "L", "CMYK")]
    expected = engine.edit(start[0], "smile").images.astype(int)
    for source in (*forms, forms, iter(forms), start.images[:1], io.BytesIO(path.read_bytes())):
        assert np.abs(engine.edit(source, "smile").images - expected).mean() < 2


def test_a_photo_keeps_the_detail_that_the_generator_misses(engine, start):
    freckles = 4 * (np.indices((16, 16, 1)).sum(0) % 2 * 2 - 1)
    photos = (start.images + freckles).clip(0, 255).astype(np.uint8)
    assert np.array_equal(engine.edit(photos, "~smile", guidance_scale=0).images, photos)
    after = engine.edit(engine.edit(photos, "smile"), "glasses")
    assert np.abs(after.images.astype(int) - engine.decode(after.latents)).mean() > 2


def test_a_stranger_is_refused_by_name(engine, start, tmp_path):
    stripes = np.tile(np.uint8([0, 255]), (16, 8))
    Image.fromarray(stripes).save(tmp_path / "zebra.png")
    for source in ([start.images[0], tmp_path / "zebra.png"], tmp_path.glob("*.png")):
        with pytest.raises(ImageError, match="zebra.png is unlike.*another subject"):
            engine.edit(source, "smile")
    assert len(engine.edit(stripes, "smile", check=False)) == 1


def test_bad_arguments_are_named(engine, start):
    for source, options, message in (
        (start, {"keep": "smil"}, "Did you mean 'smile'"),
        (start, {"keep": True}, "keep"),
        (start, {"keep": "noise"}, "not learnt"),
        (start, {"strength": -1}, "strength"),
        (start, {"pull": 1}, "takes no pull"),
        (start[0], {"seed": [1, 2]}, "2 seeds"),
        (start[:0], {}, "no images"),
        ([], {}, "no images"),
        (list(start), {}, "one Result"),
    ):
        with pytest.raises((InputError, QueryError), match=message):
            engine.edit(source, "glasses", **options)


def test_an_or_falls_back_where_its_nearest_branch_is_blocked(engine):
    photo = engine.decode(toy.latents(t0=-0.2, t1=-2))
    assert engine.edit(photo, "smile | glasses", keep="frown").attributes["glasses"] > 0.5


@each_method
def test_a_narrow_range_of_a_curved_attribute_is_hit(engine, start, options):
    assert np.allclose(engine.edit(start, "curl == 60", **options).attributes["curl"], 60, atol=toy.AGE_TOLERANCE)
