"""Which of this project's files a module imports, read from the source."""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("inference", "pipeline")


def checksums(module: str) -> dict[str, str]:
    """Path -> SHA-256, for `module` and all that it imports, also inside functions.

    A package counts only when a name is taken from it, or its re-exports would tie every stage to the sampler.
    """
    seen, pending = {}, [module]
    while pending:
        if (file := _source(pending.pop())) and file not in seen:
            seen[file] = hashlib.sha256(source := file.read_bytes()).hexdigest()
            pending += _imports(file, source)
    return {file.relative_to(ROOT).as_posix(): seen[file] for file in sorted(seen)}


def _source(module: str) -> Path | None:
    if module.partition(".")[0] not in PACKAGES:
        return None
    path = ROOT / module.replace(".", "/")
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


@cache
def _imports(file: Path, source: bytes) -> list[str]:
    def named(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(ROOT).parts[: -node.level] if node.level else ()
            base = ".".join([*package, *filter(None, [node.module])])
            yield from (f"{base}.{a.name}" if _source(f"{base}.{a.name}") else base for a in node.names)

    return [name for node in ast.walk(ast.parse(source)) for name in named(node)]
