"""The code that each stage imports. Run this file to write it into the deps of dvc.yaml."""

import ast
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[1]
DVC_FILES = [ROOT / "dvc.yaml", ROOT / "demo/dvc.yaml"]
PACKAGES = ("inference", "pipeline")


def source(module):
    path = ROOT / module.replace(".", "/")
    found = (file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file())
    return next(found, None) if module.split(".")[0] in PACKAGES else None


def imports(file):
    """Every module that a file names, also inside functions."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(ROOT).parts[: -node.level] if node.level else ()
            base = ".".join([*package, *filter(None, [node.module])])
            yield from (f"{base}.{a.name}" if source(f"{base}.{a.name}") else base for a in node.names)


def closure(stage):
    """A package counts only when a name is taken from it, or its re-exports would tie every stage to the sampler."""
    seen, pending = set(), [f"pipeline.stages.{stage}"]
    while pending:
        if (file := source(pending.pop())) and file not in seen:
            seen.add(file)
            pending += imports(file)
    return {file.relative_to(ROOT).as_posix() for file in seen}


def is_code(dep):
    return dep.endswith(".py")


def update(path):
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 110
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(path)
    for name, stage in document["stages"].items():
        script = f"pipeline/stages/{name}.py"
        deps = [dep for dep in stage["deps"] if not is_code(dep)] + [script, *sorted(closure(name) - {script})]
        stage["deps"].clear()
        stage["deps"].extend(deps)
    yaml.dump(document, path)
    path.write_text("".join(f"{line.rstrip()}\n" for line in path.read_text().splitlines()))


if __name__ == "__main__":
    for path in DVC_FILES:
        update(path)
