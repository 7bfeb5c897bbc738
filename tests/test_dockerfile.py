"""What the Dockerfile takes for granted about the repository. docs/docker.md says how the images were built and run."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from inference import cli

ROOT = Path(__file__).parents[1]
LINES = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
STAGES = dict(re.findall(r"^FROM \S+ AS (\w+)\n((?:(?!FROM ).*\n)*)", LINES, re.MULTILINE))


def instruction(stage, name):
    return re.findall(rf"^{name} (.*)", STAGES[stage], re.MULTILINE)[-1]


def requirements(folder, **arguments):
    """Runs the stage that chooses the packages."""
    defaults = {name: value.strip('"') for name, value in re.findall(r"ARG (\w+)=(.*)", STAGES["requirements"])}
    (folder / "pyproject.toml").write_bytes((ROOT / "pyproject.toml").read_bytes())
    env = defaults | arguments | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    subprocess.run(instruction("requirements", "RUN"), shell=True, cwd=folder, env=env, check=True)
    return [set(re.findall(r"(?m)^[\w-]+", (folder / f"{name}.txt").read_text())) for name in ("serving", "training")]


@pytest.mark.parametrize(("accelerator", "gpu"), [("cpu", []), ("cuda", ["tensorrt"]), ("cuda-rtx", ["tensorrt-rtx"])])
def test_serving_has_no_torch_and_the_argument_adds_tensorrt(tmp_path, accelerator, gpu):
    serving, training = requirements(tmp_path, ACCELERATOR=accelerator)
    assert {"torch", "ray", "dvc", "mlflow"} <= training - serving and {"onnxruntime", "uvicorn"} <= serving
    for packages in (serving, training):
        assert [name for name in packages if "tensorrt" in name] == gpu and "latent-guidance" not in packages


def test_an_unknown_accelerator_stops_the_build(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        requirements(tmp_path, ACCELERATOR="gpu")


def test_both_targets_drop_root_and_the_server_takes_its_command():
    assert instruction("serving", "USER") == instruction("training", "USER") == "10001:10001"
    args = cli._parser().parse_args([*json.loads(instruction("serving", "ENTRYPOINT"))[1:], "/bundle"])
    assert str(args.port) == instruction("serving", "EXPOSE") and str(args.port) in instruction(
        "serving", "HEALTHCHECK"
    )


def test_the_build_context_is_what_the_wheel_needs_and_no_more():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    admitted = {rule[1:] for rule in rules if rule.startswith("!")}
    assert "*" in rules and admitted == {"pyproject.toml", *wheel["packages"], *wheel["force-include"]}
