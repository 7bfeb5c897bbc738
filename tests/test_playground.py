"""The page, in real Chromium."""

import csv
import json
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import toy
from fastapi import FastAPI
from matplotlib import cbook
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from serving import pixels, running
from waiting import PATIENCE, wait_until

from inference import Engine, landmarks
from inference.bundle import Bundle
from inference.server import Limits, create_app

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SCRIPT = '"><img src=x onerror=alert(1)>'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


class Playground:
    def __init__(self, page):
        self.page = page

    def control(self, name):
        return self.page.get_by_role("group", name=name, exact=True).locator("visible=true")

    def choose(self, name, option):
        self.control(name).get_by_role("option").filter(has=self.page.get_by_text(option, exact=True)).click()

    def drag(self, name, share, thumb=0):
        self.control(name).get_by_role("slider").nth(thumb).hover()
        track = self.control(name).locator(".dash-slider-track").bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(track["x"] + share * track["width"], track["y"])
        self.page.mouse.up()

    def enter(self, box, text):
        self.page.fill(box, text)
        self.page.press(box, "Enter")

    def shows(self, view, ending):
        """Waits until the view's last call in Python ends so, and returns the whole program."""
        code = self.page.locator(f"#{view}-code")
        expect(code).to_have_text(re.compile(f"{ending}\\s+result\\.save"))
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)
        return code.text_content()

    def pictures(self, where):
        sources = self.page.locator(f"{where} img").evaluate_all("all => all.map(image => image.src)")
        return pixels({"images": [source.partition(",")[2] for source in sources]})

    def downloaded(self):
        with self.page.expect_download() as download:
            self.page.click("#download")
        return np.array(Image.open(download.value.path()))


def run(program):
    exec(program, names := {})
    return names["result"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    # Chromium does not start unless it can write to these.
    own = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(tmp_path_factory.mktemp("home")))
    with sync_playwright() as playwright:
        expect.set_options(timeout=1000 * PATIENCE)
        flags = [*FLAGS.split(), "--disable-sync"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags, env=os.environ | own)


@contextmanager
def visit(browser, server, path="/", **options):
    """It fails if the page asks any other host for anything, or misses a file, or has a script fail."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 1200}, **options) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page.on("response", lambda response: response.status != 404 or faults.append(response.url))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(server.url + path)
        ui = Playground(page)
        ui.shows("compose", r"seed=0\)")  # the page's scripts have started
        yield ui
    assert faults == []


def app_for(bundle, **options):
    return create_app(Engine(bundle, threads=2), engine_code=f"Engine({json.dumps(str(bundle))})", **options)


@pytest.fixture(scope="module")
def opened(browser, toy_bundle):
    with running(app_for(toy_bundle, limits=Limits(upload_bytes=10_000))) as server:
        yield partial(visit, browser, server)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """The page's Python saves files."""
    monkeypatch.chdir(tmp_path)


def test_controls_write_the_query_and_the_python_gives_the_gallery(opened):
    with opened() as ui:
        page = ui.page
        ui.choose("smile", "yes")
        ui.choose("hair", "light brown")
        ui.choose("hair", "=red")
        ui.drag("age", 0.5)
        query = 'smile & hair in ("light brown", "=red") & age > 40'
        expect(page.locator("#query")).to_have_value(query)
        ui.enter("#seed", "7")
        result = run(ui.shows("compose", r'age > 40", num_images=12, seed=7\)'))
        assert np.array_equal(ui.pictures("#gallery"), result.images) and min(result.attributes["age"]) > 40
        card = page.locator(".card").nth(5).inner_text().splitlines()
        assert {f"seed {result.seeds[5]}", f"{result.attributes['age'][5]:.0f}", result.attributes["hair"][5]} < {*card}
        assert "Not learnt: noise" in page.inner_text("#composing")

        ui.enter("#query", "smile & glases")
        expect(page.locator("#compose-error")).to_contain_text("Did you mean 'glasses'?")
        assert page.inner_text("#compose-error").endswith("  smile & glases\n          ^")

        # The controls follow what is typed, and leave alone what they could not have written.
        ui.enter("#query", "~glasses and 20<age<50 & (smile | digit == 2)")
        expect(ui.control("glasses").get_by_role("option", selected=True)).to_have_text("no")
        expect(ui.control("hair").get_by_role("option", selected=True)).to_have_count(0)
        expect(ui.control("age").get_by_role("slider").last).to_have_attribute("aria-valuenow", "50")
        ui.choose("glasses", "any")
        expect(page.locator("#query")).to_have_value("20<age<50 & (smile | digit == 2)")
        ui.enter("#query", "smile or frown")
        ui.shows("compose", 'smile or frown".*')
        ui.choose("glasses", "yes")
        ui.shows("compose", r'"\(smile or frown\) & glasses".*')
        expect(page.locator("#compose-error")).to_be_hidden()

        page.click("#shuffle")
        assert run(ui.shows("compose", r"seed=(?!7\))\d+\)")).seeds[0] == int(page.input_value("#seed"))


def test_a_clicked_image_is_edited_undone_and_downloaded(opened):
    with opened() as ui:
        page = ui.page
        ui.choose("smile", "no")
        ui.shows("compose", '"~smile".*')
        page.locator(".card").nth(3).click()
        original = run(ui.shows("edit", r"\[3\]")).images[0]
        assert np.array_equal(original, ui.pictures("#gallery")[3])
        ui.choose("smile", "yes")
        ui.shows("edit", r'"smile"\)')
        ui.drag("age", 0.25)
        ui.shows("edit", r'age < 22"\)')
        ui.drag("age", 0.75)  # which corrects the last step
        result = run(ui.shows("edit", r'age < 62"\)'))
        assert page.locator("#steps li").all_inner_texts() == ["smile", "58 < age < 62"]
        assert abs(result.attributes["age"][0] - 60) < 2 and result.attributes["smile"][0] > 0.5
        assert np.array_equal(ui.pictures("#pair"), [original, result.images[0]])

        ui.choose("frown", "yes")  # which the earlier smile excludes
        expect(page.locator("#edit-error")).to_contain_text("cannot be edited")
        expect(ui.control("frown").get_by_role("option", selected=True)).to_have_text("no")

        ui.choose("hold exactly", "glasses")
        ui.shows("edit", r'keep=\["glasses"\]\)')
        ui.drag("strength", 0.25)
        weaker = run(ui.shows("edit", r'strength=0.5, keep=\["glasses"\]\)'))
        assert np.array_equal(ui.downloaded(), weaker.images[0]) and not np.array_equal(weaker.images, result.images)

        for ending in (r'62", keep=\["glasses"\]\)', r'62"\)', r'22"\)', r'"smile"\)', r"\[3\]"):
            page.click("#undo")
            assert np.array_equal(run(ui.shows("edit", ending)).images[0], ui.pictures("#pair")[1])
        expect(page.locator("#undo")).to_be_disabled()


def test_what_is_done_while_an_edit_is_on_its_way_applies_to_what_was_shown(opened):
    with opened() as ui:
        page, held = ui.page, []

        def hold_an_edit(query):
            page.route("**/v1/edit", lambda route: held.append(route), times=1)
            ui.enter("#change", query)
            wait_until(lambda: page.evaluate("0") or held)  # routes are heard only within a call

        page.locator(".card").first.click()
        ui.shows("edit", r"\[0\]")
        hold_an_edit("smile")
        ui.choose("hold exactly", "glasses")
        page.wait_for_function("editing.options.keep")
        held.pop().continue_()
        ui.shows("edit", r'"smile", keep=\["glasses"\]\)')

        hold_an_edit("age > 50")
        clicked = ui.pictures("#gallery")[2]
        page.locator("#mode input").first.click()
        page.locator(".card").nth(2).click()
        expect(page.locator("#editing")).to_be_visible()
        page.locator("#mode input").first.click()
        ui.enter("#seed", "7")
        expect(page.locator("#compose-code")).to_contain_text("seed=7")
        held.pop().continue_()
        ui.shows("edit", r"seed=0\)\[2\]")
        assert np.array_equal(ui.pictures("#pair")[0], clicked)


def test_an_uploaded_photo_is_edited(opened, engine, tmp_path):
    photo = engine.compose("~glasses", seed=0).to_pil()[0].resize((64, 64), Image.Resampling.LANCZOS)
    photo.save(path := tmp_path / "it's me.jpg", quality=95)
    with opened() as ui:
        for name, data, cause in [("a.txt", b"text", "it is damaged"), ("b.png", bytes(20_000), "over the limit")]:
            ui.page.set_input_files("#upload input", {"name": name, "mimeType": "image/png", "buffer": data})
            expect(ui.page.locator("#edit-error")).to_contain_text(cause)
        ui.page.set_input_files("#upload input", path)
        ui.shows("edit", r'me.jpg", ""\)')
        ui.enter("#change", "glasses & age > 50")
        result = run(ui.shows("edit", r'age > 50"\)'))
        assert np.array_equal(result.images, engine.edit(path, "glasses & age > 50").images)
        assert np.array_equal(ui.pictures("#pair"), [result.photos[0], result.images[0]])
        assert np.array_equal(ui.downloaded(), np.array(Image.open("edited.png")))


@pytest.mark.skipif(not landmarks.model_path().is_file(), reason="there is no landmark model")
def test_a_face_is_found_in_an_ordinary_photo_and_downloaded_in_it(browser, toy_bundle, tmp_path):
    toy_like = Bundle.read(toy_bundle)  # but for its check of photos, since it knows no faces
    generator = toy_like.manifest.generator.model_copy(update={"largest_misfit": 9.0})
    replace(toy_like, manifest=toy_like.manifest.model_copy(update={"generator": generator})).write(tmp_path / "bundle")
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as photo:
        photo.reduce(2).save("photo.jpg")
    with running(app_for(tmp_path / "bundle")) as server, visit(browser, server) as ui:
        ui.page.set_input_files("#upload input", "photo.jpg")
        ui.shows("edit", r"align=True\)")
        ui.enter("#change", "smile")
        run(ui.shows("edit", r'"smile"\)'))
        whole = ui.downloaded()
        assert whole.shape == (300, 256, 3) and np.array_equal(whole, Image.open("edited.png"))
        ui.page.click("#align label")
        ui.shows("edit", r'"photo.jpg", ""\)')


def test_names_stay_text_behind_a_token_and_a_prefix(browser, tmp_path):
    many = (SCRIPT, *(f"class {k}" for k in range(19)))
    attributes = [
        toy.binary("<b>x</b>", toy.AXES[0]),
        toy.categorical("=1+1", toy.AXES[1:3], ("</script><b>y</b>", "a & b\\")),
        toy.categorical("__proto__", toy.AXES[3:23], many),
    ]
    outer = FastAPI()
    outer.mount("/models/toy", app_for(toy.write(tmp_path / "bundle", attributes), token="secret"))
    login = {"http_credentials": {"username": "", "password": "secret"}}
    with running(outer) as server, visit(browser, server, "/models/toy/", **login) as ui:
        page = ui.page
        ui.choose("<b>x</b>", "yes")
        ui.choose("=1+1", "a & b\\")
        ui.choose("=1+1", "</script><b>y</b>")
        ui.choose("=1+1", "a & b\\")
        ui.control("__proto__").get_by_role("button").click()
        page.get_by_role("option").filter(has_text=SCRIPT).click()
        page.keyboard.press("Escape")
        result = run(ui.shows("compose", "onerror.*"))
        assert page.input_value("#query").startswith('"<b>x</b>" & "=1+1" == "</script><b>y</b>" & __proto__ == ')
        assert {"<b>x</b>", "</script><b>y</b>", SCRIPT} < set(page.locator(".card").first.inner_text().splitlines())
        page.locator(".card").first.click()
        ui.shows("edit", r"\[0\]")
        ui.choose("<b>x</b>", "no")
        expect(page.locator("#steps li")).to_have_text('~"<b>x</b>"')
        ui.enter("#change", '"<b>z</b>"')
        expect(page.locator("#edit-error")).to_contain_text("Did you mean '<b>x</b>'?")
        assert page.locator("b, img[src=x]").count() == 0

        with (result.save("table") / "labels.csv").open() as table:
            assert next(csv.reader(table))[2:4] == ["<b>x</b>", "'=1+1"]

        page.goto(f"{server.url}/models/toy/docs")
        page.get_by_role("button", name=re.compile("post.*compose", re.IGNORECASE)).first.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"seeds"')
