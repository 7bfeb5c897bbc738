"""Where a bundle comes from: a folder, MLflow's model registry, or the Hugging Face Hub. See docs/registry.md."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pydantic import ValidationError

from inference.bundle import MANIFEST, Bundle, Manifest
from inference.causes import cause
from inference.errors import BundleError, needs

BundleSource = str | os.PathLike[str] | Bundle
FORMS = "a folder such as 'outputs/bundle', 'models:/NAME@champion', 'models:/NAME/3' or 'hf://OWNER/NAME'"
# By default MLflow takes many minutes to give up on a server. Transfers keep that patience, which large files need.
FIRST_CONTACT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
NO_PROGRESS_BARS = {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}


def read(source: BundleSource) -> Bundle:
    """Of a remote model, only the manifest and the files that it lists are fetched, and none of them can run."""
    if isinstance(source, Bundle):
        return source
    if isinstance(source, str) and source.startswith("models:"):
        return _from_registry(source)
    if isinstance(source, str) and source.startswith("hf:"):
        return _from_hub(source)
    if not isinstance(source, str | os.PathLike) or re.match(r"\w{2,}://|runs:/", str(source)):
        raise BundleError(f"A bundle is given by {FORMS}, not by {source!r:.100}.")
    return Bundle.read(Path(source).expanduser())


@contextmanager
def mlflow_settings(settings: dict[str, str]) -> Iterator[None]:
    """For this block alone, and where the user has set none: the rest of their program may use MLflow too."""
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _from_registry(uri: str) -> Bundle:
    if not re.fullmatch(r"models:/[^/@?#]+[/@][^/@?#]+", uri):
        raise BundleError(f"{uri!r:.100} should be models:/NAME@ALIAS, models:/NAME/VERSION or models:/NAME/latest.")
    _require("mlflow", "registry", uri)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow
    from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository

    advice = "Run this in the project's folder, or set MLFLOW_TRACKING_URI to the store that holds the model."
    store = mlflow.get_registry_uri()
    if store.startswith("sqlite:///") and not (file := Path(unquote(store[10:].partition("?")[0]))).is_file():
        raise BundleError(f"Cannot load {uri}: there is no {file}. {advice}")  # MLflow would create an empty one
    with mlflow_settings(NO_PROGRESS_BARS), tempfile.TemporaryDirectory(prefix="lcg-") as folder:
        if "@" in uri:
            advice += " A model has a champion only once a version has passed the thresholds."
        with mlflow_settings(FIRST_CONTACT), _explained(uri, advice):
            files = ModelsArtifactRepository(uri)  # fixes the version, so that an alias can move meanwhile
        with _explained(uri, "The version should hold a bundle's files, as the `register` stage writes them."):
            fetch = partial(files.download_artifacts, dst_path=folder)
            return _complete(Path(fetch(MANIFEST)), fetch)


def _from_hub(uri: str) -> Bundle:
    _require("huggingface_hub", "hub", uri)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, parse_hf_uri

    with _explained(uri, "Write hf://OWNER/NAME, then @REVISION and /FOLDER if needed."):
        place = parse_hf_uri(uri)

    fetch = partial(hf_hub_download, place.id, subfolder=place.path_in_repo, repo_type=place.type)
    with _explained(uri, f"The repository should hold a bundle's {MANIFEST}. A private one needs HF_TOKEN."):
        manifest = Path(str(fetch(MANIFEST, revision=place.revision)))
        # The cache names a snapshot's folder by its commit. With that, a push meanwhile cannot mix two bundles.
        commit = manifest.parents[len(PurePosixPath(place.path_in_repo).parts)].name
        return _complete(manifest, partial(fetch, revision=commit))


def _complete(manifest: Path, fetch: Callable[[str], object]) -> Bundle:
    """Fetch what the manifest lists to its side. Validation admits only the names that a bundle's files can have."""
    try:
        names = list(Manifest.model_validate_json(manifest.read_bytes()).files)
    except ValidationError:
        names = []  # reading it says what is wrong
    for name in names:
        fetch(name)
    return Bundle.read(manifest.parent)


def _require(package: str, extra: str, uri: str) -> None:
    if not find_spec(package):
        raise BundleError(f"Loading {uri} needs {package}, from {needs(extra)}.")


@contextmanager
def _explained(uri: str, advice: str) -> Iterator[None]:
    try:
        yield
    except BundleError as error:
        raise BundleError(f"Cannot load {uri}: {error}") from error
    except Exception as error:  # each store and transport has errors of its own
        raise BundleError(f"Cannot load {uri}: {cause(error)}. {advice}") from error
