"""The MLflow run that is open across the processes of one `dvc repro`."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from inference.causes import cause
from inference.errors import InputError
from pipeline import background, paths
from pipeline.params import Params

OPEN_RUN = paths.CACHE / "run.json"
EXPERIMENT = "latent-guidance"
SECONDS_TO_OPEN = 40

Entry = dict[str, Any]


class _State(BaseModel):
    id: str
    params: dict[str, str]
    dvc_experiment: str | None = None
    attempts: dict[str, str] = {}
    complete: set[str] = set()


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_in_project('mlflow.db')}"


def experiment_id(client: Any) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    found = client.get_experiment_by_name(name)
    files = None if os.environ.get("MLFLOW_TRACKING_URI") else _in_project("mlruns")
    return str(found.experiment_id if found else client.create_experiment(name, files))


def _in_project(name: str) -> str:
    """A queued experiment runs in a folder that DVC then deletes. Relative, since a URI cannot hold every path."""
    return os.path.relpath(Path(os.environ.get("DVC_ROOT", "")).resolve() / name)


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each kind of store has errors of its own
        advice = "Check MLFLOW_TRACKING_URI, or unset it to log to mlflow.db."
        raise InputError(f"Cannot log to MLflow: {cause(error)}. {advice}") from error


class Run:
    """Continues the open run, unless the params or DVC experiment have changed, or one of its stages has run again."""

    def __init__(self, params: Params, attempts: dict[str, str]) -> None:
        # By default an unreachable server takes minutes to report.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        flat = _flatten(params.model_dump(mode="json"))
        with _store_errors():
            uri = tracking_uri()
            # MLflow retries a database for minutes. A new local one may need as long on a busy machine.
            opened = partial(MlflowClient, uri)
            self._client = opened() if uri.startswith("sqlite:") else background.within(SECONDS_TO_OPEN, opened)
            state = self._open_run()
            same = state and (state.params, state.dvc_experiment) == (flat, _dvc_experiment())
            if state and not (same and state.attempts.items() <= attempts.items()):
                self._client.set_terminated(state.id, "KILLED")
                state = None
            self._state = state or self._create(flat)

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def complete(self) -> set[str]:
        """The stages whose whole journal is in the run."""
        return self._state.complete

    def mark(self, stage: str, attempt: str, complete: bool) -> None:
        self._state.attempts[stage] = attempt
        if complete:
            self._state.complete.add(stage)
        OPEN_RUN.parent.mkdir(parents=True, exist_ok=True)
        OPEN_RUN.write_text(self._state.model_dump_json(), encoding="utf-8")

    def log(self, entries: list[Entry]) -> None:
        """Sending an entry twice is harmless: MLflow drops an identical point, and replaces a file."""
        from mlflow.entities import Metric

        points = [Metric(k, v, e["time"], e["step"]) for e in entries for k, v in e.get("metrics", {}).items()]
        files = {Path(e["artifact"]): e["stage"] for e in entries if "artifact" in e}
        with _store_errors():
            self._client.log_batch(self.id, metrics=points)
            for path, stage in files.items():
                if path.exists():
                    self._client.log_artifact(self.id, str(path), stage)

    def end(self, status: str) -> None:
        with _store_errors():
            self._client.set_terminated(self.id, status)
        OPEN_RUN.unlink(missing_ok=True)

    def _open_run(self) -> _State | None:
        from mlflow import MlflowException

        try:
            state = _State.model_validate_json(OPEN_RUN.read_bytes())
            info = self._client.get_run(state.id).info
        except (FileNotFoundError, ValidationError):
            return None
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":  # another store, or a deleted one
                return None
            raise
        return state if (info.status, info.lifecycle_stage) == ("RUNNING", "active") else None

    def _create(self, params: dict[str, str]) -> _State:
        from mlflow.entities import Param

        tags = {"project": Path(os.environ.get("DVC_ROOT") or Path.cwd()).name}
        if trial := _dvc_experiment():
            tags |= {"dvc.experiment": trial, "dvc.baseline": os.environ.get("DVC_EXP_BASELINE_REV", "")}
        run_id = self._client.create_run(experiment_id(self._client), tags=tags, run_name=trial).info.run_id
        self._client.log_batch(run_id, params=[Param(key, value) for key, value in params.items()])
        return _State(id=run_id, params=params, dvc_experiment=trial)


def _dvc_experiment() -> str | None:
    return os.environ.get("DVC_EXP_NAME")


def _flatten(params: dict[str, Any]) -> dict[str, str]:
    """`section.key` -> text. Deeper keys are users' column names, which MLflow may refuse, so they stay in the text."""
    flat: dict[str, Any] = {}
    for name, section in params.items():
        flat |= {f"{name}.{k}": v for k, v in section.items()} if isinstance(section, dict) else {name: section}
    return {key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in flat.items()}
