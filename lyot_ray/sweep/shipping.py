"""The code that workers run: a snapshot, so edits during a sweep don't reach it."""

import shutil
import sys
from pathlib import Path

from lyot_ray.provenance import PACKAGE

SHIPPED_SPACE = PACKAGE.parent / "space"
"""Where a worker finds the search-space file and the modules beside it."""


def snapshot(destination: Path, space_file: Path) -> None:
    """Copy this package and the space's modules into what becomes Ray's working directory."""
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
