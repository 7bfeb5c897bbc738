"""One version for each bundle, and the alias that follows the good ones."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import requires
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient, MlflowException
from mlflow.entities.model_registry import ModelVersion

import inference
from inference import pyfunc
from inference.bundle import Bundle
from inference.engine import Engine
from pipeline.mlflow_run import experiment_id, tracking_uri
from pipeline.registry.thresholds import Check

CHAMPION = "champion"
DIGEST = "digest"  # a version's tag
PROMOTED = "last_promoted"  # the registered model's tag
CODE = Path(inference.__file__).parent


class Registry:
    def __init__(self, name: str) -> None:
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self.name = name
        self._client = MlflowClient(tracking_uri())
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise

    @property
    def champion(self) -> int | None:
        version = self._client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if version is None else int(version)

    def add(self, folder: Path) -> tuple[int, bool]:
        """The bundle's version, and whether it is new. The same bundle and engine never make a second one."""
        bundle = Bundle.read(folder)
        parts = [bundle.manifest.model_dump_json().encode(), *map(Path.read_bytes, sorted(CODE.rglob("*.py")))]
        digest = hashlib.sha256(b"\0".join(parts)).hexdigest()
        if found := self._client.search_model_versions(f"name = '{self.name}' and tags.{DIGEST} = '{digest}'"):
            return int(found[0].version), False
        return int(self._create(bundle, digest).version), True

    def judge(self, version: int, measured: Mapping[str, float], checks: Sequence[Check]) -> str:
        """Record the verdict, and move the champion if it allows. Returns what became of the champion, and why."""
        passed, champion = all(check.passed for check in checks), self.champion
        reasons = "".join(f"\n  {'passed' if c.passed else 'FAILED'}: {c}" for c in checks) or "\n  no threshold is set"
        for key, value in {**measured, "thresholds": "passed" if passed else "failed"}.items():
            self._client.set_model_version_tag(self.name, str(version), key, value)
        self._client.update_model_version(self.name, str(version), "\n".join(f"- {check}" for check in checks))

        stays = "there is still no champion" if champion is None else f"the champion stays version {champion}"
        if champion == version:
            return f"It is the champion already{'' if passed else ', and stays so, but now fails'}:{reasons}"
        if not passed:
            return f"It fails the thresholds, so {stays}:{reasons}"
        if self._client.get_registered_model(self.name).tags.get(PROMOTED) == str(version):
            return f"It passes, but the alias was taken from it by hand, so {stays}:{reasons}"
        self._client.set_registered_model_alias(self.name, CHAMPION, str(version))
        self._client.set_registered_model_tag(self.name, PROMOTED, str(version))
        before = "" if champion is None else f", in place of version {champion}"
        return f"It passes the thresholds, and is now the champion{before}:{reasons}"

    def _create(self, bundle: Bundle, digest: str) -> ModelVersion:
        run, experiment = self._origin(bundle.manifest.mlflow_run)
        model = self._client.create_logged_model(experiment, name="bundle", source_run_id=run)
        status: Any = "FAILED"
        try:
            with tempfile.TemporaryDirectory(prefix="lcg-") as scratch:
                folder = Path(scratch, "model")
                _save(bundle, folder, mlflow.models.Model(run_id=run, model_id=model.model_id))
                self._client.log_model_artifacts(model.model_id, str(folder))
            status = "READY"
        finally:
            self._client.finalize_logged_model(model.model_id, status)
        return self._client.create_model_version(
            self.name, model.artifact_location, run, {DIGEST: digest}, model_id=model.model_id
        )

    def _origin(self, run: str | None) -> tuple[str | None, str]:
        """The run that made the bundle, and its experiment. A bundle from `dvc pull` has no run in this store."""
        try:
            if run and (info := self._client.get_run(run).info).lifecycle_stage == "active":
                return run, info.experiment_id
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        return None, experiment_id(self._client)


def _save(bundle: Bundle, folder: Path, model: mlflow.models.Model) -> None:
    """A folder that is both a bundle and an MLflow model.

    It carries the engine's source. A requirement on this package would make MLflow fetch whatever has its name on an
    index.
    """
    described = folder.with_name("described")
    mlflow.pyfunc.save_model(
        described,
        loader_module=pyfunc.__name__,
        code_paths=[str(CODE)],
        mlflow_model=model,
        signature=pyfunc.signature(Engine(bundle)),
        input_example=pyfunc.EXAMPLE,
        model_config=pyfunc.RUNTIME,
        pip_requirements=[line for line in requires("latent-guidance") or () if "extra ==" not in line],
    )
    bundle.write(folder)
    shutil.copytree(described, folder, dirs_exist_ok=True)
