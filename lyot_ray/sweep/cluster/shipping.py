"""The code that workers run: a snapshot, so edits during a sweep don't reach it."""

import json
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.provenance import PACKAGE

MOST_SHIPPED_BYTES = 480 << 20

SHIPPED_SPACE = PACKAGE.parent / "space"
"""Where a worker finds the search-space file and the modules beside it."""


def shipped_name(path: str) -> str:
    return f"files/{file_fingerprint(Path(path))}"


def with_shipped_paths(config: str, shipped: Mapping[str, str]) -> Any:
    """A config's settings, with each file that was shipped read from its copy on this node."""

    def moved(value: Any) -> Any:
        is_shipped = isinstance(value, str) and value in shipped
        return str(PACKAGE.parent / shipped[value]) if is_shipped else value

    return json.loads(config, object_hook=lambda part: {k: moved(v) for k, v in part.items()})


def snapshot(destination: Path, space_file: Path, files: Collection[str]) -> None:
    """Fill what becomes Ray's working directory: this package, the space's modules, and `files`."""
    if sum(Path(path).stat().st_size for path in files) > MOST_SHIPPED_BYTES:
        raise InputError(f"at most {MOST_SHIPPED_BYTES >> 20} MB of files can go to a cluster")
    (destination / "files").mkdir(parents=True)
    for path in files:
        shutil.copyfile(path, destination / shipped_name(path))
    shutil.copytree(
        PACKAGE, destination / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__")
    )
    for file in {space_file, *_modules_beside(space_file)}:
        copy = destination / SHIPPED_SPACE.name / file.relative_to(space_file.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _modules_beside(space_file: Path) -> list[Path]:
    """Python files in the space's folder, and in the packages there that it has imported."""
    folder = space_file.parent
    files = [file for file in folder.glob("*.py") if file.is_file()]
    for name, module in list(sys.modules.items()):
        paths = vars(module).get("__path__", ()) if hasattr(module, "__dict__") else ()
        if name != PACKAGE.name and "." not in name and str(folder / name) in paths:
            files += (folder / name).rglob("*.py")
    return files
