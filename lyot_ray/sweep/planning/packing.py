"""Turns a search space in memory, with the classes that it uses, into a search-space file."""

import os
from pathlib import Path

import cloudpickle

from lyot_ray.config.profiles import Settings
from lyot_ray.errors import InputError
from lyot_ray.sweep.planning import by_value
from lyot_ray.sweep.planning.space import PACKED_NAME, SearchSpace, find_space, load_space

UNNAMED_SWEEP = "notebook"


def named_space(space: SearchSpace | str | os.PathLike[str]) -> tuple[SearchSpace, str]:
    """The space, and the name of its sweep."""
    if isinstance(space, SearchSpace):
        return space, space.name or UNNAMED_SWEEP
    if not isinstance(space, str | os.PathLike):
        raise InputError(f"a sweep takes a SearchSpace or its file, not a {type(space).__name__}")
    loaded = load_space(file := find_space(os.fspath(space)))
    return loaded, loaded.name or file.stem


def pack(space: SearchSpace, folder: Path, settings: Settings | None = None) -> Path:
    """Its runs have the ids that they would have here. `settings` may name more classes."""
    with by_value.refused_if_unsendable():
        cloudpickle.dumps((space.scheduler, space.searcher))  # as Tune will
    content, file = by_value.dumps((space, settings)), folder / PACKED_NAME
    file.write_text(f"from {by_value.__name__} import loads\n\nspace, _ = loads({content!r})\n")
    return file
