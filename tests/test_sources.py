"""Bundles from the Hub, through its real client. test_registry.py has those from MLflow."""

import json
import os
import shutil
import subprocess
import sys

import hub as mock
import numpy as np
import pytest
import toy

from inference import BundleError, Engine, cli, sources


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants

    with mock.running() as server:
        # The client reads its variables once, on import.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        settings |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_TOKEN_PATH": str(tmp_path / "token")}
        for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield server


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return toy.write(tmp_path_factory.mktemp("other") / "bundle", [toy.binary("smile", toy.AXES[5])], "other")


def test_only_the_bundles_files_are_fetched_and_only_once(hub, toy_bundle, engine):
    hub.push("me/faces", toy_bundle, **{"model.pkl": b"x", "handler.py": b"x", "extra.onnx": b"x"})
    for _ in range(2):
        found = Engine("hf://me/faces").compose("smile", num_images=2, seed=0)
        assert np.array_equal(found.images, engine.compose("smile", num_images=2, seed=0).images)
        assert sorted(hub.sent) == sorted(["manifest.json", *engine.manifest.files])


def test_a_revision_and_a_folder_choose_the_bundle(hub, toy_bundle, other):
    first = hub.push("me/faces", other, "v1", "refs/pr/2")
    hub.push("me/faces", toy_bundle, into="models/new/")
    places = {"@v1": "other", f"@{first}": "other", "@refs/pr/2": "other", "/models/new": "toy"}
    for place, generator in (places | {"@main/models/new/": "toy"}).items():
        assert Engine(f"hf://me/faces{place}").manifest.generator.id == generator


def test_a_push_during_the_download_does_not_mix_two_bundles(hub, toy_bundle, other):
    hub.push("me/faces", toy_bundle)
    hub.after_sending = lambda name: hub.push("me/faces", other)
    assert [Engine("hf://me/faces").manifest.generator.id for _ in range(2)] == ["toy", "other"]


def test_a_private_repository_takes_the_users_token(hub, toy_bundle, monkeypatch):
    hub.push("me/faces", toy_bundle)
    hub.tokens["me/faces"] = "secret"
    with pytest.raises(BundleError, match="needs HF_TOKEN"):
        Engine("hf://me/faces")
    monkeypatch.setenv("HF_TOKEN", "secret")
    assert "smile" in Engine("hf://me/faces").attributes


def test_a_cached_bundle_loads_offline_and_in_every_command(hub, toy_bundle, tmp_path, monkeypatch):
    hub.push("me/faces", toy_bundle)
    monkeypatch.chdir(tmp_path)
    assert cli.main(["info", "hf://me/faces"]) == 0
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.headers.clear()
    assert cli.main(["compose", "hf://me/faces", "~smile", "-n", "1", "-o", "a.png"]) == 0
    assert cli.main(["edit", "hf://me/faces", "a.png", "smile", "-o", "b.png"]) == 0
    assert (tmp_path / "b.png").exists() and not hub.headers


def test_a_new_process_imports_little_and_tells_the_hub_nothing_of_its_machine(hub, toy_bundle, tmp_path):
    hub.push("me/faces", toy_bundle)
    script = (
        "import sys; from inference import Engine; assert not {'huggingface_hub', 'mlflow'} & set(sys.modules);"
        "Engine('hf://me/faces'); assert not {'torch', 'pipeline'} & set(sys.modules)"
    )
    env = {"PATH": os.environ["PATH"], "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert hub.sent and not any("torch" in str(headers) for headers in hub.headers)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade latent-guidance"),
        ({"files": {"../run.py": "0"}}, "is damaged: files"),
        ({"files": {"decoder.onnx": "0"}}, "decoder.onnx is damaged"),
        ({"files": {"absent.onnx": "0"}}, "absent.onnx"),
    ],
)
def test_a_bad_manifest_is_named(hub, toy_bundle, tmp_path, change, message):
    manifest = shutil.copytree(toy_bundle, tmp_path / "bundle") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    hub.push("me/faces", manifest.parent)
    with pytest.raises(BundleError, match=f"Cannot load hf://me/faces: .*{message}"):
        Engine("hf://me/faces")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf://me/absent", "Repository Not Found"),
        ("hf://me/faces@v9", "Revision Not Found"),
        ("hf://me/faces/elsewhere", "should hold a bundle's manifest.json"),
        ("hf://faces", "Write hf://OWNER/NAME"),
        ("hf:/me/faces", "Write hf://OWNER/NAME"),
        ("models:/faces", "should be models:/NAME@ALIAS"),
        ("models://faces@champion", "should be models:/NAME@ALIAS"),
        ("s3://bucket/bundle", "A bundle is given by a folder"),
        (None, "A bundle is given by a folder"),
    ],
)
def test_a_wrong_address_is_explained(hub, toy_bundle, source, message):
    hub.push("me/faces", toy_bundle)
    with pytest.raises(BundleError, match=message):
        Engine(source)


@pytest.mark.parametrize(("source", "extra"), [("hf://me/faces", "hub"), ("models:/faces/1", "registry")])
def test_a_missing_client_names_its_extra(monkeypatch, source, extra):
    monkeypatch.setattr(sources, "find_spec", lambda name: None)
    with pytest.raises(BundleError, match=f"`{extra}` extra"):
        Engine(source)
