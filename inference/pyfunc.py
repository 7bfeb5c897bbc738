"""A bundle as an MLflow `python_function` model: one row in, one image out. See docs/registry.md."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from inference import seeds
from inference.engine import Engine
from inference.errors import InputError
from inference.result import Result, own_heading, png

RUNTIME = {"backend": "auto", "device": "auto", "precision": "auto", "threads": None}
EXAMPLE = pd.DataFrame({"query": [""], "seed": [0]})
OUTPUTS = {"image": "binary", "seed": "long"}  # and then the attributes
PARAMS = {"method": "tilted", "guidance_scale": 1.0, "strength": 1.0}


def signature(engine: Engine) -> ModelSignature:
    optional = [ColSpec("long", "seed", required=False), ColSpec("binary", "image", required=False)]
    outputs = [ColSpec(kind, own_heading(name, engine.attributes)) for name, kind in OUTPUTS.items()]
    outputs += [ColSpec("string" if a.kind == "categorical" else "float", n) for n, a in engine.attributes.items()]
    params = [ParamSpec(name, "string" if isinstance(x, str) else "double", x) for name, x in PARAMS.items()]
    return ModelSignature(Schema([ColSpec("string", "query"), *optional]), Schema([*outputs]), ParamSchema(params))


class Model:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def get_raw_model(self) -> Engine:
        return self._engine

    def predict(self, rows: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Rows with the same query are drawn together."""
        if any(isinstance(query, list) for query in rows["query"]):  # MLflow makes one row of {"query": [...]}
            rows = rows.explode("query", ignore_index=True)
        if not len(rows) or rows.isna().any(axis=None):
            raise InputError("Give at least one row, with a value in each of its columns.")
        table = rows.reset_index(drop=True)
        if "seed" not in table and "image" not in table:
            table = table.assign(seed=seeds.expand(None, len(table)))
        groups = table.groupby("query", sort=False)
        parts = [self._frame(self._run(query, part, PARAMS | dict(params or {})), part.index) for query, part in groups]
        return pd.concat(parts).sort_index().set_axis(rows.index)

    def _run(self, query: str, rows: pd.DataFrame, options: dict[str, Any]) -> Result:
        chosen = rows["seed"].tolist() if "seed" in rows else None
        if "image" in rows:
            return self._engine.edit(list(map(bytes, rows["image"])), query, seed=chosen, **options)
        del options["strength"]
        return self._engine.compose(query, seed=chosen, **options)

    def _frame(self, result: Result, index: pd.Index) -> pd.DataFrame:
        own = {"image": list(map(png, result.to_pil())), "seed": result.seeds}
        return pd.DataFrame({own_heading(n, result.attributes): x for n, x in own.items()} | result.attributes, index)


def _load_pyfunc(folder: str, model_config: Mapping[str, Any] | None = None) -> Model:
    """MLflow's entry point."""
    return Model(Engine(folder, **(model_config or {})))
