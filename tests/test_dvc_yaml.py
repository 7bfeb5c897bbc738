import re

import pytest
from ruamel.yaml import YAML
from stage_deps import DVC_FILES, ROOT, closure, is_code

from pipeline import paths
from pipeline.params import Params

STAGES = {name: stage for file in DVC_FILES for name, stage in YAML(typ="safe").load(file)["stages"].items()}


def outputs(stage):
    return {
        out if isinstance(out, str) else next(iter(out)) for out in stage.get("outs", []) + stage.get("metrics", [])
    }


def upstream(name):
    parents = {other for other, stage in STAGES.items() if outputs(stage) & set(STAGES[name]["deps"])}
    return parents.union(*map(upstream, parents))


def test_every_script_is_a_stage():
    assert set(STAGES) == {file.stem for file in (ROOT / "pipeline/stages").glob("[!_]*.py")}


@pytest.mark.parametrize("name", STAGES)
def test_deps_are_the_code_that_the_stage_imports(name):
    listed, imported = set(filter(is_code, STAGES[name]["deps"])), closure(name)
    missing, extra = sorted(imported - listed), sorted(listed - imported)
    assert not missing + extra, f"Missing: {missing}. Not imported: {extra}. Run: python tests/stage_deps.py"


@pytest.mark.parametrize("name", sorted(STAGES.keys() - {"check", "register"}))
def test_dvc_knows_the_params_and_paths_that_the_script_uses(name):
    stage, script = STAGES[name], (ROOT / f"pipeline/stages/{name}.py").read_text()
    sections = set(re.findall(r"\bparams\.(\w+)", script)) & Params.model_fields.keys() - {"cluster"}
    assert sections <= {key.split(".")[0] for key in stage.get("params", [])}
    places = {getattr(paths, constant).as_posix() for constant in re.findall(r"\bpaths\.([A-Z]+)", script)}
    assert places - {"outputs", "outputs/cache"} <= outputs(stage) | set(stage["deps"])
    assert f"outputs/logs/{name}" in outputs(stage)


@pytest.mark.parametrize("name", ["generator", "encode", "prior", "graphs"])
def test_labels_and_the_report_never_reach_the_expensive_stages(name):
    for stage in (STAGES[other] for other in upstream(name) | {name}):
        assert not {"outputs/labels", "${data.labels}/.", "inference/engine.py"} & set(stage["deps"])
        assert "labels" not in stage.get("params", [])


def test_the_bundle_comes_before_the_judge():
    order = list(STAGES)
    assert order[0] == "check" and order.index("export") < order.index("judge")
    assert "judge" not in upstream("export")
