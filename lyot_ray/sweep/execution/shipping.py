"""The code that workers run: a snapshot, so edits during a sweep don't reach it."""

import json
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.provenance import PACKAGE
from lyot_ray.sweep.planning import by_value

MOST_SHIPPED_BYTES = 480 << 20

CLASSES_NAME = "classes.pickle"


@dataclass(frozen=True)
class Classes:
    """The user's classes, if the runs have any, and the file that defines them, if there is one."""

    by_value: bytes = b""
    file: Path | None = None


@cache
def load_shipped_classes() -> None:
    """Define the user's classes in a worker."""
    if sent := (PACKAGE.parent / CLASSES_NAME).read_bytes():
        by_value.loads(sent)


def shipped_name(path: str) -> str:
    return f"files/{file_fingerprint(Path(path))}"


def with_shipped_paths(config: str, shipped: Mapping[str, str]) -> Any:
    """A config's settings, with each file that was shipped read from its copy on this node."""

    def moved(value: Any) -> Any:
        is_shipped = isinstance(value, str) and value in shipped
        return str(PACKAGE.parent / shipped[value]) if is_shipped else value

    return json.loads(config, object_hook=lambda part: {k: moved(v) for k, v in part.items()})


def snapshot(destination: Path, classes: Classes, files: Collection[str]) -> None:
    """Fill what becomes Ray's working directory: this package, the user's classes, and `files`."""
    if len(classes.by_value) + sum(Path(f).stat().st_size for f in files) > MOST_SHIPPED_BYTES:
        limit = f"{MOST_SHIPPED_BYTES >> 20} MB"
        raise InputError(f"at most {limit} of files and of classes' values can go to the workers")
    (destination / "files").mkdir(parents=True)
    (destination / CLASSES_NAME).write_bytes(classes.by_value)
    for path in files:
        shutil.copyfile(path, destination / shipped_name(path))
    shutil.copytree(PACKAGE, destination / PACKAGE.name)
