import re

import pytest
from ruamel.yaml import YAML

from pipeline import paths
from pipeline.imports import ROOT, checksums
from pipeline.params import Params

DVC_FILES = [ROOT / "dvc.yaml", ROOT / "demo/dvc.yaml"]
STAGES = {name: stage for file in DVC_FILES for name, stage in YAML(typ="safe").load(file)["stages"].items()}


def outputs(stage):
    return {
        out if isinstance(out, str) else next(iter(out)) for out in stage.get("outs", []) + stage.get("metrics", [])
    }


def code(name):
    return checksums(f"pipeline.stages.{name}").keys()


def upstream(name):
    parents = {other for other, stage in STAGES.items() if outputs(stage) & set(STAGES[name]["deps"])}
    return parents.union(*map(upstream, parents))


def test_every_script_is_a_stage():
    assert set(STAGES) == {file.stem for file in (ROOT / "pipeline/stages").glob("[!_]*.py")}


@pytest.mark.parametrize("name", sorted(STAGES.keys() - {"check"}))
def test_a_stage_runs_its_script_and_watches_its_code(name):
    assert STAGES[name]["cmd"] == f"exec sh pipeline/stage.sh {name}"
    assert f"outputs/code/{name}.json" in STAGES[name]["deps"]


def test_the_code_of_a_stage_includes_what_its_imports_import_even_late():
    assert {"pipeline/stages/prior.py", "pipeline/training/loop.py", "pipeline/cluster/member.py"} <= code("prior")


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
    for other in upstream(name) | {name}:
        assert not {"outputs/labels", "${data.labels}/."} & set(STAGES[other]["deps"])
        assert "labels" not in STAGES[other].get("params", [])
        assert not [file for file in code(other) if re.match(r"inference/(engine|sampling|server|sources|cli)", file)]


def test_the_bundle_comes_before_the_judge():
    order = list(STAGES)
    assert order[0] == "check" and order.index("export") < order.index("judge")
    assert "judge" not in upstream("export")
